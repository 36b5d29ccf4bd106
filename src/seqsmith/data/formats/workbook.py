"""The rows of an Excel workbook's one table, as text."""

import datetime
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from seqsmith.errors import DataError

_MOST_ROWS = 1 << 20  # Excel's own limit
_MOST_BYTES = 1 << 30  # unpacked, and again as text
_PLAIN_FORMAT = re.compile(r"(0{1,40})(?:\.(0{1,20}))?(%?)")


def is_office_file(head: bytes) -> bool:
    """A workbook, or one of its kin such as .docx."""
    return bool(re.match(rb"PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/)", head, re.DOTALL))


def as_line(cells: list[str]) -> str:
    return re.sub("[\r\n]+", " ", "\t".join(cells)) + "\n"


def read(chunks: Iterable[bytes], name: str, announce: Callable[[str], None]) -> list[list[str]]:
    """The filled rows are all of one width, and the first column is not empty."""
    content = io.BytesIO()
    for chunk in chunks:
        _check_size(name, content.tell() + content.write(chunk))
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and drawings, which are not read
            sheets = [sheet for own in _visible_sheets(content, name) if (sheet := _Sheet(own, name)).rows]
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile, zlib, XML or a wrong type raises
        raise DataError(
            f"{name} is a damaged workbook ({error!s:.100}). Save it again, as .xlsx or as CSV"
        ) from error
    if not sheets:
        return []
    sheet = _choose(sheets, name, announce)
    for reading, cells in sheet.doubts.items():
        announce(
            f"{name}: read {reading} in {len(cells):,} of its cells; the first is {cells[0]}. "
            "If text was meant, format the column as Text and enter it again"
        )
    start = min(next(place for place, cell in enumerate(row) if cell) for row in sheet.rows if row)
    end = max(map(len, sheet.rows))
    _check_size(name, (end - start) * len(sheet.rows))
    return [row and (row + [""] * (end - len(row)))[start:] for row in sheet.rows]


def _check_size(name: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise DataError(f"{name} unpacks to more than {_MOST_BYTES >> 30} GB. Save its table as CSV")


def _visible_sheets(content: io.BytesIO, name: str) -> list[Any]:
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
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]


class _Sheet:
    def __init__(self, source: Any, name: str) -> None:
        self.title, size = source.title, 0
        self.rows: list[list[str]] = []  # without empty cells at their ends
        self.doubts: dict[str, list[str]] = {}  # the cells that Excel may have made of text, by their reading
        source.reset_dimensions()  # some programs declare a wrong size, which would cut the table
        for cells in islice(source.iter_rows(), _MOST_ROWS):
            row = ["" if cell.value is None else self._text(cell) for cell in cells]
            _check_size(name, size := size + 8 * len(row) + sum(map(len, row)))
            while row and not row[-1]:
                row.pop()
            self.rows.append(row)
        while self.rows and not self.rows[-1]:
            self.rows.pop()
        widths = Counter(sum(map(bool, row)) for row in self.rows if row)
        # The usual number of filled cells in a row, and how many rows have it.
        self.width, self.height = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))

    def _text(self, cell: Any) -> str:
        value = cell.value
        if cell.data_type == "e":
            self.doubts.setdefault("errors as empty", []).append(f"{cell.coordinate}, {value}")
            return ""
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, int | float):
            return _number(value, cell.number_format)
        if not isinstance(value, str):
            is_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
            text = str(value.date() if is_day else value)
            self.doubts.setdefault("dates and times as ISO 8601", []).append(f"{cell.coordinate}, {text}")
            return text
        # Excel spells out control characters, as in _x000D_.
        text = re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
        return text.replace("\t", " ") if text.strip() else ""


def _number(value: float, number_format: str) -> str:
    """As the sheet shows it if the format is as plain as 000, 0.00 or 0%; otherwise in full."""
    if not (plain := _PLAIN_FORMAT.fullmatch(number_format)):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    digits, decimals, percent = len(plain[1]), len(plain[2] or ""), plain[3]
    width = (value < 0) + digits + bool(decimals) + decimals
    return f"{value * (100 if percent else 1):0{width}.{decimals}f}{percent}"


def _choose(sheets: list[_Sheet], name: str, announce: Callable[[str], None]) -> _Sheet:
    """The table, rather than the notes beside it."""
    best, *others = sorted(sheets, key=lambda sheet: min(sheet.width, 4) * sheet.height, reverse=True)
    for other in others:
        same_header = next(filter(None, other.rows)) == next(filter(None, best.rows))
        if other.width == best.width and (same_header or 2 * other.height > best.height):
            raise DataError(
                f"{name} has a table on the sheet {best.title!r} and another on {other.title!r}. "
                "Hide all sheets but one, or save each as a file of its own"
            )
    if others:
        titles = ", ".join(repr(sheet.title) for sheet in others)
        announce(f"{name}: read the sheet {best.title!r}, and not {titles:.200}. To read another, hide this")
    return best
