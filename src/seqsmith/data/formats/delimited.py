"""TSV and CSV, whatever the separator and the habits with quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Literal

from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import HEAD, QUOTED, File, Row, Rows, width_of
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, warn

NO_SEPARATOR = "\x1f"
_FORMS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_ESCAPED = r'"(?:[^"\\]|\\.)*+"'  # as R and Spark write a cell
_AMONG_TABS = re.compile(rf"(?<![^\t\n]){QUOTED}(?![^\t\n])")
_HABIT = 3  # so many quoted cells are no chance
_LONGEST_CELL = 2**31 - 1  # it may be a whole document


def read(file: File) -> Rows:
    separator = find_separator(file)
    if not separator:
        raise DataError(
            f"{file} has no columns: most of its lines hold no tab, comma or semicolon. "
            "Put a tab between the columns, give two aligned files, or name its format with --format"
        )
    return Rows(
        "Excel workbook" if file.suffix == ".xlsx" else _FORMS.get(separator, "CSV"), cut(file, separator)
    )


def declared_separator(file: File) -> str | None:
    """By Excel's own first line, which a second saving pads like a row."""
    declared = re.fullmatch(r'"?sep=([^"\r])"?[ \t,;|]*', "".join(file.lines.head[:1]), re.IGNORECASE)
    return declared and declared[1]


def find_separator(file: File, least_share: float = 0.5) -> str | None:
    """The one that gives most lines the same number of cells."""
    if declared := declared_separator(file):
        return declared
    has_tabs = file.share_with("\t") > (0 if file.suffix in (".tsv", ".xlsx") else least_share)
    if file.reading.format == "tsv" or has_tabs:
        return "\t"
    # On a tie the rarer character wins: a table with semicolons may have a comma in every row.
    shares = {separator: regularity(file, separator) for separator in "\t|;,"}
    separator, rival, *_ = sorted(shares, key=lambda separator: -shares[separator])
    if shares[separator] < least_share:
        return None
    if shares[rival] == shares[separator] and least_share <= 0.5:
        warn(
            f"{file}: took {separator!r} as the separator, but {rival!r} fits as well. "
            f"If that is the one, add a header, or the first line sep={rival}"
        )
    return separator


def regularity(file: File, separator: str) -> float:
    """The share of the first rows that have the usual number of cells, if that is more than one."""
    csv.field_size_limit(_LONGEST_CELL)
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        widths.update(map(len, csv.reader(_ended(file.sample), delimiter=separator, skipinitialspace=True)))
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def cut(file: File, separator: str) -> Iterator[Row]:
    """Every row. One that is or only looks empty has no filled cell."""
    skipped = bool(declared_separator(file))
    lines = enumerate(islice(file.lines, skipped, None), start=1 + skipped)
    rows = _at_tabs(file, lines) if separator == "\t" else _with_quotes(file, lines, separator)
    return (Row(row.line, [""] * len(row.cells)) if looks_blank("".join(row.cells)) else row for row in rows)


def tidy_lines(file: File, *, one_cell: bool = False) -> Iterator[tuple[int, str]]:
    """The numbered lines of a format whose cells hold no line break, without a spreadsheet's quotes.

    With `one_cell`, lines of speech keep theirs: those may all be quoted, but not only where they need it.
    """
    lines = enumerate(file.lines, start=1)
    for number, line in lines:
        if '"' in line:
            ahead = _ahead(number, line, lines)
            quoted = (own for _, own in ahead if '"' in own and own != '""')
            is_speech = one_cell and not all(
                re.fullmatch(QUOTED, own) and re.search('[",]', own[1:-1]) for own in quoted
            )
            strips = not is_speech and _has_added_quotes(file, ahead)
            for at, own in chain(ahead, lines):
                yield at, _AMONG_TABS.sub(lambda cell: unquoted(cell[0]), own) if strips else own
        else:
            yield number, line


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(QUOTED, cell) else cell


def _ended(lines: Iterable[str]) -> Iterator[str]:
    return (line.replace("\r", " ") + "\n" for line in lines)


