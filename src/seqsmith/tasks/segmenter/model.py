"""A trained word segmenter."""

import copy
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import numpy as np

from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, Location, as_source
from seqsmith.data.tokens import Phrases, Span, characters, clusters, spans_in
from seqsmith.data.word_lists import read_dictionary
from seqsmith.errors import DataError
from seqsmith.tasks.encoder.model import ChainModel, Floats, TagPath, checked
from seqsmith.tasks.encoder.spec import ChainSpec
from seqsmith.tasks.model import as_text, takes_frames
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.segmenter.data import TAGS, SegmentedReader

_B, _M, _E, _S = map(TAGS.index, "BMES")


class SegmenterSpec(ChainSpec):
    def checks(self) -> Iterator[tuple[str, bool]]:
        yield "labels", (self.labels, self.scheme) == (TAGS, "bioes")
        yield "features", self.features.unit == "char"
        yield from super().checks()


class Segmentation(NamedTuple):
    output: list[str]  # the words
    offsets: list[Span]  # of each word, in characters of the text as given
    confidences: list[float]  # for each word, the lowest probability among its characters' tags

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Segmenter(ChainModel):
    reader = SegmentedReader
    task, spec_type = "segmenter", SegmenterSpec

    def with_dictionary(self, words: Location | Iterable[str], *, encoding: str | None = None) -> Self:
        """The same model, which also keeps these words whole: a file with one on each line, or a list."""
        listed = read_dictionary(Path(words), encoding) if isinstance(words, str | os.PathLike) else words
        twin = copy.copy(self)
        twin._use_dictionary([*self._words, *checked(listed, _as_word)])
        return twin

    @overload
    def predict(self, inputs: str, *, batch: int | None = None) -> Segmentation: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Iterable[str], *, batch: int | None = None) -> list[Segmentation]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None) -> Segmentation | list[Segmentation]:
        """Each text's words. Joined, they are its characters other than white space, as they were given."""
        if isinstance(inputs, str):
            return self._segment([inputs])[0]
        return self._in_parts(inputs, batch, as_text, self._segment)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """A word is right if both of its ends are."""
        sums = self.tallies(
            read_segmented(as_source(data), Reading.recalled(self.file.header, **reading)).items
        )
        return self.rates(sums) | {"words": sums["wanted:"]}

    def _prepare(self) -> None:
        super()._prepare()
        self._use_dictionary(self.spec.phrases)

    def _details(self) -> dict[str, Any]:
        return {"dictionary": len(self._words)}

    def _use_dictionary(self, words: Sequence[str]) -> None:
        self._words, self._boundaries = words, Boundaries(words)

    def _as_answered(self, number: int, item: object, answer: object) -> tuple[list[str], list[int]]:
        runs = as_text(number, item).split()
        if isinstance(answer, list | tuple) and all(isinstance(word, str) for word in answer):
            tokens, sizes = characters(runs), [len(clusters(word)) for word in answer]
            if "".join(answer) == "".join(runs) and all(sizes) and sum(sizes) == len(tokens):
                return tokens, [tag for size in sizes for tag in _tags_of(size)]
        raise DataError(
            f"input {number:,}: {answer!r:.80} is no way to cut its text; give a list of words that spell it"
        )

    def _constrain(self, tokens: Sequence[str], scores: Floats) -> None:
        self._boundaries.constrain(tokens, scores)

    def _segment(self, texts: list[str]) -> list[Segmentation]:
        tokens = list(map(self.spec.tokenize, texts))
        return list(map(_cut, texts, tokens, self._decode(tokens)))


class Boundaries:
    """What white space and a dictionary settle, whatever the network says."""

    def __init__(self, words: Sequence[str]) -> None:
        self._dictionary = Phrases(clusters(word.strip()) for word in words)

    def constrain(self, tokens: Sequence[str], scores: Floats) -> None:
        """Sets the scores [tokens, tags] of forbidden tags to -infinity."""
        spaced = []
        if " " in "".join(tokens):  # seldom, and far quicker to ask than the loop
            spaced = [index for index, token in enumerate(tokens) if token[0] == " "]
            scores[spaced, _M] = scores[spaced, _E] = -np.inf
        if not self._dictionary:
            return
        for first, last in pairwise([0, *spaced, len(tokens)]):
            run = [token.lstrip(" ") for token in tokens[first:last]]
            for start, end in self._dictionary.find(run, partial(_may_cut, run)):
                word = scores[first + start : first + end]
                word[:] = -np.inf
                word[range(len(word)), _tags_of(len(word))] = 0


def _tags_of(size: int) -> list[int]:
    return [_B, *[_M] * (size - 2), _E] if size > 1 else [_S]


def _cut(text: str, tokens: list[str], path: TagPath) -> Segmentation:
    bounds, confidences, start, lowest = [], [], 0, 1.0
    for end, tag, confidence in zip(count(1), *path):
        if confidence < lowest:  # a call of `min` would take most of this loop's time
            lowest = confidence
        if tag in "ES":
            bounds.append((start, end))
            confidences.append(lowest)
            start, lowest = end, 1.0
    if len(tokens) == len(text):  # so each token is one code point
        return Segmentation([text[start:end] for start, end in bounds], bounds, confidences)
    words = ["".join(tokens[start:end]).lstrip(" ") for start, end in bounds]
    return Segmentation(words, spans_in(text, words), confidences)


def _may_cut(run: Sequence[str], index: int) -> bool:
    """Not between digits or letters that have a case: "art" is no word of "start"."""
    sides = run[index - 1 : index + 1]
    return len(sides) < 2 or any(unicodedata.category(side[0]) not in ("Lu", "Ll", "Nd") for side in sides)


def _as_word(number: int, item: object) -> str:
    word = as_text(number, item)
    if len(word.split()) > 1:
        raise DataError(f"word {number:,} of the dictionary, {word!r:.80}, holds a space; give single words")
    return word
