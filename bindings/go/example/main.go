// A small HTTP service for any model:
//
//	go run ./example MODEL localhost:8000
//	curl localhost:8000/predict --json '{"inputs": ["bonjour"]}'
//	curl 'localhost:8000/generate?prompt=Once'
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"seqsmith"
)

const (
	mostBytes = 1 << 20
	timeLimit = 10 * time.Second
)

type service struct{ model *seqsmith.Model }

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, seqsmith.ErrInput), errors.Is(err, seqsmith.ErrSetting), errors.Is(err, seqsmith.ErrModel):
		status = http.StatusBadRequest
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusServiceUnavailable
	}
	http.Error(w, err.Error(), status)
}

// The work ends when the client leaves, since the request's context does.
func (s service) answer(w http.ResponseWriter, r *http.Request) {
	var body struct{ Inputs []any }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, mostBytes)).Decode(&body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeLimit)
	defer cancel()
	warnings := []string{}
	keep := seqsmith.OnWarning(func(message string) { warnings = append(warnings, message) })
	results, err := s.model.Call(ctx, r.PathValue("method"), body.Inputs, keep, seqsmith.MemoryLimit(256<<20))
	if err != nil {
		refuse(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(map[string]any{"results": results, "warnings": warnings})
}

func (s service) generate(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for piece, err := range s.model.Stream(r.Context(), r.FormValue("prompt")) {
		if err != nil {
			refuse(w, err)
			return
		}
		fmt.Fprint(w, piece.Text)
		http.NewResponseController(w).Flush()
	}
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: example MODEL ADDRESS")
	}
	model, err := seqsmith.Load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	debug.SetGCPercent(50) // the heap is tiny, so collecting it more often costs little

	listener, err := net.Listen("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", listener.Addr())
	http.HandleFunc("POST /{method}", service{model}.answer)
	http.HandleFunc("GET /generate", service{model}.generate)
	log.Fatal((&http.Server{ReadTimeout: timeLimit}).Serve(listener))
}
