"""Reads chosen columns of a TSV, CSV or JSONL file, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.columns import Column, applicable, find_places
from seqsmith.text.headers import has_usual_name, split_header, stands_out
from seqsmith.text.json_rows import Listed, Nested, is_json, json_rows
from seqsmith.text.separated import (
    Row,
    declared_separator,
    refuse_wider,
    separated_rows,
    share_with,
    width_of,
)
from seqsmith.text.streams import suffix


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
