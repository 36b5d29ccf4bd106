"""A trained text classifier."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched
from seqsmith.data.sources import Data, as_source
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.settings import whole_number
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.classifier.data import Classified, ClassifiedReader
from seqsmith.tasks.encoder.model import (
    PooledModel,
    Tallies,
    finite,
    label_tallies,
    micro_average,
    per_label,
    unknown_labels,
)
from seqsmith.tasks.model import Score, as_text, takes_frames


class Choice(NamedTuple):
    output: str  # the label
    probability: float


class Classification(NamedTuple):
    """The likeliest label, and the `n_best` likeliest. An empty text gets an empty label and no others."""

    output: str
    probability: float
    n_best: list[Choice]

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"n_best": [choice._asdict() for choice in self.n_best]}


class Classifier(PooledModel):
    reader = ClassifiedReader
    task = "classifier"

    @overload
    def predict(self, inputs: str, *, n_best: int = 1, batch: int | None = None) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, inputs: Iterable[str], *, n_best: int = 1, batch: int | None = None
    ) -> list[Classification]: ...
    @takes_frames
    def predict(
        self, inputs: Any, *, n_best: int = 1, batch: int | None = None
    ) -> Classification | list[Classification]:
        count = 1 if n_best == 1 else min(whole_number("n_best", n_best, least=1), len(self.spec.labels))
        if isinstance(inputs, str):
            return self._classify([inputs], count)[0]
        return self._in_parts(inputs, batch, as_text, lambda texts: self._classify(texts, count))

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """`confusion` counts each true label's predictions. Macro F1 is over the labels that it names."""
        examples, _ = read_classified(
            as_source(data), Reading.recalled(self.file.header, **reading), self.spec.labels
        )
        unknown = unknown_labels(
            (label for each in examples for label in each.labels), self.spec.labels, "the data"
        )
        outcomes = self._outcomes(examples)
        confusion: dict[str, dict[str, int]] = {}
        for (wanted, found), count in sorted(outcomes.items()):
            confusion.setdefault(wanted, {})[found] = count
        sums = _tallies(outcomes)
        details = {"unknown_labels": unknown, "per_label": per_label(sums), "confusion": confusion}
        return self.rates(sums) | {"examples": len(examples)} | details

    def tallies(self, examples: Sequence[Classified]) -> Tallies:
        return _tallies(self._outcomes(examples))

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        each = [scores["f1"] for scores in per_label(sums).values()]
        return {"accuracy": micro_average(sums)["recall"], "macro_f1": statistics.fmean(each)}

    def _details(self) -> dict[str, Any]:
        return super()._details() | {"labels": list(self.spec.labels)}

    def _outcomes(self, examples: Sequence[Classified]) -> Counter[tuple[str, str]]:
        """Counts the pairs of a true label and a predicted one."""
        return Counter(
            (found if found in example.labels else example.labels[0], found)
            for part in batched(examples, INPUTS_AT_ONCE)
            for example, (found, _, _) in zip(part, self.predict(each.text for each in part), strict=True)
        )

    def _as_answered(self, number: int, item: object, answer: object) -> tuple[str, int]:
        return as_text(number, item), self._label_number(number, answer)

    def _score(self, pairs: list[tuple[str, int]]) -> list[Score]:
        logits = self._run(*self.packer(text for text, _ in pairs)).astype(np.float64)
        logits -= np.logaddexp.reduce(finite(logits if np.isfinite(logits).all() else None), axis=1)[:, None]
        logprobs = (
            float(row[label]) if text.strip() else -math.inf
            for (text, label), row in zip(pairs, logits, strict=True)
        )
        return [Score(logprob, [logprob]) for logprob in logprobs]

    def _classify(self, texts: list[str], count: int) -> list[Classification]:
        labels, results = self.spec.labels, []
        logits = self._run(*self.packer(texts))
        for text, best in zip(texts, finite(_core.likeliest(logits, count)), strict=True):
            choices = [Choice(labels[label], probability) for label, probability in best]
            results.append(
                Classification(*choices[0], choices) if text.strip() else Classification("", 0.0, [])
            )
        return results


def _tallies(outcomes: Counter[tuple[str, str]]) -> Tallies:
    sums: Counter[str] = Counter()
    for (wanted, found), count in outcomes.items():
        sums.update(dict.fromkeys(label_tallies([(found,)], [(wanted,)]), count))
    return sums
