"""CoNLL columns: a token and its tags on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from seqsmith.data.formats.delimited import tidy_lines
from seqsmith.data.records import Ahead, File, Row, Rows
from seqsmith.data.sources import counted
from seqsmith.data.tags import is_marked
from seqsmith.errors import DataError, warn

DOCUMENT_START = "-DOCSTART-"
_LONGEST_TITLE = 5  # lines


def has_columns(file: File) -> bool:
    """Rather than a sentence on each line."""
    split = _splitter(file)
    lines = "\n".join(file.lines.head).strip().split("\n")
    widths = Counter(len(split(line)) for line in lines if not line.startswith(("# ", DOCUMENT_START)))
    breaks = widths.pop(0, 0)
    width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
    is_regular = width > 1 and count > 0.8 * widths.total()
    return file.suffix.startswith(".conll") or (is_regular and (breaks > 0 or split is _split_at_tabs))


def read(file: File) -> Rows:
    """Without comments. A row with no cells ends a sentence."""
    split = _splitter(file)
    lines = tidy_lines(file) if split is _split_at_tabs else enumerate(file.lines, start=1)
    rows = Ahead(
        Row(number, [] if line.startswith(DOCUMENT_START) else split(line)) for number, line in lines
    )
    filled = [row for row in rows.head if row.cells]
    plain = [row for row in filled if not row.cells[0].startswith("#")] or filled
    widths = Counter(len(row.cells) for row in plain)
    width = max(widths, key=lambda width: (widths[width], width), default=2)
    if width < 2 or 2 * widths[width] < widths.total():
        raise DataError(
            f"{file} has {'one column' if width < 2 else 'no regular columns'}. Give a token and its tag on "
            "each line, or two aligned files of tokens and tags; if it is CSV, give --format csv"
        )
    tags = {row.cells[-1] for row in plain if len(row.cells) == width}
    above, first = next(((at, row.line) for at, row in enumerate(plain) if len(row.cells) == width), (0, 0))
    # Only an empty line tells a title from a broken row.
    if not 0 < above <= _LONGEST_TITLE or rows.head[first - 2].cells:
        first = 0
    else:
        warn(f"{file}: skipped {counted(above, 'row')} above the table")
    below = (row for row in rows if row.line >= first)
    return Rows("CoNLL columns", _token_rows(file, below, width, tags, split is _split_at_tabs))


def _splitter(file: File) -> Callable[[str], list[str]]:
    rows = [line.rstrip() for line in file.sample if not line.startswith(("# ", DOCUMENT_START))]
    return _split_at_tabs if 2 * sum("\t" in row for row in rows) > len(rows) else _split_at_spaces


def _split_at_tabs(line: str) -> list[str]:
    return line.rstrip().split("\t") if line.strip() else []


def _split_at_spaces(line: str) -> list[str]:
    """Not split(): a token may be a no-break or an ideographic space."""
    token, mark, tag = line.partition(" -X- _ ")  # Label Studio's, whose labels may hold spaces
    if mark:
        return [token, "-X-", "_", tag.strip()]
    return re.findall("[^ \t]+", line) if line.strip() else []


def _token_rows(file: File, rows: Iterator[Row], width: int, tags: set[str], tabs: bool) -> Iterator[Row]:
    is_inside, doubtful, first = False, 0, 0
    for row in rows:
        cells = row.cells
        if cells and cells[0].startswith("#") and _is_comment(cells, width, tags, tabs, is_inside):
            is_plain = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
            if is_inside or len(cells) == width or not is_plain:
                doubtful, first = doubtful + 1, first or row.line
            continue
        if cells and len(cells) != width:
            raise file.fault(
                row.line,
                f"{counted(len(cells), 'column')} where the other rows have {width}. Mend the row; an empty "
                "line ends a sentence",
            )
        if is_inside := bool(cells):
            tags.add(cells[-1])
        yield row
    if doubtful:
        warn(f"{file}: took {counted(doubtful, 'line')} with # for a comment; the first is line {first:,}")


def _is_comment(cells: Sequence[str], width: int, tags: set[str], tabs: bool, is_inside: bool) -> bool:
    """Of a line that begins with #. A token's row is none, even with too few or too many columns."""
    if len(cells) == width:
        # `# a` may be a comment or the token # with its tag. Inside a sentence it can only be the token.
        is_tag = cells[-1] in tags or cells[-1] == "#" or is_marked(cells[-1])
        return not (is_inside or is_tag) and (cells[0].startswith("# ") if tabs else cells[0] == "#")
    words = " ".join(cells).split()
    if is_inside:
        return words[0] == "#" and len(words) > 1 and tags.isdisjoint(words[1:width])
    return words[0] == "#" or tags.isdisjoint(words[1:width])
