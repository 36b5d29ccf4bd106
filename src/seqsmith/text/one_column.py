"""Files of one item a line, also where a spreadsheet saved them."""

import re
from collections.abc import Sequence
from pathlib import Path

from seqsmith.errors import warn
from seqsmith.text.columns import as_name
from seqsmith.text.headers import LONGEST_TITLE, is_name
from seqsmith.text.quoting import QUOTED_CELL, unquoted, without_quoted_lines
from seqsmith.text.separated import (
    Row,
    declared_separator,
    mostly,
    refuse_wider,
    regularity,
    rows_of_any_width,
    rows_of_one_cell,
    warn_of_line_breaks,
    width_of,
)
from seqsmith.text.sources import counted
from seqsmith.text.streams import suffix
from seqsmith.text.tidying import looks_blank

_PADDED_CELL = re.compile(f"({QUOTED_CELL})[,;]*|[,;]*")


def is_sheet(path: Path, text: str = "") -> bool:
    return suffix(path) in (".csv", ".tsv", ".xlsx") or bool(declared_separator(text))


def table_rows(path: Path, text: str, least_share: float = 0.9) -> list[Row]:
    """Those of a sheet that has several columns in over that share of its rows; otherwise none."""
    rows = rows_of_any_width(path, text) if is_sheet(path, text) else []
    return rows if regularity(rows) > least_share and any(width_of(row.cells) > 1 for row in rows) else []


def item_rows(path: Path, text: str, names: Sequence[str] = ()) -> list[Row]:
    """Rows of one cell: those of `column_rows`, or else the lines."""
    rows = column_rows(path, text, names)
    return line_rows(path, text) if rows is None else rows


def line_rows(path: Path, text: str) -> list[Row]:
    """Each whole line as one cell, without the quotes that a spreadsheet put around it."""
    is_csv = is_sheet(path, text) and suffix(path) not in (".tsv", ".xlsx")
    if is_csv and (rows := rows_of_one_cell(path, text)):
        warn_of_line_breaks(path, rows)
        return rows
    lines = without_quoted_lines(path, text).removesuffix("\n").split("\n")
    return [Row(number, [line]) for number, line in enumerate(lines, start=1)]


def column_rows(path: Path, text: str, names: Sequence[str] = ()) -> list[Row] | None:
    """A sheet's column that has one of `names`, or its only one."""
    rows = rows_of_any_width(path, text) if is_sheet(path, text) else []
    filled = [row for row in rows if width_of(row.cells)]
    is_narrow = all(width_of(row.cells) == 1 for row in filled)
    place = 0
    if header := _header(filled, names):
        cells = list(map(as_name, header.cells))
        place = cells.index(name := next(name for name in names if name in cells))
        above = filled.index(header)
        warn(
            f"{path}, line {header.line:,} is taken for a header, and the column {name!r} is read"
            + f"; skipped {counted(above, 'row')} above it" * (above > 0)
        )
        if not is_narrow and width_of(header.cells) == 1 and suffix(path) == ".csv":
            rows = rows_of_one_cell(path, text)  # its commas are text
        rows = [row for row in rows if row.line > header.line]
        refuse_wider(path, rows, width_of(header.cells))
    elif not (filled and is_narrow):
        return None
    rows = [Row(line, cells[place : place + 1] or [""]) for line, cells in rows]
    warn_of_line_breaks(path, rows)
    return rows


def _header(filled: Sequence[Row], names: Sequence[str]) -> Row | None:
    """Among single words, `word` may be one of them, unless it is first or a title is set off above it."""
    top = filled[: LONGEST_TITLE + 1]
    are_sentences = mostly([" " in row.cells[0].strip() for row in filled[len(top) : 1000]])
    for place, row in enumerate(top):
        cells = list(filter(None, map(as_name, row.cells)))
        is_apart = not place or len(cells) > 1 or are_sentences or row.line > top[place - 1].line + 1
        if is_apart and not set(names).isdisjoint(cells) and all(map(is_name, cells)):
            return row
    return None


def as_input(line: str, path: Path | None) -> str:
    """A line for `predict` or `score`, without what a spreadsheet adds."""
    if looks_blank(line):
        return ""
    if line.count("\t") > 1:  # the first tab may come before an empty side
        first, _, rest = line.partition("\t")
        line = first + "\t" + rest.rstrip("\t")
    if path and suffix(path) == ".csv":
        padded = _PADDED_CELL.fullmatch(line)
        return unquoted(padded[1] or "") if padded else line
    return line
