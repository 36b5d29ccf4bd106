// Package seqsmith runs Seqsmith's model files.
//
// It links the static library of the checkout's `make c` or, with CGO_CFLAGS and CGO_LDFLAGS, one that is
// installed elsewhere. Offsets count bytes, so text[start:end] is what they mark.
package seqsmith

/*
#cgo CFLAGS: -I${SRCDIR}/../../build/c/include
#cgo linux LDFLAGS: -L${SRCDIR}/../../build/c/lib -l:libseqsmith.a -lstdc++ -lm
#cgo darwin LDFLAGS: ${SRCDIR}/../../build/c/lib/libseqsmith.a -lc++
#include <seqsmith.h>
#include <stdlib.h>

// The library polls a flag, so that it never calls back into Go.
static int is_set(void* flag) { return __atomic_load_n((int32_t*)flag, __ATOMIC_RELAXED); }

static seqsmith_options options_of(char* settings, int threads, size_t memory_limit, void* flag) {
  return (seqsmith_options){settings, threads, memory_limit, is_set, flag};
}
*/
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Every error but a context's is one of these, for [errors.Is].
var (
	ErrInput       = errors.New("bad input")
	ErrSetting     = errors.New("bad setting")
	ErrModel       = errors.New("bad model") // missing, damaged, or of another task than the call needs
	ErrNewerFormat = errors.New("newer model format")
	ErrMemory      = errors.New("not enough memory")
	ErrInternal    = errors.New("internal error")
	ErrClosed      = errors.New("seqsmith: the model has been closed")
)

var kinds = map[C.seqsmith_status]error{
	C.SEQSMITH_BAD_INPUT:      ErrInput,
	C.SEQSMITH_BAD_SETTING:    ErrSetting,
	C.SEQSMITH_BAD_MODEL:      ErrModel,
	C.SEQSMITH_NEWER_FORMAT:   ErrNewerFormat,
	C.SEQSMITH_NO_MEMORY:      ErrMemory,
	C.SEQSMITH_INTERNAL_ERROR: ErrInternal,
}

func failure(kind error, message string) error { return fmt.Errorf("seqsmith: %w: %s", kind, message) }

func check(ctx context.Context, call func(*C.seqsmith_error) C.seqsmith_status) error {
	var cause C.seqsmith_error
	switch status := call(&cause); status {
	case C.SEQSMITH_OK:
		return nil
	case C.SEQSMITH_CANCELLED:
		return ctx.Err()
	default:
		return failure(kinds[status], C.GoString(&cause.message[0]))
	}
}

// A Model may be used by any number of goroutines at once.
type Model struct {
	// Task is lm, seq2seq, tagger, segmenter, classifier or ranker.
	Task string
	// Info has its sizes, its labels and so on.
	Info map[string]any

	inUse  sync.RWMutex
	handle *C.seqsmith_model
}

// Load opens a model file, a checkpoint or a run folder.
func Load(path string) (*Model, error) {
	if strings.ContainsRune(path, 0) {
		return nil, failure(ErrModel, "the path holds a NUL")
	}
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("seqsmith: %w: %w", ErrModel, err)
	}
	own := C.CString(path)
	defer C.free(unsafe.Pointer(own))
	return open(func(handle **C.seqsmith_model, cause *C.seqsmith_error) C.seqsmith_status {
		return C.seqsmith_load(own, handle, cause)
	})
}

// LoadBytes opens a file's content, such as one that go:embed holds, and does not keep it.
func LoadBytes(content []byte) (*Model, error) {
	return open(func(handle **C.seqsmith_model, cause *C.seqsmith_error) C.seqsmith_status {
		return C.seqsmith_load_memory(unsafe.Pointer(unsafe.SliceData(content)), C.size_t(len(content)), handle, cause)
	})
}

func open(load func(**C.seqsmith_model, *C.seqsmith_error) C.seqsmith_status) (*Model, error) {
	var handle *C.seqsmith_model
	err := check(context.Background(), func(cause *C.seqsmith_error) C.seqsmith_status { return load(&handle, cause) })
	if err != nil {
		return nil, err
	}
	model := &Model{handle: handle}
	runtime.SetFinalizer(model, (*Model).Close)
	if err := decode(C.seqsmith_info(handle), &model.Info); err != nil {
		return nil, err
	}
	model.Task = model.Info["task"].(string)
	return model, nil
}

// Close frees the model once the calls in progress have ended. Later ones fail with [ErrClosed], but a stream
// that has begun runs on.
func (m *Model) Close() error {
	m.inUse.Lock()
	defer m.inUse.Unlock()
	C.seqsmith_close(m.handle)
	m.handle = nil
	return nil
}

