"""Reads CoNLL columns: a token and its tags on each line."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from seqsmith.data.columns import (
    LONGEST_TITLE,
    Column,
    applicable,
    as_names,
    below_title,
    chosen_places,
    is_header,
    without_header,
)
from seqsmith.data.formats.delimited import Row, without_added_quotes
from seqsmith.data.sources import counted
from seqsmith.data.streams import suffix
from seqsmith.data.tags import is_marked, tags_come_first
from seqsmith.errors import DataError, warn

TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "character", "text", "sentence")
TAG_NAMES = re.findall(
    r"\w+", "tag tags label labels ner_tags ner_tag ner entity bio iob pos_tags pos_tag pos upos slots slot"
)
DOCUMENT_START = "-DOCSTART-"

WORD_NUMBER = re.compile(r"\d{1,18}(?:[-.]\d{1,18})?")  # 7, a range such as 1-2, or a node such as 1.1
_LINES_SAMPLED = 1000


def tag_columns(token_column: str | None, tag_column: str | None) -> list[Column]:
    return [Column("token", TOKEN_NAMES, token_column, True), Column("tag", TAG_NAMES, tag_column, True)]


def has_columns(path: Path, text: str) -> bool:
    """Rather than a sentence on each line."""
    lines = [line for line in first_lines(text) if not line.startswith(("# ", DOCUMENT_START))]
    split = _splitter(lines)
    widths = Counter(len(split(line)) for line in lines)
    breaks = widths.pop(0, 0)
    width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
    regular = width > 1 and count > 0.8 * widths.total()
    return suffix(path).startswith(".conll") or (regular and (breaks > 0 or split is _split_at_tabs))


def column_sentences(path: Path, text: str, columns: Sequence[Column]) -> tuple[list[list[Row]], str]:
    """Each row's cells are its token and its tag. Also says which columns those were."""
    split = _splitter(first_lines(text))
    text = without_added_quotes(path, text) if split is _split_at_tabs else text
    lines = [Row(number, split(line)) for number, line in enumerate(text.split("\n"), start=1)]
    plain = [row.cells for row in lines if row.cells and not row.cells[0].startswith(("#", DOCUMENT_START))]
    widths = Counter(map(len, plain)) or Counter(len(row.cells) for row in lines if row.cells)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    if width < 2 or 2 * widths[width] < widths.total():
        fault = "one column" if width < 2 else "no regular columns"
        raise DataError(
            f"{path} has {fault}. Give a token and its tag on each line, or two aligned files of tokens "
            "and tags; if it is CSV, name it .csv"
        )
    names, lines = _split_header(path, lines, width, columns)
    columns = applicable(columns, names, width)
    tags = {cells[-1] for cells in plain if len(cells) == width}
    sentences = sentences_of(_token_rows(path, lines, width, tags, tabs=split is _split_at_tabs))
    if not sentences:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")
    numbered = width > 2 and columns[0].chosen != "1" and _are_numbered(sentences)
    if numbered and len(sentences) == 1:
        sentences = _cut_by_numbers(sentences[0])
    chosen = chosen_places(path, columns, names, width, f"; give a number from 1 to {width}")
    token, tag = (
        chosen.get(role, next((names.index(name) for name in usual if name in names), None))
        for role, usual, *_ in columns
    )
    if token is None and tag is None and width - numbered == 2:
        sides = ([row.cells[side] for sentence in sentences for row in sentence] for side in (-2, -1))
        tag = width - 1 - tags_come_first(*sides)
    if token is None:
        token = next(place for place in range(numbered, width) if place != tag)
    if tag is None:
        tag = next(place for place in reversed(range(width)) if place != token)
    if token == tag:
        raise DataError(
            f"{path}: the tokens and the tags are both column {tag + 1}; set --token-column and --tag-column"
        )
    picked = [[Row(line, [cells[token], cells[tag]]) for line, cells in sentence] for sentence in sentences]
    return picked, f"CoNLL columns, tokens in column {token + 1} and tags in column {tag + 1}"


def _splitter(lines: Iterable[str]) -> Callable[[str], list[str]]:
    rows = [line.rstrip() for line in lines if line.strip() and not line.startswith(("# ", DOCUMENT_START))]
    return _split_at_tabs if 2 * sum("\t" in row for row in rows) > len(rows) else _split_at_spaces


def _split_at_tabs(line: str) -> list[str]:
    return line.rstrip().split("\t") if line.strip() else []


