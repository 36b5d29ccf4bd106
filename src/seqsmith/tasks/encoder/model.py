"""A trained encoder, under a CRF or a pool, and the measures of its labels."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import batched
from seqsmith.data.sources import counted
from seqsmith.data.tags import Sentence
from seqsmith.errors import warn
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.modelfile import Arrays, ModelFile
from seqsmith.tasks.encoder.spec import FORMAT_VERSION, ChainSpec, EncoderSpec
from seqsmith.tasks.model import SCORE, Model, Score, takes_frames

Floats = NDArray[np.float32]
Tallies = Mapping[str, float]  # counts that add up over the parts of a data set
Native = TypeVar("Native", bound=_core.EncoderModel)
Chain = TypeVar("Chain", bound=_core.ChainModel)
Spec = TypeVar("Spec", bound=EncoderSpec)

_LABELS_NAMED = 20


class EncoderModel(Model[Native, Spec], ABC):
    task: ClassVar[str]

    def __repr__(self) -> str:
        body = "{arch} of {hidden}, by {unit}" if self.spec.architecture.hidden else "n-grams"
        body = "{pretrained[name]}" if self.spec.pretrained else body
        return f"<{type(self).__name__}: {body}, {{weights}}>".format(**self.info())

    def amended(self, tensors: Arrays | None = None, min_probability: float | None = None) -> Self:
        """With these in its file."""
        decoding = {} if min_probability is None else {"decoding": {"min_probability": min_probability}}
        header = {**self.file.header, "format_version": FORMAT_VERSION, **decoding}
        return type(self)(ModelFile(header, {**self.file.tensors, **(tensors or {})}), threads=self.threads)

    @takes_frames
    def score(self, pairs: Iterable[tuple[Any, Any]], *, start: int = 1) -> list[Score]:
        """The log-probability of the answer in each (input, answer). Messages number the pairs from `start`.

        An answer is a list of tags, a list of words, a label, or whether a candidate is relevant.
        One that the model cannot give, such as I-PER after O, has -infinity.
        """
        return self._ask(self.native.score, pairs, SCORE, start)

    @abstractmethod
    def tallies(self, examples: Sequence[Any]) -> Tallies:
        """Of examples as the task's reader gives them."""

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        """The main one comes first."""
        return micro_average(sums)

    def _predict(self, inputs: Any, form: _core.Form, start: int = 1, **settings: Any) -> Any:
        """A string gets one result, and anything else a list."""
        if isinstance(inputs, str):
            return self._ask(self.native.predict, [inputs], form, **settings)[0]
        return self._ask(self.native.predict, inputs, form, start, **settings)


class ChainModel(EncoderModel[Chain, ChainSpec]):
    spec_type = ChainSpec

    def best_paths(self, sentences: Iterable[Sentence]) -> list[list[str]]:
        return self._ask(self.native.tag, [sentence.tokens for sentence in sentences], None)

    def tallies(self, examples: Sequence[Sentence]) -> Tallies:
        sums: Counter[str] = Counter()
        for part in batched(examples, INPUTS_AT_ONCE):
            for found, (_, wanted, _) in zip(self.best_paths(part), part, strict=True):
                sums.update(label_tallies(self.spec.spans(found), self.spec.spans(wanted)))
                sums.update({"tokens": len(found), "right_tags": sum(map(str.__eq__, found, wanted))})
        return sums


def label_tallies(found: Iterable[tuple[Any, ...]], wanted: Iterable[tuple[Any, ...]]) -> Counter[str]:
    """Each item is its label, and then whatever else has to be equal for it to be right."""
    predicted, true = set(found), set(wanted)
    groups = {"found": predicted, "wanted": true, "right": predicted & true}
    return Counter(f"{name}:{item[0]}" for name, items in groups.items() for item in items)


def micro_average(sums: Tallies) -> dict[str, float]:
    totals = (
        sum(count for key, count in sums.items() if key.startswith(name))
        for name in ("right:", "found:", "wanted:")
    )
    return _rates(*totals)


def per_label(sums: Tallies) -> dict[str, dict[str, float]]:
    """Of each label that is true or predicted."""
    labels = sorted({key.partition(":")[2] for key in sums if key.startswith(("found:", "wanted:"))})
    counts = {
        label: [sums.get(f"{name}:{label}", 0) for name in ("right", "found", "wanted")] for label in labels
    }
    return {label: _rates(*own) | {"support": int(own[2])} for label, own in counts.items()}


def _rates(right: float, found: float, wanted: float) -> dict[str, float]:
    """From 0 to 100."""
    return {
        "f1": 200 * right / max(found + wanted, 1),
        "precision": 100 * right / max(found, 1),
        "recall": 100 * right / max(wanted, 1),
    }


def unknown_labels(labels: Iterable[str], known: Iterable[str], where: str) -> list[str]:
    """Those that are not known, which a warning names."""
    counts = Counter(labels)
    unknown = sorted(counts.keys() - set(known))
    if unknown:
        named = ", ".join(f"{label!r} ({counts[label]:,})" for label in unknown[:_LABELS_NAMED])
        warn(
            f"{where} has {counted(len(unknown), 'label')} that training never saw, counted as wrong: "
            f"{named}{', ...' * (len(unknown) > _LABELS_NAMED)}"
        )
    return unknown
