"""A trained tagger."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source
from seqsmith.tasks.encoder.model import ChainModel, Tallies, micro_average, per_label, unknown_labels
from seqsmith.tasks.model import takes_frames
from seqsmith.tasks.tagger.corpus import as_characters, read_tagged
from seqsmith.tasks.tagger.data import TaggedReader


class Entity(NamedTuple):
    label: str
    text: str
    start: int  # in characters of the text as given: text == given[start:end]
    end: int
    confidence: float  # the lowest of its tags'


class Tagging(NamedTuple):
    output: list[str]  # a tag for each token
    tokens: list[str]
    confidences: list[float]  # each tag's probability, over all legal sequences
    entities: list[Entity]  # none if the tags are plain

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"entities": [entity._asdict() for entity in self.entities]}


_TAGGING = _core.Form(Tagging, entities=_core.Form(Entity))


class Tagger(ChainModel[_core.Tagger]):
    task, reader, native_type = "tagger", TaggedReader, _core.Tagger

    @overload
    def predict(self, inputs: str, *, batch: int | None = None) -> Tagging: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, inputs: Iterable[str | Sequence[str]], *, batch: int | None = None, start: int = 1
    ) -> list[Tagging]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None, start: int = 1) -> Any:
        """Each input is tokens with spaces between or, for a tagger of characters, raw text.

        It may also be a list of tokens. Offsets then refer to these, joined by spaces or, if they are
        characters, by nothing. Messages number the inputs from `start`.
        """
        return self._predict(inputs, _TAGGING, start, batch=batch)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Accuracy over tokens; F1, precision and recall over entities or, if the tags are plain, tokens."""
        spec = self.spec
        sentences = read_tagged(
            as_source(data), Reading.recalled(self.file.header, **reading), spec.column, spec.labels
        ).items
        if spec.features.unit == "char":
            sentences = as_characters(sentences, spec.scheme)
        unknown = unknown_labels((tag for each in sentences for tag in each.tags), spec.labels, "the data")
        sums = self.tallies(sentences)
        details = {"tokens": sums["tokens"], "unknown_labels": unknown, "per_label": per_label(sums)}
        return self.rates(sums) | details

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        return micro_average(sums) | {
            "accuracy": 100 * sums.get("right_tags", 0) / max(sums.get("tokens", 0), 1)
        }
