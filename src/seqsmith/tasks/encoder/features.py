"""Which features an encoder knows, and how they are learnt. native/text/features.h works out a token's."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import batched, merge_groups
from seqsmith.data.sources import MIN_COUNT
from seqsmith.data.tokenizers import Sightings, is_character
from seqsmith.data.tokens import folded
from seqsmith.tasks.model import given_in

Unit = Literal["word", "char"]
Value = TypeVar("Value")
# Texts, each after the name of the row that holds it.
TextRows = Iterable[tuple[str, Sequence[str]]]
# A feature, its count, and the keys of the rows that hold it, or none if those are enough.
_Count = tuple[str, int, tuple[int, ...]]

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 16384, 40
_COUNTED_AT_ONCE = 1 << 17  # different tokens; the counts then go to a scratch file


class Memo(dict[str, Value]):
    """A function of tokens that remembers its results, in bounded memory."""

    def __init__(self, function: Callable[[str], Value], most: int | None = None) -> None:
        self._function, self._most = function, most or _MOST_REMEMBERED

    def __missing__(self, token: str) -> Value:
        value = self._function(token)
        if len(token) <= _LONGEST_REMEMBERED:
            if len(self) >= self._most:
                self.clear()
            self[token] = value
        return value

    def of_each(self, texts: Iterable[Iterable[str]]) -> Iterator[Value]:
        """For all tokens of all texts, with no loop in Python."""
        return map(self.__getitem__, chain.from_iterable(texts))


def _pairs(text: Sequence[str]) -> Iterator[str]:
    """The name of the feature of each character with the next one."""
    forms = [folded(token.lstrip(" ")) for token in text]
    return map("".join, zip(repeat("b:"), forms, [*forms[1:], ""]))


def _count_some(
    parts: Iterator[list[tuple[str, Sequence[str]]]], min_count: int, names_of: Callable[[str], list[str]]
) -> list[_Count]:
    """Takes parts until it has met enough tokens. Each token's features are worked out once."""
    tokens: Counter[str] = Counter()
    seen_tokens, seen_names = Sightings(min_count), Sightings(min_count)
    for part in parts:
        tokens.update(chain.from_iterable(text for _, text in part))
        for row, text in part:
            if not seen_tokens.common.issuperset(text):
                seen_tokens.add(row, text)
        if len(tokens) >= _COUNTED_AT_ONCE:
            break
    counts: defaultdict[str, int] = defaultdict(int)
    for token, count in tokens.items():
        for name in (names := names_of(token)):
            counts[name] += count
        if token in seen_tokens.common:
            seen_names.common.update(names)
        for key in seen_tokens.rare.get(token, ()):
            seen_names.add_key(key, names)
    return [
        (name, count, () if name in seen_names.common else seen_names.rare[name])
        for name, count in counts.items()
    ]


@dataclass(frozen=True)
class Features:
    """The known features, each named "slot:value". An embedding's first rows are for unknown values."""

    unit: Unit
    names: Sequence[str] = ()
    spacing: bool = False  # whether the leading space of a token of the unit `char` counts
    vector_words: Sequence[str] = ()
    prefixes: int = 3  # of a word: one of each length up to this
    suffixes: int = 4

    @cached_property
    def slot_names(self) -> list[str]:
        prefixes = (f"p{length + 1}" for length in range(self.prefixes))
        suffixes = (f"s{length + 1}" for length in range(self.suffixes))
        return ["w", "k", "b"] if self.unit == "char" else ["w", "k", *prefixes, *suffixes]

    @property
    def slots(self) -> int:
        return len(self.slot_names)

    @property
    def columns(self) -> int:
        """Of an encoding."""
        return self.slots + bool(self.vector_words)

    @cached_property
    def native(self) -> _core.Features:
        return _core.Features(self.to_json())

    def __len__(self) -> int:
        return self.slots + len(self.names)

    def extended(
        self,
        texts: Iterable[Sequence[str]],
        most: int,
        min_count: int = MIN_COUNT,
        sides: Sequence[TextRows] = (),
    ) -> "Features":
        """With the texts' commonest features added, up to `most` in all.

        A feature is kept if `min_count` different rows hold it, on one of the `sides` of a pair. By default
        each text is a row.
        """
        counted = partial(self._count, min_count=min_count, own=Memo(self.native.names_of))
        known = set(self.names)
        common = {name for side in sides for name, _, is_common in counted(side) if is_common}
        new = (
            (-count, name)
            for name, count, is_common in counted(("".join(text), text) for text in texts)
            # What was seen once says no more than the token's own row.
            if name not in known and (count > 1 or name[0] == "w")
            if (name in common if sides else is_common) or is_character(name.partition(":")[2])
        )
        names = [*self.names, *(name for _, name in heapq.nsmallest(most - len(self.names), new))]
        return replace(self, names=names)

    def _count(self, rows: TextRows, min_count: int, own: Memo[list[str]]) -> Iterator[tuple[str, int, bool]]:
        """Each feature, its exact count, and whether `min_count` rows hold it, in bounded memory."""
        if self.unit == "char":
            rows = ((row, [*text, *_pairs(text)]) for row, text in rows)

        def names_of(token: str) -> list[str]:
            return [token] if self.unit == "char" and token.startswith("b:") else own[token]

        parts = batched(rows)
        runs = iter(lambda: _count_some(parts, min_count, names_of), [])
        for group in merge_groups(runs):
            names, counts, keys = zip(*group, strict=True)
            yield names[0], sum(counts), () in keys or len(set(chain(*keys))) >= min_count

    def encode(self, texts: Sequence[Sequence[str]]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Ids [tokens, slots] with the texts end to end, and their lengths. Vectors add a last column."""
        return self.native.encode(texts)

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"unit": self.unit, "spacing": self.spacing, "names": list(self.names)}
        if (self.prefixes, self.suffixes) != (Features.prefixes, Features.suffixes):
            stored |= {"prefixes": self.prefixes, "suffixes": self.suffixes}
        return stored | ({"vector_words": list(self.vector_words)} if self.vector_words else {})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        known = given_in(stored).items()
        return cls(**{name: value for name, value in known if name in cls.__dataclass_fields__})
