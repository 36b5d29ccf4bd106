package seqsmith

import (
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/draw"
	"math"
	"strconv"
)

// A Logprob is in nats. It is -Inf for what the model cannot give, which JSON writes as null.
type Logprob float64

func (l *Logprob) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*l = Logprob(math.Inf(-1))
		return nil
	}
	value, err := strconv.ParseFloat(string(text), 64)
	*l = Logprob(value)
	return err
}

func (l Logprob) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(l), -1) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(l))
}

// A Score is the log-probability of a text or of an answer, and its parts.
type Score struct {
	Logprob   Logprob   `json:"logprob"`
	PerSymbol []Logprob `json:"per_symbol"`
}

// Alternatives are the likeliest symbols at one place, best first.
type Alternatives struct {
	Symbols  []string  `json:"symbols"`
	Logprobs []Logprob `json:"logprobs"`
}

// A Piece is more of one text. Symbols, Logprobs and Alternatives need the setting logprobs.
type Piece struct {
	Index        int            `json:"index"` // which of the texts this belongs to
	Text         string         `json:"text"`
	Symbols      []string       `json:"symbols"`
	Logprobs     []float64      `json:"logprobs"`
	Alternatives []Alternatives `json:"alternatives"`
	Finish       string         `json:"finish"` // "stop" or "length" on a text's last piece
	Written      int            `json:"written"`
}

// An Alignment has a row of attention, and a link to a source symbol, for each target symbol.
type Alignment struct {
	Source    []string    `json:"source"`
	Target    []string    `json:"target"`
	Attention [][]float64 `json:"attention"`
	Links     []int       `json:"links"`
}

// A Candidate is one output of a seq2seq model.
type Candidate struct {
	Output      string     `json:"output"`
	Probability float64    `json:"probability"` // that it is right
	Logprob     float64    `json:"logprob"`
	Score       float64    `json:"score"`     // what candidates are ranked by
	Truncated   bool       `json:"truncated"` // the output or its source met a limit on its length
	Alignment   *Alignment `json:"alignment,omitempty"`
}

// A Stranger is a symbol of the source that the model has never seen.
type Stranger struct {
	Symbol string  `json:"symbol"`
	ReadAs *string `json:"read_as"` // its plain form, if the model knows one
}

// A Prediction is the best candidate, and all of them.
type Prediction struct {
	Candidate
	Origin string      `json:"origin"` // "lexicon" or "network"
	Unseen []Stranger  `json:"unseen"`
	NBest  []Candidate `json:"n_best"`
}

// A Word's Text is the input's [Start:End]. Only the Kind "word" has a prediction; the others are "number",
// "symbol" and "punctuation".
type Word struct {
	Text  string `json:"text"`
	Start int    `json:"start"`
	End   int    `json:"end"`
	Kind  string `json:"kind"`
	Prediction
}

// A Transcription is of running text.
type Transcription struct {
	Output      string  `json:"output"`
	Probability float64 `json:"probability"` // that all of its words are right
	Words       []Word  `json:"words"`
}

// An Entity's Text is the input's [Start:End].
type Entity struct {
	Label       string  `json:"label"`
	Text        string  `json:"text"`
	Start       int     `json:"start"`
	End         int     `json:"end"`
	Confidence  float64 `json:"confidence"`  // the lowest of its tags'
	Probability float64 `json:"probability"` // that its label and both ends are right
}

// A Redaction is a text with [LABEL] in the place of each entity.
type Redaction struct {
	Output   string   `json:"output"`
	Entities []Entity `json:"entities"`
}

// A Tagging has a tag and its probability for each token.
type Tagging struct {
	Output      []string  `json:"output"`
	Tokens      []string  `json:"tokens"`
	Confidences []float64 `json:"confidences"`
	Entities    []Entity  `json:"entities"`
}

// A Segmentation has a text's words, and the start and end of each.
type Segmentation struct {
	Output      []string  `json:"output"`
	Offsets     [][2]int  `json:"offsets"`
	Confidences []float64 `json:"confidences"`
}

