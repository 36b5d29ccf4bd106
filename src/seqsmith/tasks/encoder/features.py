"""What a network is told of each token: a few features, each a row of its embedding."""

import re
import struct
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.normalisation import in_form
from seqsmith.data.sources import MIN_COUNT
from seqsmith.data.tokenizers import Sightings, is_character
from seqsmith.data.tokens import folded

Unit = Literal["word", "char"]
Value = TypeVar("Value")
# A side, a row's name, and the number of a text in it. The two sides of a pair count apart.
TextRows = Sequence[tuple[int, str, int]]

_PREFIXES, _SUFFIXES = (1, 2, 3), (1, 2, 3, 4)
# A feature is named "slot:value". The first rows of the embedding stand for each slot's unknown values.
SLOTS: dict[Unit, tuple[str, ...]] = {
    "word": ("w", "k", *(f"p{size}" for size in _PREFIXES), *(f"s{size}" for size in _SUFFIXES)),
    "char": ("w", "k", "b"),
}
_KINDS = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "o", "Lm": "o", "Nd": "d", "Mn": "", "Mc": "", "So": "*"}
_RUNS = re.compile(r"(.)\1{2,}", re.DOTALL)
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 16384, 40


class Memo(dict[str, Value]):
    """A function of tokens that remembers its results, in bounded memory."""

    def __init__(self, function: Callable[[str], Value]) -> None:
        self._function = function

    def __missing__(self, token: str) -> Value:
        value = self._function(token)
        if len(token) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[token] = value
        return value

    def of_each(self, texts: Iterable[Iterable[str]]) -> Iterator[Value]:
        """For all tokens of all texts, with no loop in Python."""
        return map(self.__getitem__, chain.from_iterable(texts))


def form_of(token: str) -> str:
    return folded(token.lstrip(" "))


def _word_features(word: str) -> list[str]:
    word = in_form("NFC", word)
    form = word.lower()
    shape = "".join(
        [_KINDS.get(unicodedata.category(letter), letter) for letter in word[:_LONGEST_REMEMBERED]]
    )
    # An affix that is the whole word would only repeat it.
    return [
        f"w:{form}",
        "k:" + _RUNS.sub(r"\1\1", shape),
        *(f"p{size}:{form[:size] if len(form) > size else ''}" for size in _PREFIXES),
        *(f"s{size}:{form[-size:] if len(form) > size else ''}" for size in _SUFFIXES),
    ]


def _character_features(token: str, spacing: bool) -> list[str]:
    letter = in_form("NFC", token.lstrip(" "))[0]
    script = unicodedata.name(letter, "").partition(" ")[0] if letter.isalpha() else ""
    space = " " if spacing and token[0] == " " else ""
    return [
        f"w:{form_of(token)}",
        f"k:{space}{unicodedata.category(letter)}{script}{'#' * letter.isnumeric()}",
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
        self._rows = {name: row for row, name in enumerate(names, start=self.slots)}
        self._vector_rows = {word: row for row, word in enumerate(vector_words, start=1)}
        self._packed_rows, self._forms = Memo(self._look_up), Memo(form_of)

    def __len__(self) -> int:
        return self.slots + len(self.names)

    def extended(
        self, texts: Sequence[Sequence[str]], most: int, min_count: int = MIN_COUNT, rows: TextRows = ()
    ) -> "Features":
        """With the texts' commonest features added, up to `most` in all.

        A feature is kept if `min_count` different rows hold it. By default each text is a row.
        """
        counts: Counter[str] = Counter()
        tokens = Counter(chain.from_iterable(texts))
        own = {token: self._own(token) for token in tokens}
        for token, count in tokens.items():
            for name in own[token]:
                counts[name] += count
        if self.unit == "char":
            for text in texts:
                counts.update(self._pairs(text))
        # What was seen once says no more than the token's own row.
        new = [
            name for name, count in counts.items() if name not in self._rows and (count > 1 or name[0] == "w")
        ]
        sides: defaultdict[int, Sightings] = defaultdict(lambda: Sightings(min_count))
        for side, row, number in rows or ((0, "".join(text), at) for at, text in enumerate(texts)):
            pairs = self._pairs(texts[number]) if self.unit == "char" else ()
            sides[side].add(row, chain(pairs, *map(own.__getitem__, texts[number])))
        common = {name for side in sides.values() for name in side.common}
        new = [name for name in new if name in common or is_character(name.partition(":")[2])]
        new.sort(key=lambda name: (-counts[name], name))
        names = [*self.names, *new[: max(most - len(self.names), 0)]]
        return Features(self.unit, names, spacing=self.spacing, vector_words=self.vector_words)

    def encode(self, texts: Sequence[Sequence[str]]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Ids [tokens, slots] with the texts end to end, and their lengths. Vectors add a last column."""
        packed = bytearray().join(self._packed_rows.of_each(texts))
        lengths = list(map(len, texts))
        ids = np.ndarray((sum(lengths), self.columns), np.int32, packed)
        if self.unit == "char":
            pairs, slot = chain.from_iterable(map(self._pairs, texts)), self.slots - 1
            ids[:, slot] = list(map(self._rows.get, pairs, repeat(slot)))
        return ids, np.array(lengths, np.int64)

    def _pairs(self, text: Sequence[str]) -> Iterator[str]:
        """The feature of each character with the next one."""
        forms = list(map(self._forms.__getitem__, text))
        return map("".join, zip(repeat("b:"), forms, [*forms[1:], ""]))

    def _own(self, token: str) -> list[str]:
        """The features that do not depend on a neighbour."""
        return _word_features(token) if self.unit == "word" else _character_features(token, self.spacing)

    def _look_up(self, token: str) -> bytes:
        """Its ids, packed, with room for a pair's."""
        names = self._own(token)
        rows = [self._rows.get(name, slot) for slot, name in enumerate(names)]
        rows += [0] * (self.slots - len(rows))
        if self.vector_words:
            exact = self._vector_rows.get(in_form("NFC", token.lstrip(" ")))
            rows.append(exact or self._vector_rows.get(names[0][2:], 0))
        return struct.pack(f"{len(rows)}i", *rows)

    def to_json(self) -> dict[str, Any]:
        vectors = {"vector_words": list(self.vector_words)} if self.vector_words else {}
        return {"unit": self.unit, "spacing": self.spacing, "names": list(self.names), **vectors}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises KeyError or TypeError if it is malformed."""
        names, words = strings(stored["names"]), strings(stored.get("vector_words", []))
        if not isinstance(stored["spacing"], bool):
            raise TypeError("'spacing' is neither true nor false")
        return cls(stored["unit"], names, spacing=stored["spacing"], vector_words=words)


def strings(stored: object) -> tuple[str, ...]:
    if not isinstance(stored, list) or not all(isinstance(item, str) for item in stored):
        raise TypeError("a list of texts was expected")
    return tuple(stored)
