"""Turns an Excel workbook into the tab-separated text of its one table, a row on each line."""

import datetime
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from seqsmith.errors import DataError

_MOST_ROWS = 1 << 20  # Excel's own limit
_MOST_BYTES = 1 << 30  # unpacked, and again as text
_PLAIN_FORMAT = re.compile(r"(0{1,40})(?:\.(0{1,20}))?(%?)")


@dataclass
class _Sheet:
    title: str
    rows: list[list[str]] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)  # the names of such cells
    errors: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        """The usual number of filled cells in a row, and how many rows have it."""
        widths = Counter(sum(map(bool, row)) for row in self.rows if row)
        return max(widths.items(), key=lambda item: item[::-1])

    def is_like(self, other: "_Sheet") -> bool:
        (width, count), (other_width, other_count) = self.shape, other.shape
        same_header = next(filter(None, self.rows)) == next(filter(None, other.rows))
        return width == other_width and (same_header or 2 * count > other_count)


def is_office_file(head: bytes) -> bool:
    """A workbook, or one of its kin such as .docx."""
    return bool(re.match(rb"PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/)", head, re.DOTALL))


def workbook_text(chunks: Iterable[bytes], name: str, announce: Callable[[str], None]) -> str:
    content = io.BytesIO()
    for chunk in chunks:
        _check_size(name, content.tell() + content.write(chunk))
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and drawings, which are not read
            sheets = _read_sheets(content, name)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile, zlib, XML or a wrong type raises
        raise DataError(
            f"{name} is a damaged workbook ({error!s:.100}). Save it again, as .xlsx or as CSV"
        ) from error
    if not sheets:
        return ""
    sheet = _choose(sheets, name, announce)
    for cells, reading in ((sheet.dates, "dates and times as ISO 8601"), (sheet.errors, "errors as empty")):
        if cells:
            announce(
                f"{name}: read {reading} in {len(cells):,} of its cells; the first is {cells[0]}. "
                "If text was meant, format the column as Text and enter it again"
            )
    start = min(next(place for place, cell in enumerate(row) if cell) for row in sheet.rows if row)
    end = max(map(len, sheet.rows))
    _check_size(name, (end - start) * len(sheet.rows))
    return "".join("\t".join(row and (row + [""] * (end - len(row)))[start:]) + "\n" for row in sheet.rows)


def _check_size(name: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise DataError(f"{name} unpacks to more than {_MOST_BYTES >> 30} GB. Save its table as CSV")


def _read_sheets(content: io.BytesIO, name: str) -> list[_Sheet]:
    """Those that are visible and not empty."""
    import zipfile

    import openpyxl

    with zipfile.ZipFile(content) as archive:
        _check_size(name, sum(member.file_size for member in archive.infolist()))
        if not any(re.fullmatch(r"xl/workbook\d*\.xml", member) for member in archive.namelist()):
            raise DataError(
                f"{name} is a binary file, not text: it is an office document, but no .xlsx workbook. "
                "Save it as plain text, CSV or .xlsx"
            )
    book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
    sheets = [_read_sheet(sheet, name) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [sheet for sheet in sheets if sheet.rows]


def _read_sheet(source: Any, name: str) -> _Sheet:
    source.reset_dimensions()  # some programs declare a wrong size, which would cut the table
    sheet, size = _Sheet(source.title), 0
    for cells in islice(source.iter_rows(), _MOST_ROWS):
        row = ["" if cell.value is None else _as_text(cell, sheet) for cell in cells]
        _check_size(name, size := size + 8 * len(row) + sum(map(len, row)))
        while row and not row[-1]:
            row.pop()
        sheet.rows.append(row)
    while sheet.rows and not sheet.rows[-1]:
        sheet.rows.pop()
    return sheet


def _as_text(cell: Any, sheet: _Sheet) -> str:
    value = cell.value
    if cell.data_type == "e":
        sheet.errors.append(f"{cell.coordinate}, {value}")
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    if not isinstance(value, str):
        is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
        text = str(value.date() if is_day else value)
        sheet.dates.append(f"{cell.coordinate}, {text}")
        return text
    # Excel spells out control characters, as in _x000D_.
    text = re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    return re.sub("[\r\n]+|\t", " ", text) if text.strip() else ""


def _number(value: float, number_format: str) -> str:
    """As the sheet shows it if the format is as plain as 000, 0.00 or 0%; otherwise in full."""
    if not (plain := _PLAIN_FORMAT.fullmatch(number_format)):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    digits, decimals, percent = len(plain[1]), len(plain[2] or ""), plain[3]
    width = (value < 0) + digits + bool(decimals) + decimals
    return f"{value * (100 if percent else 1):0{width}.{decimals}f}{percent}"


def _choose(sheets: list[_Sheet], name: str, announce: Callable[[str], None]) -> _Sheet:
    """The table, rather than the notes beside it."""
    best, *others = sorted(sheets, key=lambda sheet: min(sheet.shape[0], 4) * sheet.shape[1], reverse=True)
    if rival := next((sheet for sheet in others if sheet.is_like(best)), None):
        raise DataError(
            f"{name} has a table on the sheet {best.title!r} and another on {rival.title!r}. "
            "Hide all sheets but one, or save each as a file of its own"
        )
    if others:
        titles = ", ".join(repr(sheet.title) for sheet in others)
        announce(f"{name}: read the sheet {best.title!r}, and not {titles:.200}. To read another, hide this")
    return best
