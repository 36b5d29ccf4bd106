"""Cuts text into characters, bytes, words, spaced symbols or subwords, and gives their ids."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, groupby, repeat
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

Unit = Literal["char", "byte", "word", "subword", "symbols"]
Ids = NDArray[np.int32]

UNIT_NOUNS = {"char": "character", "byte": "byte", "word": "word", "subword": "subword", "symbols": "symbol"}
UNKNOWN = 0
UNKNOWN_SYMBOL = "<unk>"
UNKNOWN_SPELLING = "\ufffd".encode()

BYTE_SYMBOLS = tuple(chr(value) if value < 0x80 else f"<0x{value:02X}>" for value in range(256))

_HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"


class Tokenizer(ABC):
    """The part of a vocabulary that differs by unit. Bad symbols raise ValueError."""

    unit: ClassVar[Unit]

    def __init__(self, symbols: Iterable[str], spellings: Iterable[bytes]) -> None:
        self.symbols = (UNKNOWN_SYMBOL, *symbols)
        self.spellings = (UNKNOWN_SPELLING, *spellings)  # the UTF-8 that each id stands for

    @abstractmethod
    def encode(self, text: str) -> Ids: ...

    @abstractmethod
    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]: ...

    @abstractmethod
    def unseen(self, text: str) -> list[str]: ...


class Characters(Tokenizer):
    unit = "char"

    def __init__(self, symbols: Sequence[str]) -> None:
        if any(len(symbol) != 1 for symbol in symbols):
            raise ValueError("a symbol is not one character")
        super().__init__(symbols, map(str.encode, symbols))
        self._table = _id_table([ord(symbol) for symbol in symbols])
        self._known = frozenset(symbols)

    def encode(self, text: str) -> Ids:
        return self._table.take(code_points(text), mode="clip")

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        return self.encode("".join(texts)), lengths(texts)

    def unseen(self, text: str) -> list[str]:
        missing = set(text) - self._known
        return [symbol for symbol in dict.fromkeys(text) if symbol in missing] if missing else []


class Bytes(Tokenizer):
    unit = "byte"

    def __init__(self, symbols: Sequence[str]) -> None:
        if not set(symbols) <= set(BYTE_SYMBOLS):
            raise ValueError("a symbol is not a byte")
        values = [BYTE_SYMBOLS.index(symbol) for symbol in symbols]
        super().__init__(symbols, (bytes([value]) for value in values))
        self._table = _id_table(values)
        self._known = bytes(values)

    def encode(self, text: str) -> Ids:
        return self._look_up(utf8(text))

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        encoded = [utf8(text) for text in texts]
        return self._look_up(b"".join(encoded)), lengths(encoded)

    def unseen(self, text: str) -> list[str]:
        return [BYTE_SYMBOLS[value] for value in dict.fromkeys(utf8(text).translate(None, self._known))]

    def _look_up(self, data: bytes) -> Ids:
        return self._table.take(np.frombuffer(data, np.uint8), mode="clip")


class Words(Tokenizer):
    unit: ClassVar[Unit] = "word"

    def __init__(self, symbols: Sequence[str]) -> None:
        if any(not symbol or ("\n" in symbol and symbol != "\n") for symbol in symbols):
            raise ValueError("a symbol is empty or spans lines")
        super().__init__(symbols, map(str.encode, symbols))
        self._ids = {symbol: index for index, symbol in enumerate(symbols, start=1)}
        self._split = SPLITTERS[self.unit]

    def encode(self, text: str) -> Ids:
        return self._look_up(self._split(text))

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        pieces = [self._split(text) for text in texts]
        return self._look_up(chain.from_iterable(pieces)), lengths(pieces)

    def unseen(self, text: str) -> list[str]:
        return [piece for piece in dict.fromkeys(self._split(text)) if piece not in self._ids]

    def _look_up(self, pieces: Iterable[str]) -> Ids:
        return np.fromiter(map(self._ids.get, pieces, repeat(UNKNOWN)), np.int32)


class SpacedSymbols(Words):
    """Whatever stands between spaces, such as phones. Each carries its leading space, as a word does."""

    unit = "symbols"


def code_points(text: str) -> NDArray[np.uint8] | NDArray[np.uint32]:
    if text.isascii():
        return np.frombuffer(text.encode("ascii"), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.dtype("<u4"))


def utf8(text: str) -> bytes:
    """UTF-8, where a surrogate escape stands for its raw byte and any other surrogate for U+FFFD."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return utf8(re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text))


def lengths(sequences: Sequence[Sequence[object]]) -> NDArray[np.int64]:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def split_words(text: str) -> list[str]:
    """Pieces that add up to `text`: a word or a mark, each with its leading space, or white space."""
    return _word_pattern().findall(text)


SPLITTERS: dict[Unit, Callable[[str], list[str]]] = {
    "word": split_words,
    "symbols": re.compile(r" ?\S+|\s").findall,
}


@cache
def _word_pattern() -> re.Pattern[str]:
    letter = rf"[^\W_{_HAN}]"
    # The look-ahead spares the end of every Latin word a search through hundreds of ranges.
    mark = rf"(?:(?=[^\0-\u02ff])[{_combining_ranges()}\u200c\u200d\U000e0100-\U000e01ef])"
    return re.compile(rf" ?(?:{letter}++(?:{mark}{letter}*+|['’]{letter}++)*+|\S{mark}*+)|\s")


def _combining_ranges() -> str:
    # `re` has no class for combining marks, and its \w leaves them out.
    ranges = []
    characters = map(chr, range(0x300, 0x1F000))
    for is_mark, group in groupby(characters, lambda character: unicodedata.category(character)[0] == "M"):
        if is_mark:
            run = list(group)
            ranges.append(f"{run[0]}-{run[-1]}")
    return "".join(ranges)


def _id_table(values: list[int]) -> Ids:
    # One spare entry, so that a clipped look-up of any larger value finds UNKNOWN.
    table = np.full(max(values, default=0) + 2, UNKNOWN, np.int32)
    table[values] = np.arange(1, len(values) + 1)
    return table
