// embedding_load ADDRESS REQUESTS CLIENTS < words: asks for the words in turn, and stops at the first failure.
package main

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	words := strings.Split(string(must(io.ReadAll(os.Stdin))), "\n")
	requests, clients := must(strconv.Atoi(os.Args[2])), must(strconv.Atoi(os.Args[3]))
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	var all sync.WaitGroup
	for first := range clients {
		all.Add(1)
		go func() {
			defer all.Done()
			for number := first; number < requests; number += clients {
				body := must(json.Marshal(map[string]any{"inputs": []string{words[number%len(words)]}}))
				answer := must(client.Post("http://"+os.Args[1]+"/predict", "application/json", bytes.NewReader(body)))
				if text := must(io.ReadAll(answer.Body)); answer.StatusCode != http.StatusOK {
					log.Fatal(string(text))
				}
				answer.Body.Close()
			}
		}()
	}
	all.Wait()
}
