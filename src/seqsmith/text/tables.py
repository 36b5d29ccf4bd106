"""Reads chosen columns of a TSV, CSV or JSONL file, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import find_files, read_chunks
from seqsmith.text.json_rows import Nested, json_rows
from seqsmith.text.separated import Row, separated_rows, share_with, suffix
from seqsmith.text.sources import Source, Texts, counted

Read = TypeVar("Read")

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
LONGEST_TITLE = 5  # rows
_NAMES_SHOWN = 12
_LANGUAGES = re.compile(
    "(?:ar|cs|da|de|el|en|es|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh)(?:_[a-z]{2})?|"
    "ara|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho|arabic|chinese|czech|dutch|english|french|german|hindi|"
    "italian|japanese|korean|polish|portuguese|russian|spanish|swedish|turkish"
)
_ROW_NUMBERS = ("", "id", "idx", "index", "#", "unnamed:_0")  # names of columns that hold no data


class Column(NamedTuple):
    role: str  # as in its flag, --ROLE-column
    usual_names: Collection[str]
    chosen: str | None  # by the user: a name, or a number from 1


class Table(NamedTuple):
    rows: list[Row]  # with the cells of the columns that were asked for, in that order
    form: str
    has_header: bool
    doubt: str  # a warning, if the first row may be a header after all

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
    text = "".join(read_chunks(path, encoding))
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with examples in it")
    return text


def read_texts(paths: Sequence[Path], encoding: str | None) -> list[tuple[Path, str]]:
    return [(path, read_text(path, encoding)) for path in find_files(paths)]


def aligned_rows(source_file: Path, source_text: str, target_file: Path, target_text: str) -> list[Row]:
    sources, targets = (text.removesuffix("\n").split("\n") for text in (source_text, target_text))
    shorter = min(len(sources), len(targets))
    # Blank lines at the end shift nothing.
    if any(line.strip() for line in sources[shorter:] + targets[shorter:]):
        raise DataError(
            f"{source_file} has {counted(len(sources), 'line')} and {target_file} has {len(targets):,}. "
            "Aligned files need as many lines each; look for a line that was lost or split"
        )
    return [
        Row(number, list(sides)) for number, sides in enumerate(zip(sources, targets, strict=False), start=1)
    ]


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
    return suffix(path) in (".tsv", ".csv") or is_json(path, text) or share_with(text, "\t") > 0.9


def parse_table(path: Path, text: str, columns: Sequence[Column], *, warns_of_doubt: bool = True) -> Table:
    rows, form = (json_rows(path, text), "JSONL") if is_json(path, text) else separated_rows(path, text)
    header, rows = _split_header(path, [row for row in rows if _width(row.cells)], columns)
    if not rows:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")
    doubt = ""
    if not header and any(
        as_name(cell) in column.usual_names for cell in rows[0].cells for column in columns
    ):
        doubt = (
            f"{path}, line {rows[0].line:,} is read as data. If it is a header, name its columns "
            f"with {' and '.join(f'--{column.role}-column' for column in columns)}"
        )
        if warns_of_doubt:
            warn(doubt)

    widths = Counter(_width(row.cells) for row in rows)
    if header:
        width = _width(header)
    elif len({len(row.cells) for row in rows}) == 1:  # the last column may be empty in most rows
        width = max(*widths, len(columns))
    else:
        width = max(widths.most_common(1)[0][0], len(columns))
    if wide := next((row for row in rows if _width(row.cells) > width), None):
        raise DataError(
            f"{path}, line {wide.line:,}: {_width(wide.cells)} cells where the other rows have {width}. "
            "Take the separator out of the text, or put that cell in double quotes"
        )
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))

    places = _places(path, columns, header, rows, width)
    if header:
        *others, last = (repr(header[place]) for place in places)
        form += f", columns {', '.join(others)} and {last}"
    picked = [Row(row.line, [row.cells[place] for place in places]) for row in rows]
    for line, cells in picked:
        if nested := next((cell for cell in cells if isinstance(cell, Nested)), None):
            raise DataError(
                f"{path}, line {line:,}: {nested:.80} is neither a text nor a list of tokens. "
                "Give each alternative a record of its own"
            )
    return Table(picked, form, bool(header), doubt)


def _width(cells: Sequence[str]) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def as_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def is_json(path: Path, text: str) -> bool:
    opening = r'\s*(?:\[\s*)?(?:\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*\],?[ \t]*(?:\n|$))'
    # The first column of a TSV file may hold JSON.
    return suffix(path) in _JSON_SUFFIXES or bool(re.match(opening, text) and share_with(text, "\t") <= 0.9)


def _split_header(
    path: Path, rows: list[Row], columns: Sequence[Column]
) -> tuple[list[str] | None, list[Row]]:
    """The names of the columns, if there are any, and the rows of data."""
    top = [[as_name(cell) for cell in row.cells] for row in rows[: LONGEST_TITLE + 1]]
    if rows and rows[0].line == 0:
        return top[0], rows[1:]
    first = next((index for index, names in enumerate(top) if sum(map(bool, names)) > 1), 0)
    found = next(
        (index for index, names in enumerate(top) if _is_header(names, columns, index == first)), None
    )
    if start := first if found is None else found:
        warn(f"{path}: skipped {counted(start, 'row')} above the table")
    if found is None:
        return None, rows[start:]
    data = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    if repeats := len(rows) - start - 1 - len(data):  # files get concatenated
        warn(f"{path}: skipped {counted(repeats, 'repeat')} of the header")
    return top[start], data


def _is_header(cells: Sequence[str], columns: Sequence[Column], is_first: bool) -> bool:
    names = set(cells) - {""}
    chosen = {as_name(column.chosen) for column in columns if column.chosen and not column.chosen.isdecimal()}
    usual = [names.intersection(column.usual_names) for column in columns]
    known = set(filter(_LANGUAGES.fullmatch, names)).union(*usual)
    return len(names) > 1 and (
        bool(names & chosen)
        or (all(usual) and len(known) >= len(columns))
        or (is_first and len(known) > 1 and (names == known or len(names) > len(columns)))
    )


def _places(
    path: Path, columns: Sequence[Column], header: Sequence[str] | None, rows: Sequence[Row], width: int
) -> list[int]:
    known = f"it has {width} columns and no header with the usual names"
    if header:
        shown = ", ".join(map(repr, header[:width][:_NAMES_SHOWN]))
        known = f"its columns are {shown}" + ", ..." * (width > _NAMES_SHOWN)
    places: dict[str, int] = {}
    for role, _, chosen in columns:
        if chosen and chosen.isdecimal() and 1 <= int(chosen) <= width:
            places[role] = int(chosen) - 1
        elif chosen and header and as_name(chosen) in header:
            places[role] = header.index(as_name(chosen))
        elif chosen:
            raise DataError(f"{path} has no column {chosen!r} for --{role}-column: {known}")
    if len(set(places.values())) < len(places):
        raise DataError(f"{path}: one column was chosen twice; {known}")
    for role, usual_names, _ in columns:
        # The names are listed from the plainest to the vaguest.
        found = [header.index(name) for name in usual_names if header and name in header]
        if role not in places and (free := [place for place in found if place not in places.values()]):
            places[role] = free[0]
    missing = [column.role for column in columns if column.role not in places]
    unused = [place for place in range(width) if place not in places.values()]
    if header and len(unused) > len(missing):
        unused = [place for place in unused if header[place] not in _ROW_NUMBERS]
    if missing and len(unused) > len(missing):
        unused = [place for place in unused if any(row.cells[place].strip() for row in rows)]
    if width < len(columns):
        raise DataError(
            f"{path}: {known}. It needs one for each of {', '.join(column.role for column in columns)}"
        )
    if missing and len(missing) != len(unused):
        flags = " and ".join(f"--{role}-column" for role in missing)
        raise DataError(f"{path}: {known}. Say which to use, by name or number, with {flags}")
    places |= zip(missing, unused, strict=False)
    return [places[column.role] for column in columns]
