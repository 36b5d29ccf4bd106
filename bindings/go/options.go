package seqsmith

import (
	"encoding/json"
	"fmt"
	"reflect"
	"unicode/utf8"
)

type config struct {
	settings    map[string]any
	threads     int
	memoryLimit uint64
	onWarning   func(string)
}

// An Option changes one call. One that does not suit the model or the call is an [ErrSetting].
type Option func(*config)

// Set gives any setting, by its name in Python.
func Set(name string, value any) Option { return func(c *config) { c.settings[name] = value } }

// Beam is the number of hypotheses that a seq2seq model keeps at each step.
func Beam(width int) Option { return Set("beam", width) }

// NBest asks for this many outputs, labels or candidates for each input.
func NBest(count int) Option { return Set("n_best", count) }

// Condition is that of every input, such as a language or "V;PST". Without it, one follows each text after a tab.
func Condition(value string) Option { return Set("condition", value) }

// MinProbability leaves the Output of a less likely result empty.
func MinProbability(least float64) Option { return Set("min_probability", least) }

// Tokenized tells a tagger that each text is one sentence, already split at spaces.
func Tokenized() Option { return Set("tokenized", true) }

// Explain asks a classifier for the words that speak most for each label.
func Explain() Option { return Set("explain", true) }

// Count asks a language model for this many texts.
func Count(texts int) Option { return Set("count", texts) }

// Length is the symbols that a language model writes or, for a model of lines, the most in an item.
func Length(symbols int) Option { return Set("length", symbols) }

// Temperature makes drawn text safer below 1, and bolder above.
func Temperature(value float64) Option { return Set("temperature", value) }

// Seed makes drawn text the same each time.
func Seed(seed uint64) Option { return Set("seed", seed) }

// Stop ends a text before any of these.
func Stop(texts ...string) Option { return Set("stop", texts) }

// Threads lets a call use this many; 1 by default.
func Threads(count int) Option { return func(c *config) { c.threads = min(count, 1024) } }

// MemoryLimit refuses a search or a reply that needs more bytes, and over 32 MiB.
// The default is the machine's memory.
func MemoryLimit(bytes uint64) Option { return func(c *config) { c.memoryLimit = bytes } }

// OnWarning is told what was skipped or cut. The default is [log/slog.Warn].
func OnWarning(tell func(message string)) Option { return func(c *config) { c.onWarning = tell } }

// marshal refuses what is not UTF-8: encoding/json would mend it, and so move the offsets.
func marshal(value any, kind error) (string, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return "", failure(kind, err.Error())
	}
	if bad, found := invalidText(reflect.ValueOf(value)); found {
		return "", failure(kind, fmt.Sprintf("%.80q is not UTF-8; convert it", bad))
	}
	return string(text), nil
}

func invalidText(value reflect.Value) (text string, found bool) {
	switch value.Kind() {
	case reflect.String:
		return value.String(), !utf8.ValidString(value.String())
	case reflect.Interface:
		return invalidText(value.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; i < value.Len() && !found && value.Type().Elem().Kind() != reflect.Uint8; i++ {
			text, found = invalidText(value.Index(i))
		}
	case reflect.Map:
		for entries := value.MapRange(); !found && entries.Next(); {
			text, found = invalidText(entries.Value())
		}
	}
	return text, found
}
