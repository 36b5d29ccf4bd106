"""Cuts TSV and CSV text into rows of cells, whatever its separator and its habits with quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from seqsmith.data.normalisation import looks_blank
from seqsmith.data.sources import counted
from seqsmith.data.streams import suffix
from seqsmith.errors import DataError, warn

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_LINES_SAMPLED = 1000
_NO_SEPARATOR = "\x1f"
_ESCAPED_CELL = r'"(?:[^"\\]|\\.)*+"'  # as R and Spark write it

QUOTED_CELL = r'"(?:[^"]|"")*+"'
_AMONG_TABS = re.compile(rf"(?<![^\t\n]){QUOTED_CELL}(?![^\t\n])")
_FEWEST_TO_BE_A_HABIT = 3


class Row(NamedTuple):
    line: int
    cells: list[str]


def width_of(cells: Sequence[str]) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def refuse_wider(path: Path, rows: Sequence[Row], width: int) -> None:
    if wide := next((row for row in rows if width_of(row.cells) > width), None):
        raise DataError(
            f"{path}, line {wide.line:,}: {width_of(wide.cells)} cells where the other rows have {width}. "
            "Take the separator out of the text, or put that cell in double quotes"
        )


def regularity(rows: Sequence[Row]) -> float:
    """The share of rows, below any title, that have the usual number of cells, if that is more than one."""
    counts = [len(row.cells) for row in rows if width_of(row.cells)]
    title = len(counts) - len(list(dropwhile(lambda count: count == 1, counts)))
    return _share_of_usual(counts[title:] if 2 * title < len(counts) else counts)


def _share_of_usual(widths: Iterable[int]) -> float:
    counts = Counter(widths)
    return max((count for width, count in counts.items() if width > 1), default=0) / max(counts.total(), 1)


def mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) > max(0.9 * len(answers), 1)


def _sample(text: str) -> list[str]:
    return [line for line in text.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED] if line.strip()]


def share_with(text: str, separator: str) -> float:
    lines = _sample(text)
    return sum(separator in line.strip(separator) for line in lines) / max(len(lines), 1)


def declared_separator(text: str) -> str | None:
    """By Excel's own first line, which a second saving pads like a row."""
    declared = re.match(r'"?sep=([^"\r\n])"?[ \t,;|]*\n', text, re.IGNORECASE)
    return declared and declared[1]


def separated_rows(path: Path, text: str) -> tuple[list[Row], str]:
    separator = declared_separator(text) or _find_separator(path, text)
    rows = _cut(path, text, separator)
    warn_of_line_breaks(path, rows)
    return rows, "Excel workbook" if suffix(path) == ".xlsx" else _SEPARATORS.get(separator, "CSV")


def warn_of_line_breaks(path: Path, rows: Sequence[Row]) -> None:
    """Two stray quotes swallow the rows between them, and that is still valid CSV."""
    if broken := [row.line for row in rows if any("\n" in cell for cell in row.cells)]:
        warn(
            f"{path}: {counted(len(broken), 'row')} with a line break inside quotes, which is read as a "
            f"space; the first is at line {broken[0]:,}"
        )


def rows_of_any_width(path: Path, text: str) -> list[Row]:
    """Of a sheet that may have one column only, from its first filled column; none if it is no valid CSV."""
    lines = _sample(text)
    usual = (mark for mark in "\t;" if 2 * sum(mark in line for line in lines) >= len(lines))
    separator = declared_separator(text) or (next(usual, ",") if suffix(path) == ".csv" else "\t")
    try:
        rows = _cut(path, text, separator)
    except DataError:
        return []
    firsts = (next((place for place, cell in enumerate(row.cells) if cell.strip()), None) for row in rows)
    start = min((place for place in firsts if place is not None), default=0)
    return [Row(line, cells[start:]) for line, cells in rows] if start else rows


def rows_of_one_cell(path: Path, text: str) -> list[Row]:
    """Of a CSV file of one column, which leaves bare any separator but its own; none if it is not valid."""
    with suppress(DataError):
        return [Row(line, [_NO_SEPARATOR.join(cells)]) for line, cells in _cut(path, text, _NO_SEPARATOR)]
    return []


def _cut(path: Path, text: str, separator: str) -> list[Row]:
    rows = _cut_at(path, text, separator)
    return [Row(row.line, []) if _only_looks_filled(row) else row for row in rows]


def _only_looks_filled(row: Row) -> bool:
    return all(map(looks_blank, row.cells)) and width_of(row.cells) > 0


