"""Reads chosen columns of a table, two aligned files, or a file of one item a line."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from seqsmith.data.columns import (
    LONGEST_TITLE,
    Column,
    applicable,
    as_name,
    below_title,
    find_places,
    has_usual_name,
    header_in,
    is_name,
    split_header,
    stands_out,
    warn_of_idle,
)
from seqsmith.data.examples import File
from seqsmith.data.formats.delimited import (
    QUOTED_CELL,
    Row,
    declared_separator,
    mostly,
    refuse_wider,
    regularity,
    rows_of_any_width,
    rows_of_one_cell,
    separated_rows,
    share_with,
    unquoted,
    warn_of_line_breaks,
    width_of,
    without_quoted_lines,
)
from seqsmith.data.formats.jsonl import Listed, Nested, is_json, json_rows
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.sources import counted
from seqsmith.data.streams import suffix
from seqsmith.errors import DataError, warn

_PADDED_CELL = re.compile(f"({QUOTED_CELL})[,;]*|[,;]*")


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


def are_aligned(files: Sequence[File], columns: Sequence[Column], is_whole: Callable[..., bool]) -> bool:
    """Rather than two files that each hold whole examples, which `is_whole` tells by path and text."""
    if len(files) != 2 or all(header_in(text, columns) for _, text in files):
        return False
    return not all(is_whole(*file) and not _is_one_column(*file) for file in files)


def _is_one_column(path: Path, text: str) -> bool:
    if share_with(text, "\t") > 0.5 or is_json(path, text) or "__label__" in text:
        return False
    return is_sheet(path, text) and not table_rows(path, text, 0.5)


def aligned_rows(first: File, second: File) -> list[Row]:
    sources, targets = item_rows(*first), item_rows(*second)
    shorter = min(len(sources), len(targets))
    # Blank lines at the end shift nothing.
    if any(row.cells[0].strip() for row in sources[shorter:] + targets[shorter:]):
        raise DataError(
            f"{first[0]} has {counted(len(sources), 'line')} and {second[0]} has {len(targets):,}. "
            "Aligned files need as many lines each; look for a line that was lost or split"
        )
    return [Row(own.line, own.cells + other.cells) for own, other in zip(sources, targets, strict=False)]


def below_header(first: File, rows: list[Row], columns: Sequence[Column]) -> list[Row]:
    """Each file may begin with the name of its column; a sheet also with a title above that."""
    for place, row in enumerate(rows[: LONGEST_TITLE + 1 if is_sheet(*first) else 1]):
        sides = list(zip(map(as_name, row.cells), columns, strict=True))
        if all(name in (*own.usual_names, as_name(own.chosen or "_")) for name, own in sides):
            warn_of_idle([own for name, own in sides if name != as_name(own.chosen or "")], "aligned files")
            return below_title(first[0], rows, place)[1:]
    warn_of_idle(columns, "aligned files")
    return rows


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
