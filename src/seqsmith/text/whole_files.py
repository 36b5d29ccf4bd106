"""Reads a file of examples whole, without what only came with saving it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import find_files, read_whole
from seqsmith.text.examples import place_of
from seqsmith.text.quoting import QUOTED_CELL
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.streams import suffix
from seqsmith.text.tidying import INVISIBLE, without_fence

Read = TypeVar("Read")
File = tuple[Path, str]  # with its text
_INVISIBLE_LINE = re.compile(rf"^[^\S\n]*+[{INVISIBLE}](?:[^\S\n]|[{INVISIBLE}])*+$", re.MULTILINE)
_MANY_RETURNS = 3  # in one line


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
