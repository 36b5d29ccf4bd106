"""Reads a table of numbers and words, as people and spreadsheets save it."""

import csv
import gzip
import io
import json
import math
import re
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqsmith import DataError, SeqsmithWarning

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_LONGEST_TITLE = 5  # rows
_ROWS_SAMPLED = 200
_ROW_NUMBERS = ("", "id", "index", "unnamed: 0")  # names of a first column that holds no data
_TOTALS = ("total", "totals", "grand total", "sum")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\s])\d{3}(\1\d{3})*((?!\1)[,.]\d+)?")  # marks of thousands


@dataclass(frozen=True)
class Table:
    """Columns count from 0 here, and from 1 in flags and messages."""

    path: Path
    header: list[str] | None
    rows: list[list[str]]  # all of one width
    lines: list[int]  # of each row in the file
    decimal_commas: bool

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def place(self, row: int, column: int) -> str:
        name = f" ({self.header[column]})" if self.header else ""
        return f"{self.path}, line {self.lines[row]:,}, column {column + 1}{name}"

    def column(self, chosen: str) -> int:
        """By its name in any letter case, or by its number from 1."""
        if (found := self.find([chosen.casefold()])) is not None and not chosen.isdecimal():
            return found
        if chosen.isdecimal() and 1 <= int(chosen) <= self.width:
            return int(chosen) - 1
        names = f", or one of {', '.join(self.header):.200}" if self.header else ""
        raise DataError(f"{self.path} has no column {chosen!r}. Give a number from 1 to {self.width}{names}")

    def find(self, names: Iterable[str]) -> int | None:
        """The column of the first of these lower-case names that the header has."""
        header = [name.casefold() for name in self.header or ()]
        return next((header.index(name) for name in names if name in header), None)

    def texts(self, column: int) -> list[str]:
        """An empty cell, NA or the like gives ""."""
        return ["" if row[column].casefold() in _EMPTY else row[column] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        """Most of its filled cells are, so that a slip of the pen is refused rather than made a category."""
        return _mostly_numbers([row[column] for row in self.rows])

    def numbers(self, columns: Sequence[int] | None = None, *, gaps: bool = False) -> NDArray[np.float64]:
        """[rows, columns]. An empty cell is refused or, with `gaps`, is NaN."""
        columns = range(self.width) if columns is None else columns
        values = np.empty((len(self.rows), len(columns)))
        for index, row in enumerate(self.rows):
            try:
                values[index] = [float(row[column]) for column in columns]
            except ValueError:
                values[index] = [_number(row[column], self.decimal_commas) for column in columns]
        for index, place in np.argwhere(~np.isfinite(values)):
            cell, where = self.rows[index][columns[place]], self.place(index, columns[place])
            if cell.casefold() not in _EMPTY:
                raise DataError(f"{where}: {cell!r:.40} is not a number. Write it like 1234.5")
            if not gaps:
                raise DataError(f"{where}: the cell is empty. Fill it in, or remove the row")
        return values


def read_table(path: Path, names: Collection[str] = ()) -> Table:
    """Cells between tabs, semicolons, bars, commas or, if all are numbers, spaces.

    The first row is a header if it has text above numbers, or one of the lower-case `names`.
    """
    text = _read_text(path)
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):  # Excel's own first line
        separator, text = declared[1], "\n" + text[declared.end() :]
    else:
        separator = _find_separator(text)
    found = [(line, cells) for line, cells in _split(path, text, separator) if any(cells)]
    if not found:
        raise DataError(f"{path} is empty. Give a file with rows of data")
    lines, rows = map(list, zip(*found, strict=True))

    if sum(map(bool, rows[len(rows) // 2])) > 1 or sum(map(bool, rows[-1])) > 1:
        top = enumerate(rows[: _LONGEST_TITLE + 1])
        if title := next((i for i, cells in top if any(cells[1:]) or _mostly_numbers(cells)), 0):
            _warn(f"{path}: skipped {title} row(s) above the table")
            lines, rows = lines[title:], rows[title:]
    if _lacks_a_corner(rows):
        rows[0].insert(0, "")
    width = max(len(rows[0]), Counter(map(len, rows)).most_common(1)[0][0])
    while width > 1 and not any(cells[width - 1 : width] not in ([], [""]) for cells in rows):
        width -= 1  # every line ends in a separator
    if short := [line for line, cells in zip(lines, rows, strict=True) if len(cells) == width - 1]:
        _warn(
            f"{path}: {len(short):,} row(s) lack a cell, first on line {short[0]:,}; the last is left empty"
        )
    for line, cells in zip(lines, rows, strict=True):
        if any(cells[width:]) or len(cells) < width - 1:  # an empty last cell may lack its separator
            raise DataError(
                f"{path}, line {line:,}: {len(cells)} cells where the other rows have {width}. "
                "Give each row a cell for each column"
            )
        cells[:] = [*cells, ""][:width]

    *above, (name, *sums) = rows
    is_total = name.casefold().rstrip(":") in _TOTALS and _mostly_numbers(sums)
    if is_total and above and all(cells[0] != name for cells in above):
        _warn(f"{path}: skipped line {lines[-1]:,}, a row of totals")
        lines, rows = lines[:-1], above

    header = None
    if _is_header(rows, names):
        header, lines, rows = rows[0], lines[1:], rows[1:]
        if not rows:
            raise DataError(f"{path} has a header and no rows. Give a file with rows of data")
        if width > 1 and header[0].casefold() in _ROW_NUMBERS:
            _warn(f"{path}: left out the first column, {header[0]!r}, as the rows' numbers")
            header, rows = header[1:], [cells[1:] for cells in rows]
    return Table(path, header, rows, lines, _has_decimal_commas(rows))


def _lacks_a_corner(rows: list[list[str]]) -> bool:
    """R writes each row's name, and no heading above those."""
    first, *rest = rows
    is_short = {len(cells) for cells in rest} == {len(first) + 1} and any(cells[-1] for cells in rest)
    return is_short and not _mostly_numbers(first) and len({cells[0] for cells in rest}) == len(rest)


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    """Not beside decimal points, nor if all may mark thousands, as in 1,234: those cells are refused."""
    cells = "\n".join(cell for cells in rows for cell in cells if "," in cell or "." in cell)
    sure = re.search(r"(?m)^\W?(0,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,}|\d+[eE].+))$", cells)
    return bool(sure) and not re.search(r"(?m)^\W?\d+\.\d+$", cells)


def _warn(message: str) -> None:
    warnings.warn(message, SeqsmithWarning, stacklevel=3)


def _read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, and takes off a BOM
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
        if "\0" not in text:
            _warn(f"{path} is not UTF-8, so it is read as cp1252")
    if "\0" in text:
        raise DataError(f"{path} is not text. Save it as CSV in UTF-8")
    return unicodedata.normalize("NFC", re.sub("\r+\n|\r", "\n", text.lstrip("\ufeff")))


def _find_separator(text: str) -> str:
    """On a tie the rarer character wins: a table with semicolons may have a comma in every row."""
    lines = [line for line in text.split("\n", _ROWS_SAMPLED)[:_ROWS_SAMPLED] if line.strip()]
    for separator in "\t;|,":
        if sum(separator in line for line in lines) > len(lines) / 2:
            return separator
    return " " if _mostly_numbers(" ".join(lines).split()) else "\t"


def _split(path: Path, text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Each row's line and cells."""
    lines = text.split("\n")
    # Between tabs a quote is text, unless every quote is a spreadsheet's.
    stray_quotes = separator == "\t" and '"' in re.sub(r'(?m)(^|\t)"([^"\t]|"")*"(?=\t|$)', "", text)
    if separator == " " or stray_quotes:
        rows = [(i, line.split(separator.strip(" ") or None)) for i, line in enumerate(lines, start=1)]
    else:
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = [(reader.line_num, cells) for cells in reader]
        except csv.Error as error:
            raise DataError(f"{path}, line {reader.line_num:,}: {error}. Mend the quotes") from None
    return [(line, [cell.strip() for cell in cells]) for line, cells in rows]


def _is_header(rows: list[list[str]], names: Collection[str]) -> bool:
    first, *rest = rows[:_ROWS_SAMPLED]
    if any(cell.casefold() in names for cell in first):
        return True
    # Pandas numbers the columns that have no names.
    counting = [str(index) for index in range(len(first))]
    if len(first) > 3 and first in (counting, ["", *counting[:-1]]):
        return True
    if len(first) > 3 and first[:-1] in (counting[:-1], ["", *counting[:-2]]):
        return all(cells[-1] != first[-1] for cells in rows[1:])
    # One word among numbers is more likely a slip, which must not cost a row.
    above_numbers = [cell for i, cell in enumerate(first) if _mostly_numbers([cells[i] for cells in rest])]
    words = [cell for cell in above_numbers if cell.casefold() not in _EMPTY and not _mostly_numbers([cell])]
    return len(words) > len(above_numbers) / 2


def _mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.casefold() not in _EMPTY]
    return sum(not math.isnan(_number(cell, True)) for cell in filled) > len(filled) / 2


def _number(cell: str, decimal_commas: bool) -> float:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if (grouped := _GROUPED.fullmatch(cell)) and (grouped[1] not in ",." or grouped[2] or grouped[3]):
        cell, decimal_commas = cell.replace(grouped[1], ""), True  # unlike 1,234, it has only one reading
    try:
        return float(cell.replace(",", ".") if decimal_commas else cell)
    except ValueError:
        return math.nan
