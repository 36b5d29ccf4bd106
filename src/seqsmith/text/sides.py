"""One side of a sequence-to-sequence model: how its text becomes symbols, and symbols text."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import ModelError
from seqsmith.text.learning import learn_vocabulary, letters
from seqsmith.text.normalisation import in_form
from seqsmith.text.rules import MIN_COUNT
from seqsmith.text.subwords import Subwords, train_subwords
from seqsmith.text.units import SPLITTERS, UNKNOWN, UNKNOWN_SYMBOL, Ids, Unit
from seqsmith.text.vocabulary import Vocabulary

_LINES_SAMPLED = 20_000
_SUBWORD_SAMPLE_CHARACTERS = 8_000_000
_LARGEST_INVENTORY = 300  # of phones, tags or commands
_MOST_SYLLABLES = 2000
# With less text, subwords would be too rare to learn.
_FEWEST_CHARACTERS_FOR_SUBWORDS = 150_000


@dataclass(frozen=True)
class Side:
    """Texts are single normalised lines. Each is encoded with the newline, which is its end symbol."""

    vocabulary: Vocabulary
    decompose: bool = False

    @property
    def unit(self) -> Unit:
        return self.vocabulary.unit

    @property
    def end(self) -> int:
        assert self.vocabulary.newline is not None
        return self.vocabulary.newline

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        """The ids of all texts end to end, and each text's length."""
        return self.vocabulary.encode_many([_prepared(text, self.unit, self.decompose) for text in texts])

    def unseen(self, texts: Sequence[str]) -> list[str]:
        prepared = "".join(_prepared(text, self.unit, self.decompose) for text in texts)
        return [symbol.strip() or symbol for symbol in self.vocabulary.unseen(prepared)]

    def pieces(self, text: str) -> list[str]:
        """What each symbol but the end stands for, also where it is unknown."""
        prepared = _prepared(text, self.unit, self.decompose)[:-1]
        if self.unit == "subword":
            return self.spell(self.vocabulary.encode(prepared).tolist())
        return SPLITTERS.get(self.unit, list)(prepared)

    def spell(self, ids: Sequence[int]) -> list[str]:
        """The text of each symbol. The last byte of a character has all of it."""
        if self.unit == "subword":
            decode = self.vocabulary.decoder()
            return [decode(np.array([symbol], np.int32), False) for symbol in ids]
        unknown = UNKNOWN_SYMBOL if self.unit == "char" else f" {UNKNOWN_SYMBOL}"
        return [unknown if symbol == UNKNOWN else self.vocabulary.symbols[symbol] for symbol in ids]

    def decode(self, ids: Sequence[int]) -> str:
        return joined([self.vocabulary.decode(ids)] if self.unit == "subword" else self.spell(ids))

    def tokens(self, text: str) -> Sequence[str]:
        """What an error rate counts: characters, or whatever stands between spaces."""
        return text if self.unit == "char" else text.split()

    def to_json(self) -> dict[str, Any]:
        return self.vocabulary.to_json() | {"decompose": self.decompose}

    @classmethod
    def from_json(cls, obj: Any) -> Self:
        side = cls(Vocabulary.from_json(obj), obj["decompose"])
        if side.vocabulary.newline is None or side.unit == "byte" or not isinstance(side.decompose, bool):
            raise ModelError("one of its vocabularies lacks an end symbol, or is of the wrong kind")
        return side


def joined(pieces: Sequence[str]) -> str:
    return in_form("NFC", "".join(pieces).strip().replace("\r", " "))


def _prepared(text: str, unit: Unit, decompose: bool) -> str:
    if decompose:
        text = in_form("NFD", text)
    if unit == "symbols":
        text = " ".join(text.split())
    # With a space before it, a first word is the same symbol as anywhere else.
    return f" {text}\n" if text and unit != "char" else f"{text}\n"


def _spread(texts: Sequence[str], most: int) -> Sequence[str]:
    return texts[:: -(-len(texts) // max(most, 1))]


def detect_unit(texts: Sequence[str], spelt: bool = False) -> Unit:
    """`spelt` keeps words in letters however often they recur, as those read off an image must be."""
    texts = list(dict.fromkeys(texts))  # repeats would make any vocabulary look closed
    lines = [text.split() for text in _spread(texts, _LINES_SAMPLED)]
    counts = Counter(token for tokens in lines for token in tokens)
    total = counts.total()
    if total < 1.5 * len(lines):
        return "char"

    def mean(measure: Callable[[str], float]) -> float:
        return sum(measure(token) * count for token, count in counts.items()) / total

    size = mean(letters)
    if size <= 1.2:
        return "symbols"
    # Names have few parts, and years and amounts never all turn up in training.
    if total >= 2.5 * len(lines) and mean(lambda token: bool(re.search(r"\d{3}", token))) < 0.05:
        # Good and Turing's estimate of how often a new text would bring a new token.
        novelty = mean(lambda token: counts[token] == 1)
        few = len(counts) < _LARGEST_INVENTORY
        phones = few and size <= 2 and novelty < 0.25
        closed = novelty < 0.01 and (len(counts) < _MOST_SYLLABLES if size <= 3.3 else few)
        if phones or (closed and (size <= 2 or not spelt)):
            return "symbols"
    sentences = total >= 5 * len(lines) and sum(map(len, texts)) >= _FEWEST_CHARACTERS_FOR_SUBWORDS
    return "subword" if sentences and not spelt else "char"


def decomposing_helps(texts: Sequence[str]) -> bool:
    """It does where many characters share a few parts, as in Korean and Vietnamese."""
    alphabet = "".join(set("".join(_spread(texts, _LINES_SAMPLED))))
    return len(set(in_form("NFD", alphabet))) < 0.7 * len(alphabet)


def learn_side(
    texts: Sequence[str],
    unit: Unit,
    decompose: bool,
    size: int | None,
    base: Side | None,
    min_count: int = MIN_COUNT,
    rows: Sequence[str] = (),
) -> Side:
    """The symbols of `base` keep their ids. `size` limits words and subwords. `rows` are the whole pairs."""
    prepared = [_prepared(text, unit, decompose) for text in texts]
    if unit != "subword":
        known = base.vocabulary if base else None
        return Side(
            learn_vocabulary(
                unit, ["".join(prepared)], size if unit == "word" else None, known, True, min_count, rows
            ),
            decompose,
        )
    if base:  # bytes spell whatever is new
        return base
    characters = sum(map(len, prepared))
    sample = "".join(_spread(prepared, len(prepared) * _SUBWORD_SAMPLE_CHARACTERS // characters))
    return Side(Vocabulary(Subwords(train_subwords(sample, characters, size, min_count))), decompose)
