// tests/embedding/test_go.py compares the answers with Python's. These test what Go adds.
package seqsmith

import (
	"context"
	"encoding/json"
	"errors"
	"image"
	"image/color"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	background = context.Background()
	quiet      = OnWarning(func(string) {})
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pathOf(name string) string {
	return "../../tests/fixtures/release-0.1.0/models/" + name + ".safetensors"
}

func model(t *testing.T, name string) *Model {
	own := must(Load(pathOf(name)))
	t.Cleanup(func() { own.Close() })
	return own
}

func same(t *testing.T, found, wanted any) {
	t.Helper()
	if !reflect.DeepEqual(found, wanted) {
		t.Errorf("got %v, want %v", found, wanted)
	}
}

func fails[T any](t *testing.T, kind error) func(T, error) {
	return func(_ T, err error) {
		t.Helper()
		if !errors.Is(err, kind) {
			t.Errorf("got %v, want %v", err, kind)
		}
	}
}

func TestTypedResultsHoldAllOfTheJSON(t *testing.T) {
	plain := func(value any) (tree any) {
		json.Unmarshal(must(json.Marshal(value)), &tree)
		return tree
	}
	check := func(m *Model, typed any, options ...Option) {
		same(t, plain(typed), plain(must(m.Call(background, "predict", []any{"Ann 北京 left", ""}, options...))))
	}
	texts := []string{"Ann 北京 left", ""}
	m := model(t, "seq2seq-lstm")
	options := []Option{NBest(2), Beam(3), Set("alignments", true), quiet}
	check(m, must(m.Predict(background, texts, options...)), options...)
	m = model(t, "tagger-lstm")
	check(m, must(m.Tag(background, texts)))
	check(m, must(m.TagTokens(background, [][]string{{"Ann", "北京", "left"}, {}})), Set("tokenized", true))
	m = model(t, "segmenter-gru")
	check(m, must(m.Segment(background, texts)))
	m = model(t, "classifier-cnn.int8")
	check(m, must(m.Classify(background, texts, NBest(2))), NBest(2))
}

func TestOffsetsCountBytes(t *testing.T) {
	text := "😀 我爱北京 é"
	result := must(model(t, "segmenter-gru").Segment(background, []string{text}))[0]
	same(t, strings.Join(result.Output, ""), "😀我爱北京é")
	for i, span := range result.Offsets {
		same(t, text[span[0]:span[1]], result.Output[i])
	}
}

func TestWordsComeFromTheLexiconOrTheNetwork(t *testing.T) {
	m, text := must(Load("../../tests/fixtures/format-3/sounds.safetensors")), "Café, 42 Ada"
	defer m.Close()
	words := must(m.PredictWords(background, []string{text}, quiet))[0].Words
	var found []string
	for _, word := range words {
		found = append(found, text[word.Start:word.End], word.Kind, word.Origin)
	}
	same(t, found, []string{"Café", "word", "network", ",", "punctuation", "", "42", "number", "", "Ada", "word", "lexicon"})
	same(t, *words[0].Unseen[0].ReadAs, "e")
	same(t, must(m.Predict(background, []string{"bed"}, MinProbability(1)))[0].Output, "")
}

func TestSearchFindsTheBestMatch(t *testing.T) {
	m, candidates := model(t, "ranker-cnn"), []string{"a dog", "the cat sat", "rain"}
	var pairs [][2]string
	for _, candidate := range candidates {
		pairs = append(pairs, [2]string{"the cat", candidate})
	}
	matches := must(m.Match(background, pairs))
	best := slices.Index(matches, slices.Max(matches))
	hits := must(m.Search(background, []string{"the cat"}, candidates, NBest(1)))
	same(t, hits, [][]Hit{{{Text: candidates[best], Score: matches[best], Number: best}}})
}

func TestRedactionsLabelSetsAndStoredCandidates(t *testing.T) {
	load := func(name string) *Model {
		own := must(Load("../../tests/fixtures/format-4/" + name + ".safetensors"))
		t.Cleanup(func() { own.Close() })
		return own
	}
	same(t, must(load("tagger").Redact(background, []string{"Zoé's dog paid tea."}))[0].Output, "[PER]'s dog paid tea.")
	labels, texts := load("labels"), []string{"Ann saw tea", "Ann saw fog"}
	sets := must(labels.ClassifyMany(background, texts))
	same(t, [][]string{sets[0].Output, sets[1].Output}, [][]string{{"tea"}, {}})
	fails[[]Classification](t, ErrModel)(labels.Classify(background, texts))
	hit := must(load("ranker").Answer(background, texts, NBest(1)))[0][0]
	same(t, []any{hit.Text, hit.Question, hit.Line}, []any{"See page tea.", "Ann saw tea?", 3})
	fails[[][]Hit](t, ErrModel)(model(t, "ranker-cnn").Answer(background, texts))
}

func TestAnImpossibleAnswerScoresMinusInfinity(t *testing.T) {
	scores := must(model(t, "seq2seq-lstm").ScoreAnswers(background, [][2]any{{"", "a"}}))
	same(t, float64(scores[0].Logprob), math.Inf(-1))
}

func TestMistakesMatchTheUsualErrors(t *testing.T) {
	_, missing := Load("nothing")
	_, task := model(t, "tagger-lstm").Score(background, []string{"a"})
	_, blank := model(t, "seq2seq-image").PredictImages(background, []image.Image{nil})
	same(t, []bool{errors.Is(missing, os.ErrNotExist), errors.Is(task, ErrModel), errors.Is(blank, ErrInput)}, []bool{true, true, true})
}

func TestWhatIsTransparentIsWhite(t *testing.T) {
	bounds := image.Rect(5, 5, 45, 25)
	clear, white := image.NewNRGBA(bounds), image.NewGray(bounds)
	for i := range white.Pix {
		if white.Pix[i] = 255; i%7 == 0 {
			white.Pix[i] = 0
			clear.Set(5+i%40, 5+i/40, color.Black)
		}
	}
	found := must(model(t, "seq2seq-image").PredictImages(background, []image.Image{clear, white, image.NewGray(bounds)}, quiet))
	same(t, found[0], found[1])
	same(t, found[0].Logprob == found[2].Logprob, false)
}

func TestAStreamSpellsTheTextAndOutlivesItsModel(t *testing.T) {
	m, options := must(LoadBytes(must(os.ReadFile(pathOf("lm-lstm"))))), []Option{Seed(math.MaxUint64), Length(300)}
	wanted, text := must(m.Generate(background, "the", append(options, Count(100))...)), ""
	same(t, []int{len(wanted), len([]rune(wanted[99]))}, []int{100, 300})
	for piece, err := range m.Stream(background, "the", options...) {
		text += must(piece, err).Text
		m.Close()
	}
	same(t, text, wanted[0])
	fails[[]string](t, ErrClosed)(m.Generate(background, ""))
}

func TestAContextEndsEndlessWork(t *testing.T) {
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(background, 20*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	writer, endless := model(t, "lm-lstm"), Length(math.MaxInt)
	fails[[]string](t, context.DeadlineExceeded)(writer.Generate(soon(), "", endless))
	sources, wide := slices.Repeat([]string{"abc"}, 9999), NBest(4096)
	fails[[]Prediction](t, context.DeadlineExceeded)(model(t, "seq2seq-lstm").Predict(soon(), sources, wide, Threads(2)))
	for range writer.Stream(background, "", endless) {
		break
	}
}

func TestEachMistakeHasItsKind(t *testing.T) {
	m := model(t, "classifier-cnn")
	fails[*Model](t, ErrModel)(Load("none"))
	fails[*Model](t, ErrModel)(LoadBytes(nil))
	fails[[]Tagging](t, ErrModel)(m.Tag(background, []string{"a"}))
	fails[[]Classification](t, ErrInput)(m.Classify(background, []string{"caf\xe9"}))
	fails[[]Classification](t, ErrSetting)(m.Classify(background, nil, Beam(2)))
	fails[[]string](t, ErrSetting)(model(t, "lm-lstm").Generate(background, "", Temperature(math.NaN())))
}

func TestWarningsReachTheCaller(t *testing.T) {
	var told []string
	must(model(t, "lm-lstm").Score(background, []string{"猫"}, OnWarning(func(text string) { told = append(told, text) })))
	same(t, told, []string{"the model has never seen '猫'; each is scored as the unknown symbol"})
}

func TestCloseWaitsForTheCallsInProgress(t *testing.T) {
	m, texts := model(t, "tagger-lstm"), slices.Repeat([]string{"Ann flew to Oslo"}, 200)
	wanted := must(m.Tag(background, texts))
	var all sync.WaitGroup
	for range 8 {
		all.Add(1)
		go func() {
			defer all.Done()
			for found, err := wanted, error(nil); !errors.Is(err, ErrClosed); found, err = m.Tag(background, texts) {
				same(t, found, wanted)
			}
		}()
	}
	time.Sleep(20 * time.Millisecond)
	m.Close()
	all.Wait()
}
