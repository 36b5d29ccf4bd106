"""Which features an encoder knows, and how they are learnt. native/text/features.h works out a token's."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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

Unit = Literal["word", "char"]
Value = TypeVar("Value")
# Texts, each after the name of the row that holds it.
TextRows = Iterable[tuple[str, Sequence[str]]]
# A feature, its count, and the keys of the rows that hold it, or none if those are enough.
_Count = tuple[str, int, tuple[int, ...]]

# A feature is named "slot:value". The first rows of the embedding stand for each slot's unknown values.
SLOTS: dict[Unit, tuple[str, ...]] = {
    "word": ("w", "k", "p1", "p2", "p3", "s1", "s2", "s3", "s4"),
    "char": ("w", "k", "b"),
}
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


class Features:
    """The known features. A token of the unit `char` may carry a leading space, which counts if `spacing`."""

    def __init__(
        self,
        unit: Unit,
        names: Sequence[str] = (),
        *,
        spacing: bool = False,
        vector_words: Sequence[str] = (),
    ) -> None:
        self.unit, self.names, self.spacing, self.vector_words = unit, names, spacing, vector_words
        self.slots = len(SLOTS[unit])
        self.columns = self.slots + bool(vector_words)  # of an encoding

    @cached_property
    def _native(self) -> _core.Features:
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
        counted = partial(self._count, min_count=min_count, own=Memo(self._native.names_of))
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
        return Features(self.unit, names, spacing=self.spacing, vector_words=self.vector_words)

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
        return self._native.encode(texts)

    def to_json(self) -> dict[str, Any]:
        vectors = {"vector_words": list(self.vector_words)} if self.vector_words else {}
        return {"unit": self.unit, "spacing": self.spacing, "names": list(self.names), **vectors}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        names, words = tuple(stored["names"]), tuple(stored.get("vector_words") or ())
        return cls(stored["unit"], names, spacing=stored["spacing"], vector_words=words)
