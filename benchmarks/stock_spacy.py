"""Trains spaCy's entity recogniser from scratch, and prints its F1. It runs in spaCy's own interpreter."""

import json
import random
import sys
import time
from pathlib import Path

import spacy
from spacy.training import Example
from spacy.util import filter_spans, fix_random_seed, minibatch

_BATCH = 16  # texts


def main(train: str, test: str, seconds: str, seed: str) -> None:
    fix_random_seed(int(seed))
    nlp = spacy.blank("en")
    nlp.add_pipe("ner")

    def example(row: dict) -> Example:
        wanted = nlp.make_doc(row["text"])
        spans = (
            wanted.char_span(own["start"], own["end"], own["label"], alignment_mode="expand")
            for own in row["spans"]
        )
        wanted.ents = filter_spans(filter(None, spans))
        return Example(nlp.make_doc(row["text"]), wanted)

    def f1(rows: list[dict]) -> float:
        """By offsets in the raw text."""
        wanted = {
            (at, own["start"], own["end"], own["label"])
            for at, row in enumerate(rows)
            for own in row["spans"]
        }
        texts = enumerate(nlp.pipe(row["text"] for row in rows))
        found = {(at, own.start_char, own.end_char, own.label_) for at, text in texts for own in text.ents}
        return 200 * len(wanted & found) / (len(wanted) + len(found))

    rows, tested = (list(map(json.loads, Path(own).read_bytes().splitlines())) for own in (train, test))
    random.shuffle(rows)
    held, examples = rows[: len(rows) // 20], list(map(example, rows[len(rows) // 20 :]))
    end = time.monotonic() + float(seconds)
    optimizer, best, epochs = nlp.initialize(lambda: examples), (-1.0, b""), 0
    while time.monotonic() < end:  # the last epoch is finished
        random.shuffle(examples)
        for batch in minibatch(examples, _BATCH):
            nlp.update(batch, sgd=optimizer, drop=0.1)
        epochs += 1
        if (score := f1(held)) >= best[0]:
            best = score, nlp.to_bytes()
    last = f1(tested)
    nlp.from_bytes(best[1])
    print(json.dumps({"best": f1(tested), "last": last, "epochs": epochs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
