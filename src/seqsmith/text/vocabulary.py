"""The symbols that a model knows, and the way between text and their ids."""

import base64
import codecs
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith.errors import ModelError
from seqsmith.text.subwords import Subwords
from seqsmith.text.units import UNKNOWN, Bytes, Characters, SpacedSymbols, Tokeniser, Unit, Words

__all__ = ["UNKNOWN", "Unit", "Vocabulary"]

_LISTED_UNITS: dict[str, Callable[[Sequence[str]], Tokeniser]] = {
    "char": Characters,
    "byte": Bytes,
    "word": Words,
    "symbols": SpacedSymbols,
}


class Vocabulary:
    """Immutable, and safe to share between threads. Id 0 is the unknown symbol; it decodes to U+FFFD."""

    def __init__(self, tokeniser: Tokeniser) -> None:
        self._tokeniser = tokeniser
        symbols = tokeniser.symbols
        self._newline = symbols.index("\n") if "\n" in symbols else None
        # Bytes held as Latin-1 strings, which join several times faster than bytes objects.
        self._spellings = np.array([spelling.decode("latin-1") for spelling in tokeniser.spellings], object)

    @classmethod
    def from_symbols(cls, unit: Unit, symbols: Sequence[str]) -> "Vocabulary":
        """Characters, bytes or words, numbered from 1 in the order given."""
        if len(set(symbols)) < len(symbols):
            raise ValueError("a symbol is listed twice")
        return cls(_LISTED_UNITS[unit](symbols))

    @property
    def unit(self) -> Unit:
        return self._tokeniser.unit

    @property
    def symbols(self) -> tuple[str, ...]:
        """The text of each id. The unknown symbol shows as `<unk>`, part of a character as `<0xC3>`."""
        return self._tokeniser.symbols

    @property
    def spellings(self) -> tuple[bytes, ...]:
        """The UTF-8 of each id."""
        return self._tokeniser.spellings

    @property
    def newline(self) -> int | None:
        return self._newline

    def __len__(self) -> int:
        return len(self.symbols)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.unit, self.symbols) == (other.unit, other.symbols)

    def __hash__(self) -> int:
        return hash((self.unit, self.symbols))

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} {self.unit} symbols>"

    def encode(self, text: str) -> NDArray[np.int32]:
        """The ids of normalised text. Unseen symbols become UNKNOWN."""
        return self._tokeniser.encode(text)

    def encode_many(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The ids of all texts end to end, and each text's length in symbols."""
        return self._tokeniser.encode_many(texts)

    def unseen(self, text: str) -> list[str]:
        """The distinct symbols of `text` that the vocabulary lacks, in order of appearance."""
        return self._tokeniser.unseen(text)

    def decode(self, ids: ArrayLike) -> str:
        return self._spell(ids).decode("utf-8", "replace")

    def decoder(self) -> Callable[[NDArray[np.int32], bool], str]:
        """A function of (ids, final) for one stream. It holds back a character until it is whole."""
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        return lambda ids, final: utf8.decode(self._spell(ids), final)

    def to_json(self) -> dict[str, Any]:
        if isinstance(self._tokeniser, Subwords):
            return {"unit": self.unit, "model": base64.b64encode(self._tokeniser.model).decode("ascii")}
        return {"unit": self.unit, "symbols": list(self.symbols[1:])}

    @classmethod
    def from_json(cls, obj: object) -> "Vocabulary":
        try:
            match obj:
                case {"unit": "subword", "model": str(model)}:
                    return cls(Subwords(base64.b64decode(model, validate=True)))
                case {"unit": "char" | "byte" | "word" | "symbols" as unit, "symbols": list(symbols)}:
                    if not symbols or not all(isinstance(symbol, str) for symbol in symbols):
                        raise ValueError("its symbols are not a list of strings")
                    return cls.from_symbols(unit, symbols)
            raise ValueError("it needs a known unit, and symbols or a subword model")
        except ValueError as error:
            raise ModelError(
                f"the model's vocabulary is damaged: {error}. Copy the model again, or train it again"
            ) from error

    def _spell(self, ids: ArrayLike) -> bytes:
        return "".join(self._spellings.take(np.asarray(ids, np.intp)).tolist()).encode("latin-1")
