"""Entities in raw text, beside spaCy."""

import json
import re
import subprocess
import sys
from pathlib import Path

from seqeval.metrics import f1_score

import seqsmith
from benchmarks.harness import print_table, run_command, spread

_SEEDS = 3


def _tokenised(row: dict) -> tuple[list[str], list[str]]:
    """Words and marks, cut also at the ends of the true spans, with their tags."""
    text, tokens, tags, done = row["text"], [], [], 0
    for span in [
        *sorted(row["spans"], key=lambda own: own["start"]),
        {"start": len(text), "end": len(text), "label": ""},
    ]:
        before, inside = (
            re.findall(r"\w+|\S", own)
            for own in (text[done : span["start"]], text[span["start"] : span["end"]])
        )
        tokens += before + inside
        tags += ["O"] * len(before) + [
            f"{'I' if place else 'B'}-{span['label']}" for place in range(len(inside))
        ]
        done = span["end"]
    return tokens, tags


def run(data: Path, runs: Path, python: Path | None) -> None:
    if python is None:
        sys.exit("give --python, an interpreter with spaCy")
    train, test = (data / "uner_ewt" / f"{split}.jsonl" for split in ("train", "test"))
    rows = list(map(json.loads, test.read_bytes().splitlines()))
    tokens, tags = zip(*map(_tokenised, rows), strict=True)
    text, spans = "", []
    for row in rows:
        spans += [(own["start"] + len(text), own["end"] + len(text), own["label"]) for own in row["spans"]]
        text += f"{row['text']}\n\n"

    def figures(seed: int) -> list[float]:
        out = runs / f"uner-{seed}"
        seconds = run_command("train", "tagger", train, "--out", out, "--seed", seed, "--restart", "--quiet")
        model = seqsmith.load(out)
        given = 100 * f1_score(list(tags), [own.output for own in model.predict(tokens)])
        command = [python, "-P", Path(__file__).with_name("stock_spacy.py"), train, test, seconds, seed]
        theirs = json.loads(subprocess.check_output(list(map(str, command))))
        return [
            seconds,
            model.evaluate(test)["f1"],
            model.evaluate([(text, spans)])["f1"],
            given,
            *theirs.values(),
        ]

    columns = zip(*map(figures, range(_SEEDS)), strict=True)
    row = list(map(spread, columns))
    header = [
        "Seconds",
        "Raw text",
        "As one document",
        "Given tokens",
        "spaCy's best epoch",
        "Its last",
        "Its epochs",
    ]
    print_table(f"UNER English-EWT, span F1, {_SEEDS} seeds", header, [row])
