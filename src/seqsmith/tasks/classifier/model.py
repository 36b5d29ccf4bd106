"""A trained text classifier."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched
from seqsmith.data.sources import Data, as_source
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.classifier.data import Classified, ClassifiedReader
from seqsmith.tasks.encoder.model import (
    EncoderModel,
    Tallies,
    label_tallies,
    micro_average,
    per_label,
    unknown_labels,
)
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.model import takes_frames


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


_CLASSIFICATION = _core.Form(Classification, n_best=_core.Form(Choice))


class Classifier(EncoderModel[_core.Classifier, PooledSpec]):
    task, reader, native_type, spec_type = "classifier", ClassifiedReader, _core.Classifier, PooledSpec

    @overload
    def predict(self, inputs: str, *, n_best: int = 1, batch: int | None = None) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, inputs: Iterable[str], *, n_best: int = 1, batch: int | None = None
    ) -> list[Classification]: ...
    @takes_frames
    def predict(self, inputs: Any, *, n_best: int = 1, batch: int | None = None) -> Any:
        return self._predict(inputs, _CLASSIFICATION, n_best=n_best, batch=batch)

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

    def _outcomes(self, examples: Sequence[Classified]) -> Counter[tuple[str, str]]:
        """Counts the pairs of a true label and a predicted one."""
        return Counter(
            (found if found in example.labels else example.labels[0], found)
            for part in batched(examples, INPUTS_AT_ONCE)
            for example, (found, _, _) in zip(part, self.predict(each.text for each in part), strict=True)
        )


def _tallies(outcomes: Counter[tuple[str, str]]) -> Tallies:
    sums: Counter[str] = Counter()
    for (wanted, found), count in outcomes.items():
        sums.update(dict.fromkeys(label_tallies([(found,)], [(wanted,)]), count))
    return sums
