"""Labelling models against the same networks in PyTorch, from text to result."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import seqsmith
from benchmarks.harness import fastest, median, print_table, race, ratio
from benchmarks.labelling_sets import data_set
from benchmarks.stock_labelling import Twin, viterbi
from seqsmith.data.tokens import characters
from seqsmith.machine import usable_cores
from seqsmith.tasks.ranker.overlaps import keys_of, overlaps, terms_of

_SETS = ("partut", "slots", "gsd", "trecqa")
_BATCHES = (32, 256)
_ALONE, _TOGETHER = 300, 2000  # texts in a round

Predictor = Callable[[Sequence[Any]], list[Any]]


def inputs_of(task: str, examples: Sequence[Any]) -> list[Any]:
    if task == "ranker":
        return [(pair.query, pair.candidate) for pair in examples]
    if task == "classifier":
        return [example.text for example in examples]
    return [(" " if task == "tagger" else "").join(sentence.tokens) for sentence in examples]


def settings_for(task: str) -> dict[str, bool]:
    """A tagger's inputs are the data's own tokens."""
    return {"tokenized": True} if task == "tagger" else {}


class Stock:
    """It borrows the model's features, sorts by length, and gives no confidences or offsets."""

    def __init__(self, model: Any, batch: int) -> None:
        self.spec, self.batch, self.tensors = model.spec, batch, model.file.tensors
        self.twin = Twin(model.file.header["architecture"], self.tensors)
        if "transitions" in self.tensors:
            self.moves = np.where(self.spec.legal_transitions(), self.tensors["transitions"], -np.inf)

    def _each(
        self, work: Callable[[np.ndarray, np.ndarray], Sequence[Any]], texts: list[list[str]]
    ) -> list[Any]:
        order, results = sorted(range(len(texts)), key=lambda row: -len(texts[row])), [None] * len(texts)
        for first in range(0, len(order), self.batch):
            rows = order[first : first + self.batch]
            found = work(*self.spec.features.encode([texts[row] for row in rows]))
            for row, result in zip(rows, found, strict=True):
                results[row] = result
        return results

    def _tags(self, ids: np.ndarray, lengths: np.ndarray) -> list[list[str]]:
        paths = viterbi(self.twin(ids, lengths).numpy(), lengths.tolist(), self.moves)
        return [[self.spec.labels[tag] for tag in path] for path in paths]

    def tagger(self, texts: Sequence[str]) -> list[list[str]]:
        return self._each(self._tags, [text.split() for text in texts])

    def segmenter(self, texts: Sequence[str]) -> list[list[str]]:
        tokens = [characters(text) for text in texts]
        return [
            "".join(token + " " * (tag in "ES") for token, tag in zip(own, tags, strict=True)).split()
            for own, tags in zip(tokens, self._each(self._tags, tokens), strict=True)
        ]

    def _pooled(self, texts: Sequence[str], head: str) -> tuple[torch.Tensor, list[int], list[list[str]]]:
        """The outputs of the distinct texts, the row of each text given, and the rows' tokens."""
        cut = {text: self.spec.tokenize(text) for text in dict.fromkeys(texts)}
        rows = {text: row for row, text in enumerate(sorted(cut, key=lambda text: -len(cut[text])))}
        tokens = [cut[text] for text in rows]
        batches = (tokens[first : first + self.batch] for first in range(0, len(tokens), self.batch))
        outputs = torch.cat([self.twin(*self.spec.features.encode(batch), head) for batch in batches])
        return outputs, [rows[text] for text in texts], tokens

    def ranker(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        sides = list(map(self._pooled, zip(*pairs, strict=True), ("query", "candidate")))
        terms = (
            terms_of(*self.spec.features.encode(tokens), keys_of(tokens), self.tensors["rarity"])
            for _, _, tokens in sides
        )
        shared = overlaps(*terms, np.array([rows for _, rows, _ in sides]).T.copy(), self.spec.usual_length)
        return self.twin.match(*(outputs[rows] for outputs, rows, _ in sides), shared).sigmoid().tolist()


def _agreement(ours: list[Any], theirs: list[Any]) -> str:
    same = (abs(a - b) < 1e-4 if isinstance(a, float) else a == b for a, b in zip(ours, theirs, strict=True))
    return f"{statistics.mean(same):.1%}"


def _row(run: Path, inputs: list[Any], alone: bool, rounds: int) -> list[str]:
    def ours(model: Any) -> Predictor:
        settings = settings_for(model.task)
        if alone:
            return lambda texts: [model.predict(text, **settings).output for text in texts]
        return lambda texts: [result.output for result in model.predict(texts, **settings)]

    def theirs(batch: int, onednn: bool) -> Predictor:
        work = getattr(Stock(model, batch), model.task)

        def predict(texts: Sequence[Any]) -> list[Any]:
            before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, onednn
            try:
                return [work([text])[0] for text in texts] if alone else work(texts)
            finally:
                torch.backends.mkldnn.enabled = before

        return predict

    threads = 1 if alone else usable_cores()
    model = seqsmith.load(run, threads=threads)
    predictors = {"fp32": ours(model), "int8": ours(type(model)(model.file.to_int8(), threads=threads))}
    for batch in (1,) if alone else _BATCHES:
        predictors |= {f"PyTorch {batch} {onednn}": theirs(batch, onednn) for onednn in (True, False)}
    outputs, samples = race(predictors, inputs, threads, rounds)
    baseline = fastest(samples, "PyTorch")
    figures = [(median(samples[name]), ratio(samples[name], baseline)) for name in ("fp32", "int8")]
    return [median(baseline), *figures[0], *figures[1], _agreement(outputs["fp32"], [*outputs.values()][-1])]


def run(data: Path, runs: Path, rounds: int) -> None:
    """Uses the models that `labelling_quality.quality` has left in `runs`, on sentences of their data."""

    def rows(alone: bool) -> Iterator[list[object]]:
        for name in _SETS:
            own = data_set(name, data, runs)
            inputs = inputs_of(own.task, [*own.read(own.test), *own.read(own.dev), *own.read(own.train)])
            yield [name, *_row(runs / name, inputs[: _ALONE if alone else _TOGETHER], alone, rounds)]

    header = ["Data", "PyTorch, texts/s", "Seqsmith fp32", "Ratio", "int8", "Ratio", "Same output in fp32"]
    print_table("One text at a time, one thread", header, rows(alone=True))
    print_table(f"{_TOGETHER:,} texts, {usable_cores()} threads", header, rows(alone=False))
