"""A trained tagger."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source
from seqsmith.data.tags import Speller
from seqsmith.errors import DataError
from seqsmith.machine import CHARACTERS_AT_ONCE, INPUTS_AT_ONCE, in_chunks
from seqsmith.tasks.encoder.model import (
    ChainModel,
    Tallies,
    label_tallies,
    micro_average,
    per_label,
    unknown_labels,
)
from seqsmith.tasks.model import takes_frames
from seqsmith.tasks.tagger.corpus import as_characters, read_tagged
from seqsmith.tasks.tagger.data import TaggedReader
from seqsmith.tasks.tagger.spans import Aligner, splitter


class Entity(NamedTuple):
    label: str
    text: str
    start: int  # in characters of the text as given: text == given[start:end]
    end: int
    confidence: float  # the lowest of its tags'
    probability: float  # that both its ends and its label are right


class Tagging(NamedTuple):
    output: list[str]  # a tag for each token
    tokens: list[str]
    confidences: list[float]  # each tag's probability, over all legal sequences
    entities: list[Entity]  # none if the tags are plain

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"entities": [entity._asdict() for entity in self.entities]}


class Redaction(NamedTuple):
    output: str  # the text, with [LABEL] in the place of each entity
    entities: list[Entity]

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"entities": [entity._asdict() for entity in self.entities]}


_TAGGING, _REDACTION = (_core.Form(own, entities=_core.Form(Entity)) for own in (Tagging, Redaction))


class Tagger(ChainModel[_core.Tagger]):
    task, reader, native_type = "tagger", TaggedReader, _core.Tagger

    @overload
    def predict(self, inputs: str, *, redact: Literal[True], **settings: Any) -> Redaction: ...
    @overload
    def predict(
        self, inputs: Iterable[Any], *, redact: Literal[True], **settings: Any
    ) -> list[Redaction]: ...
    @overload
    def predict(self, inputs: str, **settings: Any) -> Tagging: ...
    @overload
    def predict(self, inputs: Iterable[str | Sequence[str]], **settings: Any) -> list[Tagging]: ...
    @takes_frames
    def predict(self, inputs: Any, *, redact: bool = False, start: int = 1, **settings: Any) -> Any:
        """Each input is raw text of any length or, with `tokenized=True`, tokens with spaces between.

        It may also be a list of tokens. Offsets then refer to these, joined by spaces or, if they are
        characters, by nothing. Messages number the inputs from `start`.
        """
        return self._predict(inputs, _REDACTION if redact else _TAGGING, start, redact=redact, **settings)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Accuracy over tokens; F1, precision and recall over entities or, if the tags are plain, tokens.

        Spans are compared by their offsets with what `predict` finds in the raw text.
        """
        spec = self.spec
        sentences, annotated, *_ = read_tagged(
            as_source(data), Reading.recalled(self.file.header, **reading), spec.column, spec.labels
        )
        if annotated and spec.scheme == "plain":
            raise DataError(
                "the data has spans, and this model's tags mark no entities. Give each token its tag"
            )
        if spec.features.unit == "char":
            sentences = as_characters(sentences, spec.scheme)
        speller = Speller(spec.scheme, spec.labels)
        kinds = {span.label for span in spec.spans(spec.labels)}
        tags = chain(
            (tag for each in sentences for tag in each.tags),
            (
                speller.tag("B", own.label)
                for each in annotated
                for own in each.spans
                if own.label not in kinds
            ),
        )
        unknown = unknown_labels(tags, spec.labels, "the data")
        sums = Counter(self.tallies(sentences))
        aligner = Aligner(splitter(self.file.header.get("tokenizer"), spec.features), speller)
        for part in in_chunks(annotated, lambda own: len(own.text), CHARACTERS_AT_ONCE, INPUTS_AT_ONCE):
            for example, result in zip(part, self.predict([own.text for own in part]), strict=True):
                found = ((own.label, own.start, own.end) for own in result.entities)
                sums.update(label_tallies(found, ((own.label, own.start, own.end) for own in example.spans)))
                wanted = chain.from_iterable(own.tags for own in aligner.sentences(example))
                sums.update(tokens=len(result.output), right_tags=sum(map(str.__eq__, result.output, wanted)))
        aligner.overlapping.warn("counted {} that a longer one overlaps as wanted too", "span")
        aligner.widened.warn("counted {} as missed, for an end that lies inside a token", "span")
        details = {"tokens": sums["tokens"], "unknown_labels": unknown, "per_label": per_label(sums)}
        return self.rates(sums) | details

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        return micro_average(sums) | {
            "accuracy": 100 * sums.get("right_tags", 0) / max(sums.get("tokens", 0), 1)
        }