def _split_at_spaces(line: str) -> list[str]:
    """Not split(): a token may be a no-break or an ideographic space."""
    return re.findall("[^ \t]+", line) if line.strip() else []


def _split_header(
    path: Path, lines: list[Row], width: int, columns: Sequence[Column]
) -> tuple[list[str], list[Row]]:
    """The names of the columns, if there are any, and the lines of data."""
    rows = [row for row in lines if row.cells and not row.cells[0].startswith(("#", DOCUMENT_START))]
    above = next((above for above, row in enumerate(rows) if len(row.cells) == width), None)
    if above is None or above > LONGEST_TITLE:
        return [], lines
    start, names = rows[above].line - 1, as_names(rows[above].cells, columns)
    has_header = is_header(names, columns)
    # Without a header, only an empty line tells a title from a broken row.
    if not has_header and (not above or lines[start - 1].cells):
        return [], lines
    below_title(path, rows, above)
    if not has_header:
        return [], lines[start:]
    kept = {row.line for row in without_header(path, lines[start:])}
    return names, [row if row.line in kept else Row(row.line, []) for row in lines[start:]]


def _are_numbered(sentences: Sequence[Sequence[Row]]) -> bool:
    """Whether the first column counts words or sentences, rather than holding tokens that are digits."""
    if not all(WORD_NUMBER.fullmatch(row.cells[0]) for sentence in sentences for row in sentence):
        return False
    steps = [
        _number(row) - _number(before)
        for each in sentences
        for before, row in pairwise(each)
        if _number(row) > 1
    ]
    return 10 * sum(step in (0, 1) for step in steps) >= 9 * len(steps)


def _number(row: Row) -> float:
    return float(re.split("[-.]", row.cells[0])[0])


def _cut_by_numbers(rows: Sequence[Row]) -> list[list[Row]]:
    """Without empty lines, a sentence begins where its own number changes or that of the words falls."""
    numbers = [row.cells[0] for row in rows]
    if len(set(numbers)) < len(numbers) and all(_number(a) <= _number(b) for a, b in pairwise(rows)):
        return cut(rows, lambda before, row: before.cells[0] != row.cells[0])
    return cut(rows, lambda before, row: _number(row) < _number(before) or row.cells[0] == before.cells[0])


def _token_rows(
    path: Path, lines: Sequence[Row], width: int, tags: set[str], *, tabs: bool
) -> Iterator[Row | None]:
    """None between sentences."""
    inside, doubtful = False, []
    for row in lines:
        cells = row.cells
        if not cells or cells[0].partition(" ")[0] == DOCUMENT_START:
            inside = False
            yield None
            continue
        if cells[0].startswith("#") and _is_comment(cells, width, tags, tabs, inside):
            is_plain = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
            doubtful += [row.line] * (inside or len(cells) == width or not is_plain)
            continue
        if len(cells) != width:
            raise DataError(
                f"{path}, line {row.line:,}: {counted(len(cells), 'column')} where the other rows have "
                f"{width}. Mend the row; an empty line ends a sentence"
            )
        inside = True
        yield row
    if doubtful:
        warn(
            f"{path}: took {counted(len(doubtful), 'line')} with # for a comment; the first is line "
            f"{doubtful[0]:,}"
        )


def _is_comment(cells: Sequence[str], width: int, tags: set[str], tabs: bool, inside: bool) -> bool:
    """Of a line that begins with #. A token's row is none, even with too few or too many columns."""
    if len(cells) == width:
        # `# a` may be a comment or the token # with its tag. Inside a sentence it can only be the token.
        is_tag = cells[-1] in tags or cells[-1] == "#" or is_marked(cells[-1])
        return not (inside or is_tag) and (cells[0].startswith("# ") if tabs else cells[0] == "#")
    words = " ".join(cells).split()
    if inside:
        return words[0] == "#" and len(words) > 1 and tags.isdisjoint(words[1:width])
    return words[0] == "#" or tags.isdisjoint(words[1:width])


def first_lines(text: str) -> list[str]:
    return text.strip().split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]


def sentences_of(rows: Iterable[Row | None]) -> list[list[Row]]:
    return [list(filter(None, group)) for real, group in groupby(rows, key=bool) if real]


def cut(rows: Sequence[Row], between: Callable[[Row, Row], bool]) -> list[list[Row]]:
    starts = [place for place, pair in enumerate(pairwise(rows), start=1) if between(*pair)]
    return [list(rows[start:end]) for start, end in pairwise([0, *starts, len(rows)])]
