"""Cuts TSV and CSV text into rows of cells, whatever its separator and its habits with quotes."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.sources import counted

_SEPARATORS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_LINES_SAMPLED = 1000
_QUOTED_CELL = r'"(?:[^"\t]|"")*+"'


class Row(NamedTuple):
    line: int
    cells: list[str]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _sample(text: str) -> list[str]:
    return [line for line in text.split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED] if line.strip()]


def share_with(text: str, separator: str) -> float:
    lines = _sample(text)
    return sum(separator in line.strip(separator) for line in lines) / max(len(lines), 1)


def separated_rows(path: Path, text: str) -> tuple[list[Row], str]:
    # A cell may be a whole document. The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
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
    if share_with(text, "\t") > 0.5 or (suffix(path) == ".tsv" and "\t" in text):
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
