"""What the readers of examples share: whole files, examples' places, and how faulty ones go."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from seqsmith.data.decoding import find_files, read_whole
from seqsmith.data.formats.delimited import QUOTED_CELL, Row
from seqsmith.data.normalisation import INVISIBLE, normalise, without_fence
from seqsmith.data.sources import Source, Texts, counted
from seqsmith.data.streams import suffix
from seqsmith.errors import DataError, warn

Read = TypeVar("Read")
File = tuple[Path, str]  # with its text
_INVISIBLE_LINE = re.compile(rf"^[^\S\n]*+[{INVISIBLE}](?:[^\S\n]|[{INVISIBLE}])*+$", re.MULTILINE)
_MANY_RETURNS = 3  # in one line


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


def name_forms(forms: Sequence[tuple[Path, str]]) -> str:
    more = f" and {counted(len(forms) - 3, 'more file')}" if len(forms) > 3 else ""
    return "; ".join(f"{form}: {path}" for path, form in forms[:3]) + more


def read_text(path: Path, encoding: str | None) -> str:
    text = tidied(path, read_whole(path, encoding))
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with examples in it")
    if text.startswith("{\\rtf1") or (suffix(path) == ".xls" and text.lstrip().startswith("<")):
        kind = "rich text" if text.startswith("{") else "HTML or XML"
        raise DataError(f"{path} is {kind}. Save it as plain text, CSV or .xlsx")
    return text


def tidied(path: Path, text: str) -> str:
    if "\r" in text:
        text = _with_rows_ended(path, text)
    if any(map(text.__contains__, INVISIBLE)):
        text = _INVISIBLE_LINE.sub("", text)
    return without_fence(text)


def _with_rows_ended(path: Path, text: str) -> str:
    """Excel for the Mac ends rows at CR and breaks a cell's lines at LF, and an editor adds a last LF."""
    unquoted = re.sub(QUOTED_CELL, "", text).rstrip("\n")
    if "\n" not in unquoted and unquoted.count("\r") > 1:
        warn(f"{path}: its lines are taken to end at CR, as it has LF only inside quotes or at its end")
        return text.replace("\r", "\n")
    for number, line in enumerate(text.split("\n"), start=1):
        if line.count("\r") >= _MANY_RETURNS:
            warn(
                f"{place_of(path, number)} holds carriage returns, which end no line in a file with LF. "
                "If they should, save the file with one kind of line end"
            )
            break
    return text


def read_texts(paths: Sequence[Path], encoding: str | None) -> list[File]:
    return [(path, read_text(path, encoding)) for path in find_files(paths)]


def read_valid(read: Callable[[Source], Read], valid: Source, data: Source) -> Read:
    """Adds advice to an error, if `data` is two files and `valid` only one."""
    try:
        return read(valid)
    except DataError as error:
        if isinstance(valid, Texts) or isinstance(data, Texts) or (len(valid), len(data)) != (1, 2):
            raise
        raise DataError(
            f"{error}. For aligned files, give --valid twice, in the order of the data"
        ) from error
