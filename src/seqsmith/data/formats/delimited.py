"""TSV and CSV, whatever the separator, and the sheet of a workbook."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from seqsmith.data.cells import width_of
from seqsmith.data.formats import quoting
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import Row, Rows
from seqsmith.errors import DataError

SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".xlsx": "tsv"}
DECLARATION = re.compile(r'"?sep=([^"\r])"?[ \t,;|]*', re.IGNORECASE)  # a second saving pads it like a row
_FORMS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_NO_SEPARATOR = "\x1f"


def read(file: File) -> Rows:
    if not (separator := find_separator(file)):
        raise DataError(
            f"{file} has no columns: most of its lines hold no tab, comma or semicolon. Put a tab between "
            "the columns, give two aligned files, or name its format, as in --format lexicon"
        )
    _refuse_a_rival(file, separator)
    return Rows("Excel workbook" if file.sheet else _FORMS.get(separator, "CSV"), cut(file, separator))


def is_sheet(file: File) -> bool:
    """By its suffix, --format or Excel's own first line."""
    return file.suffix in SUFFIXES or file.reading.format in ("csv", "tsv") or bool(declared_separator(file))


def declared_separator(file: File) -> str | None:
    declared = DECLARATION.fullmatch("".join(file.head[:1]))
    return declared and declared[1]


def find_separator(file: File, least_share: float = 0.5) -> str | None:
    """The one that gives most lines the same number of cells. On a tie, the one that is rarer in text."""
    if declared := declared_separator(file):
        return declared
    if file.reading.format == "tsv" or file.share_with("\t") > least_share * (
        file.suffix not in (".tsv", ".xlsx")
    ):
        return "\t"
    separator = max("\t|;,", key=lambda own: regularity(file, own))
    return separator if regularity(file, separator) >= least_share else None


def sheet_separator(file: File) -> str:
    """Of a sheet that may have one column only."""
    if (file.reading.format or file.suffix[1:]) == "csv":
        return find_separator(file) or ","
    return declared_separator(file) or "\t"


def regularity(file: File, separator: str) -> float:
    """The share of the first rows that have the usual number of cells, if that is more than one."""
    widths = Counter(map(len, quoting.parsed(file.sample, separator)))
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def first_rows(file: File, separator: str) -> list[list[str]]:
    """Leniently, and without using up the file."""
    lines = file.sample[bool(declared_separator(file)) :]
    return (
        [line.split("\t") for line in lines] if separator == "\t" else list(quoting.parsed(lines, separator))
    )


def filled_columns(file: File, separator: str) -> set[int]:
    return {place for cells in first_rows(file, separator) for place, own in enumerate(cells) if own.strip()}


def cut(file: File, separator: str) -> Iterator[Row]:
    """Every row. One that is or only looks empty has no filled cell."""
    lines = islice(enumerate(file.written, start=1), bool(declared_separator(file)), None)
    if separator != "\t":
        rows = quoting.csv_rows(file, lines, separator)
    elif sheet := file.sheet:
        rows = (Row(number, sheet[number - 1] if line else [""]) for number, line in lines)
    else:
        rows = quoting.tsv_rows(file, lines)
    return (Row(row.line, [""] * len(row.cells)) if looks_blank("".join(row.cells)) else row for row in rows)


def one_column(file: File) -> Iterator[Row]:
    """Each line as one cell, without the quotes and the empty columns that a spreadsheet adds."""
    if file.reading.format == "lines":
        return (Row(number, [line]) for number, line in file.lines())
    separator = sheet_separator(file) if is_sheet(file) else None
    filled = filled_columns(file, separator) if separator else set()
    if not separator or (separator == "\t" and len(filled) > 1):
        return (Row(number, [line]) for number, line in quoting.unquoted_lines(file, one_cell=True))
    if len(filled) > 1 or (separator != "\t" and not regularity(file, separator)):
        separator, filled = _NO_SEPARATOR, set()  # any separator is text
    start = min(filled, default=0)
    return (
        Row(line, [separator.join(cells[start : width_of(cells)])]) for line, cells, _ in cut(file, separator)
    )


def _refuse_a_rival(file: File, separator: str) -> None:
    """A mark that is followed by a space, or stands inside a number, is text."""
    if separator == "\t" or file.reading.format or declared_separator(file):
        return
    for rival in "|;,".replace(separator, ""):
        bare = re.compile(rf"(?<!\d)[{rival}](?! )|[{rival}](?![ \d])")
        if regularity(file, rival) == regularity(file, separator) and all(map(bare.search, file.sample)):
            raise DataError(
                f"{file}, line 1: {separator!r} and {rival!r} both fit as the separator. For {separator!r}, "
                f"give --format csv; for {rival!r}, add a header, or the first line sep={rival}"
            )
