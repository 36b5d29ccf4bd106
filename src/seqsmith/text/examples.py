"""What every task's examples share: their places, their tidy text, and how faulty ones go."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import normalise
from seqsmith.text.separated import Row
from seqsmith.text.sources import Texts, counted


class _Placed(Protocol):
    @property
    def place(self) -> str: ...


Example = TypeVar("Example", bound=_Placed)


def place_of(path: Path | None, line: int) -> str:
    return f"{path}, line {line:,}" if path else f"example {line:,}"


def records_of(data: Texts, fields: Sequence[str]) -> list[Row]:
    """Data in memory as a table. Only a label may be a number."""
    for number, item in enumerate(data.items, start=1):
        if not isinstance(item, list | tuple) or len(item) != len(fields):
            kind = "pairs" if len(fields) == 2 else "tuples"
            raise DataError(
                f"example {number:,} is {item!r:.80}; give ({', '.join(fields)}) {kind}, or the paths of "
                "files"
            )
        for field, value in zip(fields, item, strict=True):
            if not isinstance(value, str | int | float if field == "label" else str) or value != value:
                raise DataError(f"example {number:,} is {tuple(item)!r:.80}; give strings")
    return [Row(number, list(map(str, item))) for number, item in enumerate(data.items, start=1)]


def refuse_surrogates(place: str, *texts: str) -> None:
    """JSON and Python's strings can hold them, but no model file can."""
    if surrogate := re.search("[\ud800-\udfff]", "".join(texts)):
        raise DataError(
            f"{place} holds the lone surrogate {surrogate[0]!r}, which is not a character. Remove it"
        )


def one_line(text: str) -> str:
    """Normalised, with no white space or padding at its ends and no line break inside."""
    return re.sub("[\r\n]+", " ", normalise(text).rstrip("\0").strip())


def keep(items: Sequence[Example], wanted: Sequence[bool], fault: str, noun: str = "pair") -> list[Example]:
    dropped = [pair for pair, kept in zip(items, wanted, strict=True) if not kept]
    if len(dropped) == len(items):
        first = f"; the first is at {items[0].place}" if items else ""
        raise DataError(f"no {noun}s are left without those {fault}{first}")
    if dropped:
        warn(f"dropped {counted(len(dropped), noun)} {fault}; the first is at {dropped[0].place}")
    return [pair for pair, kept in zip(items, wanted, strict=True) if kept]
