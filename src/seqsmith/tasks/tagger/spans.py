"""Turns spans of characters into tagged sentences, and counts those that tags cannot express."""

import hashlib
import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

from seqsmith import _core
from seqsmith.data.formats.spans import Span
from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Tally
from seqsmith.data.tags import Chunk, Sentence, Speller
from seqsmith.machine import in_chunks
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.tagger.data import Annotated
from seqsmith.tasks.tagger.tokenizer import Rules

# A text's tokens, where each starts, and the lengths of their sentences.
Splitter = Callable[[str], tuple[list[str], list[int], list[int]]]

FEWEST_DOCUMENTS = 20  # of which one can be held out
_PASSAGES, _LONGEST_PASSAGE = 100, 2500  # characters


def splitter(rules: Rules | None, features: Features) -> Splitter:
    """As `predict` cuts raw text."""
    return _core.WordTokenizer(rules, features.native) if features.unit == "word" else _core.placed_characters


class Aligner:
    def __init__(self, split: Splitter, speller: Speller) -> None:
        self._split, self._speller = split, speller
        self.spans = 0
        self.overlapping, self.widened = Tally(), Tally()

    def sentences(self, example: Annotated) -> Iterator[Sentence]:
        """Of spans that overlap, the longest stays. One that ends inside a token takes all of it."""
        tokens, starts, lengths = self._split(example.text.replace("\ufeff", " "))
        ends = [start + len(token.lstrip(" ")) for token, start in zip(tokens, starts, strict=True)]
        entities, owners = list[Chunk](), dict[int, Span]()  # by token
        for span in sorted(example.spans, key=lambda own: (own.start - own.end, own)):
            start, end, label, _ = span
            self.spans += 1
            first, last = bisect_right(ends, start), bisect_left(starts, end)
            rivals = [owners[place] for place in range(first, last) if place in owners]
            if first >= last or rivals:
                is_nested = any(own.start < end and start < own.end for own in rivals)
                (self.overlapping if is_nested else self.widened).add(example.place)
                continue
            if (starts[first], ends[last - 1]) != (start, end):
                self.widened.add(example.place)
            owners |= dict.fromkeys(range(first, last), span)
            entities.append(Chunk(label, first, last))
        tags = self._speller.tags(sorted(entities, key=lambda own: own.start), len(tokens))
        inner = {place for _, first, last in entities for place in range(first + 1, last)}
        for first, last in pairwise([0, *(own for own in accumulate(lengths) if own and own not in inner)]):
            own = [tokens[first].lstrip(" "), *tokens[first + 1 : last]]
            yield Sentence(
                own if example.text.isascii() else list(map(normalise, own)), tags[first:last], example.place
            )


class Documents:
    """The sentences of a text share its names, so they are one row: held out together, and counted once.

    Of a few texts, each passage is a row.
    """

    def __init__(self, examples: Sequence[Annotated]) -> None:
        self._most = math.inf
        if len(examples) < FEWEST_DOCUMENTS:
            self._most = min(sum(len(own.text) for own in examples) / _PASSAGES, _LONGEST_PASSAGE)
        self.rows: dict[str, str] = {}  # by place, a digest of each that has several sentences

    def add(self, sentences: Iterable[Sentence]) -> Iterator[Sentence]:
        passages = in_chunks(sentences, lambda own: len(" ".join(own.tokens)), self._most, sys.maxsize)
        for number, passage in enumerate(passages, start=1):
            place = passage[0].place + f", passage {number:,}" * (number > 1)
            if passage[1:]:
                content = "".join(token.strip() for own in passage for token in own.tokens).casefold()
                self.rows[place] = hashlib.sha256(content.encode(errors="replace")).hexdigest()[:16]
            yield from (own._replace(place=place) for own in passage)

    def row_of(self, sentence: Sentence) -> str:
        return self.rows.get(sentence.place) or "".join(sentence.tokens)
