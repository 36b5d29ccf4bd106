"""A trained tagger."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, overload

from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source, counted
from seqsmith.data.tags import chunks
from seqsmith.data.tokens import clusters, spans_in
from seqsmith.errors import DataError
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


class Tagger(ChainModel):
    reader = TaggedReader
    task = "tagger"

    @overload
    def predict(self, inputs: str, *, batch: int | None = None) -> Tagging: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, inputs: Iterable[str | Sequence[str]], *, batch: int | None = None, start: int = 1
    ) -> list[Tagging]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None, start: int = 1) -> Tagging | list[Tagging]:
        """Each input is tokens with spaces between or, for a tagger of characters, raw text.

        It may also be a list of tokens. Offsets then refer to these, joined by spaces or, if they are
        characters, by nothing. Messages number the inputs from `start`.
        """
        if isinstance(inputs, str):
            return self._tag([self._tokenize(1, inputs)])[0]
        return self._in_parts(inputs, batch, self._tokenize, self._tag, lambda item: len(item[1]), start)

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

    def _details(self) -> dict[str, Any]:
        spec = self.spec
        return {"vectors": len(spec.features.vector_words), "scheme": spec.scheme, "tags": list(spec.labels)}

    def _tokenize(self, number: int, item: object) -> tuple[str, Sequence[str]]:
        by_word = self.spec.features.unit == "word"
        if isinstance(item, str):
            return item, self.spec.tokenize(item)
        if not isinstance(item, list | tuple) or not all(
            isinstance(token, str) and token.strip(" ") for token in item
        ):
            raise DataError(
                f"input {number:,} is {item!r:.80}; give a string, or a list of tokens that are not empty"
            )
        if not by_word and (long := next((own for own in item if len(clusters(own.lstrip(" "))) > 1), None)):
            raise DataError(
                f"input {number:,} holds the token {long!r:.80}, and this model tags characters; give each "
                "text as one string"
            )
        return self.spec.separator.join(item), item

    def _as_answered(self, number: int, item: object, answer: object) -> tuple[Sequence[str], list[int]]:
        _, tokens = self._tokenize(number, item)
        if not isinstance(answer, list | tuple) or len(answer) != len(tokens):
            raise DataError(
                f"input {number:,} has {counted(len(tokens), 'token')}; give a list of as many tags"
            )
        return tokens, [self._label_number(number, tag) for tag in answer]

    def _tag(self, inputs: list[tuple[str, Sequence[str]]]) -> list[Tagging]:
        results = []
        for (text, tokens), (tags, confidences) in zip(
            inputs, self._decode([own for _, own in inputs]), strict=True
        ):
            entities = []
            if self.spec.scheme != "plain" and (found := chunks(tags)):
                spans = spans_in(text, tokens)
                for label, first, last in found:
                    start, end = spans[first][0], spans[last - 1][1]
                    entities.append(Entity(label, text[start:end], start, end, min(confidences[first:last])))
            shown = list(tokens) if self.spec.separator else [token.lstrip(" ") for token in tokens]
            results.append(Tagging(tags, shown, confidences, entities))
        return results
