"""Cuts lines into cells. Quotes enclose a cell of CSV. Among tabs they are text, unless a tool put them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from seqsmith.data.inputs import QUOTED, File
from seqsmith.data.records import HEAD, Row, Tally
from seqsmith.errors import warn

Lines = Iterator[tuple[int, str]]

_ESCAPED = r'"(?:[^"\\]|\\.)*+"'  # as R and Spark write a cell
_AMONG_TABS = re.compile(rf"(?<![^\t\n])(?:{QUOTED}|{_ESCAPED})(?![^\t\n])")
_CR = "\ud80d"  # stands in for a CR, at which `csv` would end a row; no decoded text holds it


def parsed(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    """Each line may end in the CR of a CRLF."""
    csv.field_size_limit(2**31 - 1)  # a cell may be a whole document
    ended = (_hiding_cr(line) + "\n" if "\r" in line[:-1] else line + "\n" for line in lines)
    for cells in csv.reader(ended, delimiter=separator, skipinitialspace=separator != " ", strict=strict):
        yield [cell.replace(_CR, "\r") for cell in cells] if _CR in "".join(cells) else cells


def unquoted(cell: str) -> str:
    if re.fullmatch(QUOTED, cell):
        return cell[1:-1].replace('""', '"')
    return cell[1:-1].replace('\\"', '"') if re.fullmatch(_ESCAPED, cell) else cell


def csv_rows(file: File, lines: Lines, separator: str) -> Iterator[Row]:
    taken: list[tuple[int, str]] = []  # the lines of the row that is being read

    def take() -> Iterator[str]:
        for numbered in lines:
            taken.append(numbered)
            yield numbered[1]

    reader, broken = parsed(take(), separator, strict=True), Tally()
    while True:
        taken.clear()
        try:
            if (cells := next(reader, None)) is None:
                break
        except csv.Error as error:
            if len(taken) > 1 or not (cells := _typed_cells(taken[0][1].rstrip("\r"), separator)):
                raise file.fault(
                    taken[0][0],
                    f"a quoted cell does not end well ({error}). Close its quote, and write a quote inside "
                    "it twice",
                ) from None
            reader = parsed(take(), separator, strict=True)
        if len(taken) > 1:
            _refuse_stray_quotes(file, taken, cells, separator)
            broken.add(file.place(taken[0][0]))
        yield Row(taken[0][0], cells)
    broken.warn("read {} with a line break inside quotes", "row")


def tsv_rows(file: File, lines: Lines) -> Iterator[Row]:
    for number, line in lines:
        if '"' not in line:
            yield Row(number, line.rstrip("\r").split("\t"))
        elif _has_added_quotes(file, ahead := _ahead(number, line, lines)):
            yield from csv_rows(file, chain(ahead, lines), "\t")
        else:
            yield from (Row(at, own.rstrip("\r").split("\t")) for at, own in chain(ahead, lines))


def unquoted_lines(file: File, *, one_cell: bool = False) -> Lines:
    """The lines of a format whose cells hold no line break, without a spreadsheet's quotes.

    With `one_cell`, lines of speech keep theirs: those may all be quoted, but not only where they need it.
    """
    lines = file.lines()
    for number, line in lines:
        if '"' not in line:
            yield number, line
            continue
        ahead = _ahead(number, line, lines)
        quoted = (own for _, own in ahead if '"' in own and own != '""')
        is_speech = one_cell and not all(
            re.fullmatch(QUOTED, own) and re.search('[",]', own[1:-1]) for own in quoted
        )
        strips = not is_speech and _has_added_quotes(file, ahead)
        for at, own in chain(ahead, lines):
            yield at, _AMONG_TABS.sub(lambda cell: unquoted(cell[0]), own) if strips else own


def _hiding_cr(line: str) -> str:
    text = line.rstrip("\r")
    return text.replace("\r", _CR) + line[len(text) :]


def _typed_cells(line: str, separator: str) -> list[str]:
    """A person may put a space after a cell's quotes, or begin a cell with a quotation. None if unsure."""
    mark = re.escape(separator)
    cells = re.findall(f"(?: *+({QUOTED}|{_ESCAPED}) *+|([^{mark}]*+)){mark}", line + separator)
    if any(plain.count('"') % 2 for _, plain in cells):
        return []
    return [plain or unquoted(quoted) for quoted, plain in cells]


def _refuse_stray_quotes(
    file: File, taken: Sequence[tuple[int, str]], cells: list[str], separator: str
) -> None:
    """Two stray quotes swallow the rows between them, and that is still valid CSV.

    Prose has a space after its commas, and seldom as many of them on every line as the table has.
    """
    between = re.compile(re.escape(separator) + r"(?! )")
    counts = {len(between.findall(line)) for _, line in taken if line.rstrip("\r")}
    if counts == {len(cells) - 1} and any(cells[1:]) and file.reading.format not in ("csv", "tsv"):
        raise file.fault(
            taken[0][0],
            f"a quote opens here and closes on line {taken[-1][0]:,}, but each of these lines looks like a "
            f"row. Mend the quotes or, if they do enclose one cell, give --format csv or tsv",
        )


def _ahead(number: int, line: str, lines: Lines) -> list[tuple[int, str]]:
    """Lines from the first quote on, by which to tell what quotes mean. They end outside a quoted cell."""
    ahead = [(number, line), *islice(lines, 20 * HEAD)]
    quotes = sum(own.count('"') for _, own in ahead)
    while quotes % 2 and len(ahead) < 21 * HEAD and (more := next(lines, None)):
        ahead.append(more)
        quotes += more[1].count('"')
    return ahead


def _has_added_quotes(file: File, ahead: Sequence[tuple[int, str]]) -> bool:
    """A program quotes every cell, or all those with a quote, a tab, a line break or, in Excel, a comma."""
    first = ahead[0][0]
    text = "\n".join([*file.head[: first - 1], *(line.rstrip("\r") for _, line in ahead)])
    rest, insides = _AMONG_TABS.sub("0", text), [cell[1:-1] for cell in _AMONG_TABS.findall(text)]
    if file.sheet is not None or '"' in rest:
        return False
    # Two stray quotes also enclose the tabs and line breaks between them, but then rows lose their shape.
    if any("\t" in inside for inside in insides) or _odd_rows(rest) > _odd_rows(text):
        return _odd_rows(rest) < _odd_rows(text)
    if re.fullmatch(r"[\s\d.-]*", rest):  # all but the numbers are quoted
        return True
    insides = list(filter(None, insides)) or insides  # a row of one empty cell is quoted too
    if not all(re.search('[",\r\n]', own) and '"' not in own.replace('""', "") for own in insides):
        return False
    if any(inside == "," or re.search('["\r\n]', inside) for inside in insides):
        return True
    if "," not in rest and len(insides) < 3:
        warn(f"{file.place(first)}: the quotes around {insides[0]!r:.40} are taken for a spreadsheet's")
    return "," not in rest


def _odd_rows(text: str) -> int:
    widths = Counter(line.count("\t") for line in text.split("\n") if line.strip())
    return widths.total() - max((count for tabs, count in widths.items() if tabs), default=0)
