"""Reads chosen columns of a TSV, CSV or JSONL file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import read_chunks
from seqsmith.text.sources import counted

_SUFFIXES = {".tsv", ".csv", ".jsonl", ".ndjson", ".json"}
_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_LINES_SAMPLED = 1000
_LONGEST_TITLE = 5  # rows
_QUOTED_CELL = r'"(?:[^"\t]|"")*+"'
_LANGUAGES = re.compile(
    "ar|cs|da|de|el|en|es|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh|arabic|chinese|czech|dutch|english|"
    "french|german|hindi|italian|japanese|korean|polish|portuguese|russian|spanish|swedish|turkish"
)


class Column(NamedTuple):
    role: str  # as in its flag, --ROLE-column
    usual_names: Collection[str]
    chosen: str | None  # by the user: a name, or a number from 1


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    rows: list[Row]  # with the cells of the columns that were asked for, in that order
    form: str


def read_text(path: Path, encoding: str | None) -> str:
    text = "".join(read_chunks(path, encoding))
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with examples in it")
    return text


def is_table(path: Path, text: str) -> bool:
    """Rather than one of several aligned files, whose lines may hold commas too."""
    return bool(_SUFFIXES.intersection(_suffixes(path))) or _is_json(text) or _share_with(text, "\t") > 0.9


def parse_table(path: Path, text: str, columns: Sequence[Column]) -> Table:
    if _is_json(text):
        rows, form = _json_rows(path, text), "JSONL"
    else:
        rows, form = _separated_rows(path, text)
    rows = [row for row in rows if any(cell.strip() for cell in row.cells)]
    keyed = bool(rows) and rows[0].line == 0
    start = 0 if keyed else _find_header(rows, columns)
    header = None if start is None else [_as_name(cell) for cell in rows[start].cells]
    if start is None:
        start = next((index for index, row in enumerate(rows[: _LONGEST_TITLE + 1]) if _width(row) > 1), 0)
    if start:
        warn(f"{path}: skipped {counted(start, 'row')} above the table")
    rows = rows[start + (header is not None) :]
    if not rows:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")

    width = (
        _width(Row(0, header))
        if header
        else max(Counter(map(_width, rows)).most_common(1)[0][0], len(columns))
    )
    places = _places(path, columns, header, width)
    for row in rows:
        if _width(row) > width:
            raise DataError(
                f"{path}, line {row.line:,}: {_width(row)} cells where the other rows have {width}. "
                "Take the separator out of the text, or put that cell in double quotes"
            )
    if header:
        form += f", columns {' and '.join(repr(header[place]) for place in places)}"
    picked = [
        Row(row.line, [row.cells[place] if place < len(row.cells) else "" for place in places])
        for row in rows
    ]
    return Table(picked, form)


def _suffixes(path: Path) -> list[str]:
    return [suffix.lower() for suffix in path.suffixes if suffix.lower() != ".gz"][-1:]


def _sample(text: str) -> list[str]:
    return [line for line in text.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED] if line.strip()]


def _share_with(text: str, separator: str) -> float:
    lines = _sample(text)
    return sum(separator in line.strip(separator) for line in lines) / max(len(lines), 1)


def _width(row: Row) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(row.cells)
    while width and not row.cells[width - 1].strip():
        width -= 1
    return width


def _as_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def _is_json(text: str) -> bool:
    return bool(re.match(r'\s*(?:\[\s*)?(?:\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*\],?[ \t]*(?:\n|$))', text))


def _json_rows(path: Path, text: str) -> list[Row]:
    """Objects come with a first row, at line 0, of their keys."""
    records = list(_json_records(path, text))
    keys = list(dict.fromkeys(key for _, record in records if isinstance(record, dict) for key in record))
    rows = [Row(0, keys)] if keys else []
    for line, record in records:
        if not isinstance(record, dict if keys else list):
            raise DataError(
                f"{path}, line {line:,}: this is not a JSON {'object' if keys else 'list'} like the rest"
            )
        values = [record.get(key) for key in keys] if isinstance(record, dict) else record
        rows.append(Row(line, list(map(_json_cell, values))))
    return rows


def _json_records(path: Path, text: str) -> Iterator[tuple[int, object]]:
    with suppress(ValueError, RecursionError):  # one list of all the records
        whole = json.loads(text)
        if isinstance(whole, list) and all(isinstance(record, dict | list) for record in whole):
            yield from enumerate(map(_flattened, whole), start=1)
            return
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                yield number, _flattened(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{path}, line {number:,}: not valid JSON ({error}). Mend or remove the line"
            ) from None


def _flattened(record: object) -> object:
    """As in {"translation": {"de": ..., "en": ...}}."""
    if not isinstance(record, dict):
        return record
    return {
        inner: value
        for key, outer in record.items()
        for inner, value in (outer if isinstance(outer, dict) else {key: outer}).items()
    }


def _json_cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_json_cell, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _separated_rows(path: Path, text: str) -> tuple[list[Row], str]:
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):  # Excel's own first line
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _find_separator(path, text)
    form = _SEPARATORS.get(separator, "CSV")
    if separator == "\t" and not _quotes_are_syntax(text):
        return [Row(number, line.split("\t")) for number, line in enumerate(text.split("\n"), start=1)], form
    rows, line = [], 1
    reader = csv.reader(
        io.StringIO(text.replace("\r", " ")), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line:,}: a quoted cell does not end well ({error}). "
            "Close its quote, and write a quote inside it twice"
        ) from None
    return rows, form


def _find_separator(path: Path, text: str) -> str:
    if _share_with(text, "\t") > 0.5 or (_suffixes(path) == [".tsv"] and "\t" in text):
        return "\t"
    lines = [line.replace("\r", " ") for line in _sample(text)]

    def regularity(separator: str) -> float:
        """The share of rows that have the usual number of cells, if that is more than one."""
        with suppress(csv.Error):
            reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
            widths = Counter(map(len, reader))
            return max((count for width, count in widths.items() if width > 1), default=0) / max(
                widths.total(), 1
            )
        return 0

    # On a tie the rarer character wins: a table with semicolons may have a comma in every row.
    separator = max("\t|;,", key=regularity)
    if regularity(separator) < 0.5:
        raise DataError(
            f"{path} has no columns: most of its lines hold no tab, comma or semicolon. "
            "Put a tab between the columns, or give aligned files"
        )
    return separator


def _quotes_are_syntax(text: str) -> bool:
    """In TSV a quote is text, unless a spreadsheet or a CSV library evidently put it there."""
    if '"' not in text:
        return False
    quoted = re.compile(rf"(?:^|(?<=\t)){_QUOTED_CELL}(?=\t|$)", re.MULTILINE)
    rest = quoted.sub("", text)
    if '"' in rest:
        return False
    return not rest.strip() or all(re.search('[",\n]', cell[1:-1]) for cell in quoted.findall(text))


def _find_header(rows: Sequence[Row], columns: Sequence[Column]) -> int | None:
    for index, row in enumerate(rows[: _LONGEST_TITLE + 1]):
        names = [_as_name(cell) for cell in row.cells if cell.strip()]
        named = sum(any(name in column.usual_names for name in names) for column in columns)
        chosen = any(
            column.chosen and not column.chosen.isdecimal() and _as_name(column.chosen) in names
            for column in columns
        )
        languages = index == 0 and len(set(filter(_LANGUAGES.fullmatch, names))) == len(names)
        if len(set(names)) > 1 and (chosen or named == len(columns) or languages):
            return index
    return None


def _places(path: Path, columns: Sequence[Column], header: Sequence[str] | None, width: int) -> list[int]:
    known = (
        f"its columns are {', '.join(map(repr, header[:width]))}"
        if header
        else f"it has {width} columns and no header"
    )
    places: dict[str, int] = {}
    for role, _, chosen in columns:
        if chosen and chosen.isdecimal() and 1 <= int(chosen) <= width:
            places[role] = int(chosen) - 1
        elif chosen and header and _as_name(chosen) in header:
            places[role] = header.index(_as_name(chosen))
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
    if missing and len(missing) != len(unused):
        flags = " and ".join(f"--{role}-column" for role in missing)
        raise DataError(f"{path}: {known}. Say which to use, by name or number, with {flags}")
    places |= zip(missing, unused, strict=False)
    return [places[column.role] for column in columns]
