"""A trained text classifier."""

import statistics
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched
from seqsmith.data.sources import Data, as_source
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.tasks.calibration import trust_scores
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

_Labels = tuple[str, ...]
_Outcome = tuple[_Labels, _Labels]  # wanted, and found


class Choice(NamedTuple):
    output: str  # the label
    probability: float


class Classification(NamedTuple):
    """An empty text gets an empty output, and no `n_best`."""

    output: Any  # a label or, from a multi-label model, a list of them; None below `min_probability`
    probability: float  # that the output is right
    n_best: list[Choice]  # the likeliest labels; by default, those of the output

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"n_best": [choice._asdict() for choice in self.n_best]}


class Clue(NamedTuple):
    text: str  # a word, where it first stands: text == given[start:end]
    start: int
    end: int
    label: str
    weight: float  # what the label's log-odds lose without the word


class Explanation(NamedTuple):
    output: Any
    probability: float
    n_best: list[Choice]
    words: list[Clue]  # for each label of the output, the strongest first

    def to_json(self) -> dict[str, Any]:
        return Classification(*self[:3]).to_json() | {"words": [word._asdict() for word in self.words]}


_CLASSIFICATION = _core.Form(Classification, n_best=_core.Form(Choice))
_EXPLANATION = _core.Form(Explanation, n_best=_core.Form(Choice), words=_core.Form(Clue))


class Classifier(EncoderModel[_core.Classifier, PooledSpec]):
    task, reader, native_type, spec_type = "classifier", ClassifiedReader, _core.Classifier, PooledSpec

    @property
    def is_multi_label(self) -> bool:
        return bool((self.file.header.get("calibration") or {}).get("thresholds"))

    @overload
    def predict(self, inputs: str, *, explain: Literal[True], **settings: Any) -> Explanation: ...
    @overload
    def predict(
        self, inputs: Iterable[str], *, explain: Literal[True], **settings: Any
    ) -> list[Explanation]: ...
    @overload
    def predict(self, inputs: str, **settings: Any) -> Classification: ...
    @overload
    def predict(self, inputs: Iterable[str], **settings: Any) -> list[Classification]: ...
    @takes_frames
    def predict(self, inputs: Any, *, explain: bool = False, **settings: Any) -> Any:
        """The other settings are `n_best`, `min_probability` and `batch`."""
        return self._predict(
            inputs, _EXPLANATION if explain else _CLASSIFICATION, explain=explain, **settings
        )

    def evaluate(self, data: Data, *, min_probability: float | None = None, **reading: Any) -> dict[str, Any]:
        """`confusion` counts each true label's predictions. Macro F1 is over the true and found labels.

        Only `coverage` and `answered_accuracy` heed `min_probability`.
        """
        self.predict([], min_probability=min_probability)
        examples, _ = read_classified(
            as_source(data),
            Reading.recalled(self.file.header, **reading),
            self.spec.labels,
            self.is_multi_label,
        )
        unknown = unknown_labels(
            (label for each in examples for label in each.labels), self.spec.labels, "the data"
        )
        outcomes: Counter[_Outcome] = Counter()
        probabilities, right = array("d"), array("b")
        for wanted, found, probability in self._outcomes(examples):
            outcomes[wanted, found] += 1
            probabilities.append(probability)
            right.append(wanted == found)
        least = self.info().get("min_probability", 0) if min_probability is None else min_probability
        sums = self._tallies(outcomes)
        scores = {**self.rates(sums), "examples": len(examples), **trust_scores(probabilities, right, least)}
        scores |= {"unknown_labels": unknown, "per_label": per_label(sums)}
        for (wanted, found), count in () if self.is_multi_label else sorted(outcomes.items()):
            scores.setdefault("confusion", {}).setdefault(wanted[0], {})[found[0]] = count
        return scores

    def tallies(self, examples: Sequence[Classified]) -> Tallies:
        return self._tallies(Counter((wanted, found) for wanted, found, _ in self._outcomes(examples)))

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        macro = statistics.fmean([scores["f1"] for scores in per_label(sums).values()] or [100.0])
        if "sets" not in sums:
            return {"accuracy": micro_average(sums)["recall"], "macro_f1": macro}
        exact = 100 * sums.get("right_sets", 0) / sums["sets"]
        return {"macro_f1": macro, "micro_f1": micro_average(sums)["f1"], "accuracy": exact}

    def _outcomes(self, examples: Sequence[Classified]) -> Iterator[tuple[_Labels, _Labels, float]]:
        """The true labels, the predicted ones, and their probability."""
        for part in batched(examples, INPUTS_AT_ONCE):
            results = self.predict([each.text for each in part], min_probability=0)
            for (_, labels, _), (found, probability, _) in zip(part, results, strict=True):
                if isinstance(found, list):
                    yield tuple(sorted(labels)), tuple(sorted(found)), probability
                else:
                    yield (found if found in labels else labels[0],), (found,), probability

    def _tallies(self, outcomes: Counter[_Outcome]) -> Tallies:
        sums: Counter[str] = Counter()
        for (wanted, found), count in outcomes.items():
            sums.update(dict.fromkeys(label_tallies(zip(found), zip(wanted)), count))
            if self.is_multi_label:
                sums.update(sets=count, right_sets=count * (wanted == found))
        return sums