// A Choice is a label.
type Choice struct {
	Output      string  `json:"output"`
	Probability float64 `json:"probability"`
}

// A Classification is the likeliest label, and the [NBest] likeliest.
type Classification struct {
	Choice
	NBest []Choice `json:"n_best"`
	Words []Clue   `json:"words,omitempty"` // with [Explain]
}

// A Clue is a word, the input's [Start:End], without which the label would lose Weight of its log-odds.
type Clue struct {
	Text   string  `json:"text"`
	Start  int     `json:"start"`
	End    int     `json:"end"`
	Label  string  `json:"label"`
	Weight float64 `json:"weight"`
}

// A LabelSet is a multi-label model's result. Output is empty for no label, and nil below [MinProbability].
type LabelSet struct {
	Output      []string `json:"output"`
	Probability float64  `json:"probability"` // that all of it is right
	NBest       []Choice `json:"n_best"`
	Words       []Clue   `json:"words,omitempty"`
}

// A Hit is one of a ranker's candidates. Number is its place among them, from 0.
type Hit struct {
	Text     string  `json:"text"`
	Score    float64 `json:"score"`
	Number   int     `json:"number"`
	Question string  `json:"question"` // of that answer's questions, the one most like the query
	Line     int     `json:"line"`     // in the file of candidates, if there was one
}

func predict[Result, Input any](ctx context.Context, m *Model, task string, inputs []Input, options []Option) ([]Result, error) {
	if m.Task != task {
		return nil, failure(ErrModel, "this needs a "+task+" model, and the model's task is "+m.Task)
	}
	return ask[Result](ctx, m, "predict", inputs, options)
}

// rank gives the output of each result.
func rank[Output, Input any](ctx context.Context, m *Model, inputs []Input, options []Option) (outputs []Output, err error) {
	found, err := predict[struct{ Output Output }](ctx, m, "ranker", inputs, options)
	for _, result := range found {
		outputs = append(outputs, result.Output)
	}
	return outputs, err
}

// Call runs "predict", "score" or "embed" for any task, and gives each input's result as JSON.
func (m *Model) Call(ctx context.Context, method string, inputs []any, options ...Option) ([]json.RawMessage, error) {
	return ask[json.RawMessage](ctx, m, method, inputs, options)
}

// Generate gives a language model's continuations of the prompt: one, or [Count].
func (m *Model) Generate(ctx context.Context, prompt string, options ...Option) ([]string, error) {
	var parts [][]byte
	err := m.stream(ctx, prompt, options, func(piece Piece) bool {
		if piece.Index == len(parts) { // the texts begin in order
			parts = append(parts, nil)
		}
		parts[piece.Index] = append(parts[piece.Index], piece.Text...)
		return true
	})
	if err != nil {
		return nil, err
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = string(part)
	}
	return texts, nil
}

// Score gives a language model's log-probability of each text.
func (m *Model) Score(ctx context.Context, texts []string, options ...Option) ([]Score, error) {
	if m.Task != "lm" {
		return nil, failure(ErrModel, "the model's task is "+m.Task+"; call ScoreAnswers")
	}
	return ask[Score](ctx, m, "score", texts, options)
}

// ScoreAnswers gives any other model's log-probability of the answer in each {input, answer}.
func (m *Model) ScoreAnswers(ctx context.Context, pairs [][2]any, options ...Option) ([]Score, error) {
	return ask[Score](ctx, m, "score", pairs, options)
}

// Embed gives a language model's vector for each text.
func (m *Model) Embed(ctx context.Context, texts []string, options ...Option) ([][]float32, error) {
	return ask[[]float32](ctx, m, "embed", texts, options)
}

// Predict gives a seq2seq model's output for each source.
func (m *Model) Predict(ctx context.Context, sources []string, options ...Option) ([]Prediction, error) {
	return predict[Prediction](ctx, m, "seq2seq", sources, options)
}

