"""Turns spans of characters into tagged sentences, and counts those that tags cannot express."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

from seqsmith import _core
from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Tally
from seqsmith.data.tags import Chunk, Sentence, Speller
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.tagger.data import Annotated
from seqsmith.tasks.tagger.tokenizer import Rules

# A text's tokens, where each starts, and the lengths of their sentences.
Splitter = Callable[[str], tuple[list[str], list[int], list[int]]]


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
        entities, taken = list[Chunk](), set[int]()
        for start, end, label, _ in sorted(example.spans, key=lambda own: (own.start - own.end, own)):
            self.spans += 1
            first, last = bisect_right(ends, start), bisect_left(starts, end)
            if first >= last or not taken.isdisjoint(range(first, last)):
                is_nested = sum(own.start < end and start < own.end for own in example.spans) > 1
                (self.overlapping if is_nested else self.widened).add(example.place)
                continue
            if (starts[first], ends[last - 1]) != (start, end):
                self.widened.add(example.place)
            taken.update(range(first, last))
            entities.append(Chunk(label, first, last))
        tags = self._speller.tags(sorted(entities, key=lambda own: own.start), len(tokens))
        inner = {place for _, first, last in entities for place in range(first + 1, last)}
        for first, last in pairwise([0, *(own for own in accumulate(lengths) if own and own not in inner)]):
            own = [tokens[first].lstrip(" "), *tokens[first + 1 : last]]
            yield Sentence(
                own if example.text.isascii() else list(map(normalise, own)), tags[first:last], example.place
            )