func (m *Model) use(ctx context.Context, call func(*C.seqsmith_error) C.seqsmith_status) error {
	m.inUse.RLock()
	defer m.inUse.RUnlock()
	if m.handle == nil {
		return ErrClosed
	}
	return check(ctx, call)
}

func decode(value *C.seqsmith_value, into any) error {
	text := C.seqsmith_to_json(value)
	if text == nil {
		return failure(ErrMemory, "the result is too large")
	}
	defer C.seqsmith_free(text)
	var size C.size_t
	start := C.seqsmith_text(text, &size)
	return json.Unmarshal(unsafe.Slice((*byte)(unsafe.Pointer(start)), size), into)
}

// A request holds a call's options, as C takes them, until its end.
type request struct {
	options   C.seqsmith_options
	onWarning func(string)
	end       func()
}

func begin(ctx context.Context, options []Option) (request, error) {
	given := config{settings: map[string]any{}, onWarning: func(message string) { slog.Warn("seqsmith: " + message) }}
	for _, option := range options {
		option(&given)
	}
	settings, err := marshal(given.settings, ErrSetting)
	if err != nil {
		return request{}, err
	}
	if err := ctx.Err(); err != nil {
		return request{}, err
	}
	text, cancelled := C.CString(settings), new(int32)
	var pin runtime.Pinner // a stream keeps the flag between calls
	pin.Pin(cancelled)
	stop := context.AfterFunc(ctx, func() { atomic.StoreInt32(cancelled, 1) })
	end := func() {
		stop()
		pin.Unpin()
		C.free(unsafe.Pointer(text))
	}
	own := C.options_of(text, C.int(given.threads), C.size_t(given.memoryLimit), unsafe.Pointer(cancelled))
	return request{own, given.onWarning, end}, nil
}

// results also frees the reply.
func results[Result any](reply *C.seqsmith_value, onWarning func(string)) ([]Result, error) {
	defer C.seqsmith_free(reply)
	var whole struct {
		Results  []Result
		Warnings []string
	}
	if err := decode(reply, &whole); err != nil {
		return nil, err
	}
	for _, message := range whole.Warnings {
		onWarning(message)
	}
	return whole.Results, nil
}

func ask[Result, Input any](ctx context.Context, m *Model, method string, inputs []Input, options []Option) ([]Result, error) {
	if inputs == nil {
		inputs = []Input{}
	}
	list, err := marshal(inputs, ErrInput)
	if err != nil {
		return nil, err
	}
	call, err := begin(ctx, options)
	if err != nil {
		return nil, err
	}
	defer call.end()
	name, text, own := C.CString(method), C.CString(list), call.options
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(text))
	var reply *C.seqsmith_value
	err = m.use(ctx, func(cause *C.seqsmith_error) C.seqsmith_status {
		return C.seqsmith_call(m.handle, name, text, &own, &reply, cause)
	})
	if err != nil {
		return nil, err
	}
	return results[Result](reply, call.onWarning)
}

// Stream gives a language model's texts as they are written: each one's pieces in order, between those of its
// neighbours. An error is the last thing that it gives. Leaving the loop ends the work.
func (m *Model) Stream(ctx context.Context, prompt string, options ...Option) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		if err := m.stream(ctx, prompt, options, func(piece Piece) bool { return yield(piece, nil) }); err != nil {
			yield(Piece{}, err)
		}
	}
}

func (m *Model) stream(ctx context.Context, prompt string, options []Option, take func(Piece) bool) error {
	call, err := begin(ctx, options)
	if err != nil {
		return err
	}
	defer call.end()
	text, own := C.CString(prompt), call.options
	defer C.free(unsafe.Pointer(text))
	var stream *C.seqsmith_stream
	err = m.use(ctx, func(cause *C.seqsmith_error) C.seqsmith_status {
		return C.seqsmith_open_stream(m.handle, text, C.size_t(len(prompt)), &own, &stream, cause)
	})
	defer C.seqsmith_close_stream(stream)
	for err == nil {
		var reply *C.seqsmith_value
		err = check(ctx, func(cause *C.seqsmith_error) C.seqsmith_status { return C.seqsmith_next(stream, &reply, cause) })
		if reply == nil {
			break
		}
		var pieces []Piece
		pieces, err = results[Piece](reply, call.onWarning)
		for _, piece := range pieces {
			if !take(piece) {
				return nil
			}
		}
	}
	return err
}
