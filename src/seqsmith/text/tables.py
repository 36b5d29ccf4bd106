"""Reads chosen columns of a TSV, CSV or JSONL file, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import find_files, read_whole
from seqsmith.text.headers import Column, applicable, find_places, has_usual_name, split_header, stands_out
from seqsmith.text.json_rows import Listed, Nested, is_json, json_rows
from seqsmith.text.quoting import QUOTED_CELL
from seqsmith.text.separated import (
    Row,
    declared_separator,
    refuse_wider,
    separated_rows,
    share_with,
    width_of,
)
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.streams import suffix
from seqsmith.text.tidying import INVISIBLE, is_tidy, without_fence

Read = TypeVar("Read")

File = tuple[Path, str]  # with its text

_INVISIBLE_LINE = re.compile(rf"^[^\S\n]*+[{INVISIBLE}](?:[^\S\n]|[{INVISIBLE}])*+$", re.MULTILINE)
_MANY_RETURNS = 3  # in one line


class Table(NamedTuple):
    rows: list[Row]  # with the cells of the columns that were asked for, in that order
    form: str
    has_header: bool
    doubt: str  # a warning, if the first row may be a header after all
    is_chosen: bool  # a flag named one of the columns

    def groups(self) -> list[list[Row]]:
        """The runs of rows between empty lines."""
        runs = groupby(enumerate(self.rows), key=lambda numbered: numbered[1].line - numbered[0])
        return [[row for _, row in run] for _, run in runs]


def place_of(path: Path | None, line: int) -> str:
    return f"{path}, line {line:,}" if path else f"example {line:,}"


def name_forms(forms: Sequence[tuple[Path, str]]) -> str:
    more = f" and {counted(len(forms) - 3, 'more file')}" if len(forms) > 3 else ""
    return "; ".join(f"{form}: {path}" for path, form in forms[:3]) + more


def read_text(path: Path, encoding: str | None) -> str:
    text = read_whole(path, encoding)
    if is_tidy():
        text = _with_rows_ended(path, text) if "\r" in text else text
        text = without_fence(
            _INVISIBLE_LINE.sub("", text) if any(map(text.__contains__, INVISIBLE)) else text
        )
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with examples in it")
    if text.startswith("{\\rtf1") or (suffix(path) == ".xls" and text.lstrip().startswith("<")):
        kind = "rich text" if text.startswith("{") else "HTML or XML"
        raise DataError(f"{path} is {kind}. Save it as plain text, CSV or .xlsx")
    return text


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


def is_table(path: Path, text: str) -> bool:
    """Rather than one of several aligned files, whose lines may hold commas too."""
    is_named = suffix(path) in (".tsv", ".csv", ".xlsx") or bool(declared_separator(text))
    return is_named or is_json(path, text) or share_with(text, "\t") > 0.9


def parse_table(
    path: Path,
    text: str,
    columns: Sequence[Column],
    *,
    warns_of_doubt: bool = True,
    extra: re.Pattern[str] | None = None,
) -> Table:
    """If another column has a name that matches `extra`, its cell ends each row."""
    rows, form = (json_rows(path, text), "JSONL") if is_json(path, text) else separated_rows(path, text)
    header, rows = split_header(path, [row for row in rows if width_of(row.cells)], columns)
    if not rows:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")
    doubt = ""
    if not header and (has_usual_name(rows[0], columns) or (warns_of_doubt and stands_out(rows))):
        doubt = (
            f"{path}, line {rows[0].line:,} is read as data. If it is a header, name its columns "
            f"with {' and '.join(f'--{column.role}-column' for column in columns)}"
        )
        if warns_of_doubt:
            warn(doubt)

    widths = Counter(width_of(row.cells) for row in rows)
    if header:
        width = width_of(header)
    elif len({len(row.cells) for row in rows}) == 1:  # the last column may be empty in most rows
        width = max(*widths, len(columns))
    else:
        width = max(widths.most_common(1)[0][0], len(columns))
    refuse_wider(path, rows, width)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))

    columns = applicable(columns, header or [], width)
    places = find_places(path, columns, header, rows, width)
    if header:
        *others, last = (repr(header[place]) for place in places)
        form += f", columns {', '.join(others)} and {last}"
        others_found = (place for place, name in enumerate(header) if extra and extra.fullmatch(name))
        places += [place for place in others_found if place not in places][:1]
    picked = [Row(row.line, [row.cells[place] for place in places]) for row in rows]
    for line, cells in picked if form.startswith("JSON") else ():
        for cell, column in zip(cells, columns, strict=False):
            is_several = isinstance(cell, Listed) and not (cell.is_one_text or column.takes_lists)
            if is_several or isinstance(cell, Nested):
                raise DataError(
                    f"{path}, line {line:,}: {getattr(cell, 'items', cell)!s:.80} is neither a text nor a "
                    "list of tokens. Give each alternative a record of its own"
                )
    return Table(picked, form, bool(header), doubt, any(column.chosen for column in columns))


def refuse_surrogates(place: str, *texts: str) -> None:
    """JSON and Python's strings can hold them, but no model file can."""
    if surrogate := re.search("[\ud800-\udfff]", "".join(texts)):
        raise DataError(
            f"{place} holds the lone surrogate {surrogate[0]!r}, which is not a character. Remove it"
        )
