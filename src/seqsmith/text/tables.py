"""Reads chosen columns of a TSV, CSV or JSONL file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import read_chunks
from seqsmith.text.sources import counted

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_LINES_SAMPLED = 1000
_LONGEST_TITLE = 5  # rows
_NAMES_SHOWN = 12
_QUOTED_CELL = r'"(?:[^"\t]|"")*+"'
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


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    rows: list[Row]  # with the cells of the columns that were asked for, in that order
    form: str


class _Nested(str):
    """A JSON value that is neither one text nor the tokens of one."""


def read_text(path: Path, encoding: str | None) -> str:
    text = "".join(read_chunks(path, encoding))
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with examples in it")
    return text


def is_table(path: Path, text: str) -> bool:
    """Rather than one of several aligned files, whose lines may hold commas too."""
    return _suffix(path) in (".tsv", ".csv") or _is_json(path, text) or _share_with(text, "\t") > 0.9


def parse_table(path: Path, text: str, columns: Sequence[Column]) -> Table:
    rows, form = (_json_rows(path, text), "JSONL") if _is_json(path, text) else _separated_rows(path, text)
    header, rows = _split_header(path, [row for row in rows if _width(row.cells)], columns)
    if not rows:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")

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
        form += f", columns {' and '.join(repr(header[place]) for place in places)}"
    picked = [Row(row.line, [row.cells[place] for place in places]) for row in rows]
    for line, cells in picked:
        if nested := next((cell for cell in cells if isinstance(cell, _Nested)), None):
            raise DataError(
                f"{path}, line {line:,}: {nested:.80} is neither a text nor a list of tokens. "
                "Give each alternative a record of its own"
            )
    return Table(picked, form)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _sample(text: str) -> list[str]:
    return [line for line in text.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED] if line.strip()]


def _share_with(text: str, separator: str) -> float:
    lines = _sample(text)
    return sum(separator in line.strip(separator) for line in lines) / max(len(lines), 1)


def _width(cells: Sequence[str]) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _as_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def _is_json(path: Path, text: str) -> bool:
    opening = r'\s*(?:\[\s*)?(?:\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*\],?[ \t]*(?:\n|$))'
    # The first column of a TSV file may hold JSON.
    return _suffix(path) in _JSON_SUFFIXES or bool(re.match(opening, text) and _share_with(text, "\t") <= 0.9)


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
    # Numbers keep their spelling: 1.50 is not 1.5 to a model that reads it.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, strict=False).decode
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if re.fullmatch(r"\s*(?:\{|.*[\[,]|\[\s*\{.*)\s*", lines[0][1]):  # one document, not one a line
        lines = [(1, text)]
    for number, line in lines:
        try:
            value = decode(line)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{path}, line {number + getattr(error, 'lineno', 1) - 1:,}: "
                f"not valid JSON ({getattr(error, 'msg', error)}). Mend or remove the line"
            ) from None
        members = [value, *value.values()] if isinstance(value, dict) else [value]
        lists = list(filter(_is_list_of_records, members)) if len(lines) == 1 else []
        if len(lists) == 1:  # [...] or {"data": [...]}
            yield from enumerate(map(_flattened, lists[0]), start=1)
        else:
            yield number, _flattened(value)


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict | list) for item in value)


def _flattened(record: object) -> object:
    """As in {"translation": {"de": ..., "en": ...}}. An inner key that is not unique becomes outer.inner."""
    if not isinstance(record, dict):
        return record
    keys = Counter(chain(record, *(outer for outer in record.values() if isinstance(outer, dict))))
    flat: dict[str, object] = {}
    for key, outer in record.items():
        if isinstance(outer, dict):
            flat |= {f"{key}.{inner}" if keys[inner] > 1 else inner: outer[inner] for inner in outer}
        else:
            flat[key] = outer
    return flat


def _json_cell(value: object) -> str:
    if isinstance(value, list) and all(
        isinstance(item, str) and (len(value) == 1 or " " not in item.strip()) for item in value
    ):
        return " ".join(value)
    if isinstance(value, list | dict):
        return _Nested(json.dumps(value, ensure_ascii=False))
    if value is None or value != value:  # pandas writes a missing text as NaN
        return ""
    return value if isinstance(value, str) else json.dumps(value)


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
    # Two stray quotes swallow the rows between them, and that is still valid CSV.
    if broken := [row.line for row in rows if any("\n" in cell for cell in row.cells)]:
        warn(
            f"{path}: {counted(len(broken), 'row')} with a line break inside quotes, which is read as a "
            f"space; the first is at line {broken[0]:,}"
        )
    return rows, form


def _find_separator(path: Path, text: str) -> str:
    if _share_with(text, "\t") > 0.5 or (_suffix(path) == ".tsv" and "\t" in text):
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
    shares = {separator: regularity(separator) for separator in "\t|;,"}
    separator, rival, *_ = sorted(shares, key=lambda separator: -shares[separator])
    if shares[separator] < 0.5:
        raise DataError(
            f"{path} has no columns: most of its lines hold no tab, comma or semicolon. "
            "Put a tab between the columns, or give two aligned files that are not named .tsv or .csv"
        )
    if shares[rival] == shares[separator]:
        warn(
            f"{path}: took {separator!r} as the separator, but {rival!r} fits as well. "
            f"If that is the one, add a header, or the first line sep={rival}"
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
    all_but_numbers = re.fullmatch(r"[\s\d.-]*", rest)
    return bool(all_but_numbers) or all(re.search('[",\n]', cell[1:-1]) for cell in quoted.findall(text))


def _split_header(
    path: Path, rows: list[Row], columns: Sequence[Column]
) -> tuple[list[str] | None, list[Row]]:
    """The names of the columns, if there are any, and the rows of data."""
    top = [[_as_name(cell) for cell in row.cells] for row in rows[: _LONGEST_TITLE + 1]]
    if rows and rows[0].line == 0:
        return top[0], rows[1:]
    first = next((index for index, names in enumerate(top) if sum(map(bool, names)) > 1), 0)
    found = next(
        (index for index, names in enumerate(top) if _is_header(names, columns, index == first)), None
    )
    if start := first if found is None else found:
        warn(f"{path}: skipped {counted(start, 'row')} above the table")
    if found is None:
        if top and any(name in column.usual_names for name in top[start] for column in columns):
            warn(
                f"{path}, line {rows[start].line:,} is read as data. If it is a header, name its columns "
                f"with {' and '.join(f'--{column.role}-column' for column in columns)}"
            )
        return None, rows[start:]
    data = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    if repeats := len(rows) - start - 1 - len(data):  # files get concatenated
        warn(f"{path}: skipped {counted(repeats, 'repeat')} of the header")
    return top[start], data


def _is_header(cells: Sequence[str], columns: Sequence[Column], is_first: bool) -> bool:
    names = set(cells) - {""}
    chosen = {
        _as_name(column.chosen) for column in columns if column.chosen and not column.chosen.isdecimal()
    }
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
    known = f"it has {width} columns and no header"
    if header:
        shown = ", ".join(map(repr, header[:width][:_NAMES_SHOWN]))
        known = f"its columns are {shown}" + ", ..." * (width > _NAMES_SHOWN)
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
    if header and len(unused) > len(missing):
        unused = [place for place in unused if header[place] not in _ROW_NUMBERS]
    if missing and len(unused) > len(missing):
        unused = [place for place in unused if any(row.cells[place].strip() for row in rows)]
    if missing and len(missing) != len(unused):
        flags = " and ".join(f"--{role}-column" for role in missing)
        raise DataError(f"{path}: {known}. Say which to use, by name or number, with {flags}")
    places |= zip(missing, unused, strict=False)
    return [places[column.role] for column in columns]