// PredictWords reads each text as running text, word by word.
func (m *Model) PredictWords(ctx context.Context, texts []string, options ...Option) ([]Transcription, error) {
	return predict[Transcription](ctx, m, "seq2seq", texts, append([]Option{Set("words", true)}, options...))
}

// PredictImages does so for a model of images. What is transparent counts as white.
func (m *Model) PredictImages(ctx context.Context, images []image.Image, options ...Option) ([]Prediction, error) {
	inputs := make([]map[string]any, len(images))
	for i, given := range images {
		if given == nil {
			return nil, failure(ErrInput, fmt.Sprint("image ", i+1, " is nil"))
		}
		grey := image.NewGray(given.Bounds())
		draw.Draw(grey, grey.Rect, image.White, image.Point{}, draw.Src)
		draw.Draw(grey, grey.Rect, given, grey.Rect.Min, draw.Over)
		inputs[i] = map[string]any{"width": grey.Rect.Dx(), "height": grey.Rect.Dy(), "pixels": grey.Pix}
	}
	return predict[Prediction](ctx, m, "seq2seq", inputs, options)
}

// Tag gives a tagger's result for each text.
func (m *Model) Tag(ctx context.Context, texts []string, options ...Option) ([]Tagging, error) {
	return predict[Tagging](ctx, m, "tagger", texts, options)
}

// TagTokens does so for lists of tokens. Offsets refer to the tokens joined by spaces or, if they are
// characters, by nothing.
func (m *Model) TagTokens(ctx context.Context, sentences [][]string, options ...Option) ([]Tagging, error) {
	return predict[Tagging](ctx, m, "tagger", sentences, options)
}

// Redact gives each text without the entities that a tagger finds in it.
func (m *Model) Redact(ctx context.Context, texts []string, options ...Option) ([]Redaction, error) {
	return predict[Redaction](ctx, m, "tagger", texts, append([]Option{Set("redact", true)}, options...))
}

// Segment gives a segmenter's words for each text.
func (m *Model) Segment(ctx context.Context, texts []string, options ...Option) ([]Segmentation, error) {
	return predict[Segmentation](ctx, m, "segmenter", texts, options)
}

// Classify gives a classifier's label for each text.
func (m *Model) Classify(ctx context.Context, texts []string, options ...Option) ([]Classification, error) {
	if m.Info["multi_label"] == true {
		return nil, failure(ErrModel, "the model gives several labels; call ClassifyMany")
	}
	return predict[Classification](ctx, m, "classifier", texts, options)
}

// ClassifyMany gives a multi-label classifier's labels for each text.
func (m *Model) ClassifyMany(ctx context.Context, texts []string, options ...Option) ([]LabelSet, error) {
	if m.Info["multi_label"] == false {
		return nil, failure(ErrModel, "the model gives one label; call Classify")
	}
	return predict[LabelSet](ctx, m, "classifier", texts, options)
}

// Match gives a ranker's probability that the candidate of each {query, candidate} answers its query.
func (m *Model) Match(ctx context.Context, pairs [][2]string, options ...Option) ([]float64, error) {
	return rank[float64](ctx, m, pairs, options)
}

// Answer gives each query's [NBest] of the candidates that the model holds; none below [MinProbability].
func (m *Model) Answer(ctx context.Context, queries []string, options ...Option) ([][]Hit, error) {
	if m.Info["candidates"] == 0.0 {
		return nil, failure(ErrModel, "the model holds no candidates; call Search, or export it with --candidates")
	}
	return rank[[]Hit](ctx, m, queries, options)
}

// Search gives a ranker's [NBest] candidates for each query; 3 by default. Each call encodes the candidates once.
func (m *Model) Search(ctx context.Context, queries, candidates []string, options ...Option) ([][]Hit, error) {
	return rank[[]Hit](ctx, m, queries, append([]Option{Set("candidates", append([]string{}, candidates...))}, options...))
}