def _ahead(number: int, line: str, lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """Lines from the first quote on, by which to tell what quotes mean. They end outside a quoted cell."""
    ahead = [(number, line), *islice(lines, 20 * HEAD)]
    quotes = sum(own.count('"') for _, own in ahead)
    while quotes % 2 and len(ahead) < 21 * HEAD and (more := next(lines, None)):
        ahead.append(more)
        quotes += more[1].count('"')
    return ahead


def _at_tabs(file: File, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    for number, line in lines:
        if '"' not in line:
            yield Row(number, line.split("\t"))
        elif _has_added_quotes(file, ahead := _ahead(number, line, lines)):
            yield from _with_quotes(file, chain(ahead, lines), "\t")
        else:
            yield from (Row(at, own.split("\t")) for at, own in chain(ahead, lines))


def _with_quotes(file: File, lines: Iterable[tuple[int, str]], separator: str) -> Iterator[Row]:
    taken: list[tuple[int, str]] = []  # the lines of the row that is being read

    def take() -> Iterator[str]:
        for numbered in lines:
            taken.append(numbered)
            yield numbered[1]

    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(_ended(take()), delimiter=separator, skipinitialspace=separator != " ", strict=True)
    broken = first_broken = 0
    while True:
        taken.clear()
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if len(taken) > 1 or not (cells := _typed_cells(taken[0][1], separator)):
                raise file.fault(
                    taken[0][0],
                    f"a quoted cell does not end well ({error}). Close its quote, and write a quote inside "
                    "it twice",
                ) from None
        if cells is None:
            break
        if len(taken) > 1:
            _refuse_stray_quotes(file, taken, cells, separator)
            broken, first_broken = broken + 1, first_broken or taken[0][0]
        yield Row(taken[0][0], cells)
    if broken:
        warn(
            f"{file}: {counted(broken, 'row')} with a line break inside quotes; the first is at "
            f"line {first_broken:,}"
        )


def _refuse_stray_quotes(
    file: File, taken: Sequence[tuple[int, str]], cells: list[str], separator: str
) -> None:
    """Two stray quotes swallow the rows between them, and that is still valid CSV.

    Prose has a space after its commas, and seldom as many of them on every line as the table has.
    """
    between = re.compile(re.escape(separator) + r"(?! )")
    counts = {len(between.findall(line)) for _, line in taken if line}
    if counts == {len(cells) - 1} and width_of(cells) > 1 and file.reading.format not in ("csv", "tsv"):
        raise file.fault(
            taken[0][0],
            f"a quote opens here and closes on line {taken[-1][0]:,}, but each of these lines looks like a "
            f"row. Mend the quotes or, if they do enclose one cell, give --format csv or tsv",
        )


def _typed_cells(line: str, separator: str) -> list[str]:
    """A person may put a space after a cell's quotes, or begin a cell with a quotation. None if unsure."""
    mark = re.escape(separator)
    cells = re.findall(f"(?: *+({QUOTED}) *+| *+({_ESCAPED}) *+|([^{mark}]*+)){mark}", line + separator)
    if any(plain.count('"') % 2 for *_, plain in cells):
        return []
    return [
        plain or unquoted(quoted) or escaped[1:-1].replace('\\"', '"') for quoted, escaped, plain in cells
    ]


def _has_added_quotes(file: File, lines: Sequence[tuple[int, str]]) -> bool:
    """A program quotes every cell, or all those with a quote, a tab, a line break or, in Excel, a comma."""
    above = file.lines.head[: lines[0][0] - 1]
    text = "\n".join([*above, *(line for _, line in lines)])
    rest, insides = _AMONG_TABS.sub("0", text), [cell[1:-1] for cell in _AMONG_TABS.findall(text)]
    if file.suffix == ".xlsx" or not insides:
        return False
    doubt = (
        f"{file.place(lines[0][0])}: the quotes around {insides[0]!r:.40} are read as text. If a spreadsheet "
        "added them, save the table as .xlsx or CSV"
    )
    if '"' in rest:
        if len(insides) >= max(text.count("\t"), _HABIT) and "\t" in text:
            warn(doubt)
        return False
    # Two stray quotes also enclose the tabs and line breaks between them, but then rows lose their shape.
    if any("\t" in inside for inside in insides) or _odd_rows(rest) > _odd_rows(text):
        return _odd_rows(rest) < _odd_rows(text)
    if re.fullmatch(r"[\s\d.-]*", rest):
        return True
    insides = list(filter(None, insides)) or insides  # a row of one empty cell is quoted too
    if not all(re.search('[",\n]', inside) for inside in insides):
        return False
    if any(inside == "," or re.search('["\n]', inside) for inside in insides):
        return True
    if "," not in rest and len(insides) < _HABIT:
        warn(doubt)
    return "," not in rest and len(insides) >= _HABIT


def _odd_rows(text: str) -> int:
    widths = Counter(line.count("\t") for line in text.split("\n") if line.strip())
    return widths.total() - max((count for tabs, count in widths.items() if tabs), default=0)


def one_column(file: File) -> Iterator[Row]:
    """Each line as one cell, without the quotes and the empty columns that a spreadsheet adds."""
    if file.reading.format == "lines":
        return (Row(number, [line]) for number, line in enumerate(file.lines, start=1))
    if not is_sheet(file):
        return (Row(number, [line]) for number, line in tidy_lines(file, one_cell=True))
    separator = sheet_separator(file)
    top = first_rows(file, separator)
    filled = {place for cells in top for place, own in enumerate(cells) if own.strip()}
    if len(filled) > 1 or (
        separator != "	" and all(len(cells) < 2 for cells in top)
    ):  # any separator is text
        if separator == "\t":
            return (Row(number, [line]) for number, line in tidy_lines(file, one_cell=True))
        separator, filled = NO_SEPARATOR, set()
    start = min(filled, default=0)
    return (
        Row(line, [separator.join(cells[start : width_of(cells)])]) for line, cells, _ in cut(file, separator)
    )


def is_sheet(file: File) -> bool:
    is_named = file.suffix in (".csv", ".tsv", ".xlsx") or file.reading.format in ("csv", "tsv")
    return is_named or bool(declared_separator(file))


def sheet_separator(file: File) -> str:
    """Of a sheet that may have one column only."""
    common = (mark for mark in "\t;" if 2 * sum(mark in line for line in file.sample) >= len(file.sample))
    usual = (mark for mark in common if regularity(file, mark) >= regularity(file, ","))
    is_csv = (file.reading.format or file.suffix[1:]) == "csv"
    return declared_separator(file) or (next(usual, ",") if is_csv else "\t")


def first_rows(file: File, separator: str) -> list[list[str]]:
    """Leniently, and without using up the file."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = _ended(file.sample[bool(declared_separator(file)) :])
    quoting: Literal[0, 3] = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", quoting=quoting))