def _cut_at(path: Path, text: str, separator: str) -> list[Row]:
    skipped = bool(declared_separator(text))
    text = text.partition("\n")[2] if skipped else text
    lines = text.removesuffix("\n").split("\n")
    if separator == "\t" and not has_added_quotes(path, text):
        return [Row(number, line.split("\t")) for number, line in enumerate(lines, start=1 + skipped)]
    _allow_cells_of(len(text))
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    rows: list[Row] = []
    while (done := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            if reader.line_num > done + 1 or not (cells := _typed_cells(lines[done], separator)):
                raise DataError(
                    f"{path}, line {done + 1 + skipped:,}: a quoted cell does not end well ({error}). "
                    "Close its quote, and write a quote inside it twice"
                ) from None
        rows.append(Row(done + 1 + skipped, cells))
    return rows


def _typed_cells(line: str, separator: str) -> list[str]:
    """A person may put a space after a cell's quotes, or begin a cell with a quotation. None if unsure."""
    mark = re.escape(separator)
    cell = f" *+({QUOTED_CELL}) *+| *+({_ESCAPED_CELL}) *+|([^{mark}]*+)"
    cells = re.findall(f"(?:{cell}){mark}", line + separator)
    if any(plain.count('"') % 2 for *_, plain in cells):
        return []
    return [
        plain or unquoted(quoted) or escaped[1:-1].replace('\\"', '"') for quoted, escaped, plain in cells
    ]


def _find_separator(path: Path, text: str) -> str:
    if share_with(text, "\t") > 0.5 or (suffix(path) in (".tsv", ".xlsx") and "\t" in text):
        return "\t"
    lines = [line.replace("\r", " ") for line in _sample(text)]
    _allow_cells_of(len(text))

    def fit(separator: str) -> float:
        with suppress(csv.Error):
            reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
            return _share_of_usual(map(len, reader))
        return 0

    # On a tie the rarer character wins: a table with semicolons may have a comma in every row.
    shares = {separator: fit(separator) for separator in "\t|;,"}
    separator, rival, *_ = sorted(shares, key=lambda separator: -shares[separator])
    if shares[separator] < 0.5:
        raise DataError(
            f"{path} has no columns: most of its lines hold no tab, comma or semicolon. "
            "Put a tab between the columns, or give two aligned files"
        )
    if shares[rival] == shares[separator]:
        warn(
            f"{path}: took {separator!r} as the separator, but {rival!r} fits as well. "
            f"If that is the one, add a header, or the first line sep={rival}"
        )
    return separator


def _allow_cells_of(size: int) -> None:
    """A cell may be a whole document. The limit is the process's, so it is only ever raised."""
    csv.field_size_limit(max(csv.field_size_limit(), min(size + 1, 2**31 - 1)))


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED_CELL, cell) else cell


def has_added_quotes(path: Path, text: str) -> bool:
    """A program quotes every cell, or all those with a quote, a tab, a line break or, in Excel, a comma."""
    if '"' not in text or suffix(path) == ".xlsx":
        return False
    rest = _AMONG_TABS.sub("0", text)
    insides = [cell[1:-1] for cell in _AMONG_TABS.findall(text)]
    if '"' in rest:
        if len(insides) >= max(text.count("\t"), _FEWEST_TO_BE_A_HABIT) and "\t" in text:
            line = rest.count("\n", 0, rest.index('"')) + 1
            warn(
                f"{path}: the quotes around its cells are read as text, as near line {line:,} there is one "
                "that no spreadsheet writes. If they are not text, save the table as .xlsx or CSV"
            )
        return False
    # Two stray quotes also enclose the tabs and line breaks between them, but then rows lose their shape.
    if any("\t" in inside for inside in insides):
        return _odd_rows(rest) < _odd_rows(text)
    if _odd_rows(rest) > _odd_rows(text):
        return False
    if re.fullmatch(r"[\s\d.-]*", rest):
        return True
    insides = list(filter(None, insides)) or insides  # a row of one empty cell is quoted too
    if not all(re.search('[",\n]', inside) for inside in insides):
        return False
    if any(inside == "," or re.search('["\n]', inside) for inside in insides):
        return True
    if "," in rest:
        return False
    if len(insides) < _FEWEST_TO_BE_A_HABIT:
        line = text.count("\n", 0, text.index('"')) + 1
        warn(
            f"{path}, line {line:,}: the quotes around {insides[0]!r:.40} are read as text. If a "
            "spreadsheet added them, save the table as .xlsx or CSV"
        )
    return len(insides) >= _FEWEST_TO_BE_A_HABIT


def without_added_quotes(path: Path, text: str) -> str:
    """For formats whose cells never hold a tab or a line break."""
    if not has_added_quotes(path, text):
        return text
    return _AMONG_TABS.sub(lambda cell: cell[0] if re.search("[\t\n]", cell[0]) else unquoted(cell[0]), text)


def without_quoted_lines(path: Path, text: str) -> str:
    """Of one column, saved as text. Lines of speech may all be quoted, but not only where they need it."""
    quoted = (line for line in text.split("\n") if '"' in line and line != '""')
    if all(re.fullmatch(QUOTED_CELL, line) and re.search('[",]', line[1:-1]) for line in quoted):
        return without_added_quotes(path, text)
    return text


def _odd_rows(text: str) -> int:
    widths = Counter(line.count("\t") for line in text.split("\n") if line.strip())
    return widths.total() - max((count for tabs, count in widths.items() if tabs), default=0)
