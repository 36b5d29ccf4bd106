"""Reads files of one token a line: CoNLL columns and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from seqsmith.errors import DataError, SettingError, warn
from seqsmith.text.labelling.schemes import is_marked, tags_come_first
from seqsmith.text.separated import Row, suffix
from seqsmith.text.sources import counted
from seqsmith.text.tables import LONGEST_TITLE

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
FORM, MISC = 1, 9
TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "character", "text", "sentence")
TAG_NAMES = re.findall(
    r"\w+", "tag tags label labels ner_tags ner_tag ner entity bio iob pos_tags pos_tag pos upos slots slot"
)
DOCUMENT_START = "-DOCSTART-"

_CONLLU_ID = re.compile(r"\d+(?:[-.]\d+)?")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_LINES_SAMPLED = 1000


def _sample(text: str) -> list[str]:
    return text.strip().split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]


def is_conllu(path: Path, text: str) -> bool:
    lines = [line.strip() for line in _sample(text) if line.strip() and not line.startswith("#")]
    # Also with spaces for tabs, which is then reported: read as columns, its tags would be MISC.
    rows = [line.split("\t" if "\t" in line else None) for line in lines]
    fitting = sum(
        len(cells) == len(CONLLU_COLUMNS) and bool(_CONLLU_ID.fullmatch(cells[0])) for cells in rows
    )
    return suffix(path) == ".conllu" or 2 * fitting > len(rows)


def has_columns(path: Path, text: str) -> bool:
    """Rather than a sentence on each line."""
    lines = [line for line in _sample(text) if not line.startswith(("# ", DOCUMENT_START))]
    split = _splitter(lines)
    widths = Counter(len(split(line)) for line in lines)
    breaks = widths.pop(0, 0)
    width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
    regular = width > 1 and count > 0.8 * widths.total()
    return suffix(path).startswith(".conll") or (regular and (breaks > 0 or split is _split_at_tabs))


def conllu_column(name: str) -> int:
    """From 0, by its name or its number from 1."""
    if name.isdecimal() and 1 <= int(name) <= len(CONLLU_COLUMNS):
        return int(name) - 1
    if name.lower() not in CONLLU_COLUMNS:
        raise SettingError(f"CoNLL-U has no column {name!r}; give one of {', '.join(CONLLU_COLUMNS[2:])}")
    return CONLLU_COLUMNS.index(name.lower())


def conllu_row(name: object, number: int, line: str) -> Row | None:
    """None for a comment or an empty line."""
    if line.startswith("#") or not line.strip():
        return None
    cells = line.split("\t")
    if len(cells) < len(CONLLU_COLUMNS) or any(map(str.strip, cells[len(CONLLU_COLUMNS) :])):
        raise DataError(
            f"{name}, line {number:,}: {counted(len(cells), 'column')} where CoNLL-U has 10, with tabs "
            "between. Write _ in an empty column"
        )
    if not _CONLLU_ID.fullmatch(cells[0]) or not cells[FORM]:
        raise DataError(f"{name}, line {number:,}: a row of CoNLL-U begins with a word's number and its form")
    return Row(number, cells)


def conllu_sentences(path: Path, text: str) -> list[list[Row]]:
    """With their multiword tokens and empty nodes."""
    lines = enumerate(text.split("\n"), start=1)
    sentences = _sentences(conllu_row(path, *each) for each in lines if not each[1].startswith("#"))
    # Where files were joined without an empty line, only the numbers show it.
    return [part for sentence in sentences for part in cut(sentence, _starts_again)]


def _starts_again(before: Row, row: Row) -> bool:
    return row.cells[0].partition("-")[0] == "1" and not before.cells[0].startswith(("0", "1-"))


def cut(rows: Sequence[Row], between: Callable[[Row, Row], bool]) -> list[list[Row]]:
    starts = [place for place, pair in enumerate(pairwise(rows), start=1) if between(*pair)]
    return [list(rows[start:end]) for start, end in pairwise([0, *starts, len(rows)])]


def is_word(row: Row) -> bool:
    """Neither a multiword token (1-2) nor an empty node (1.1)."""
    return row.cells[0].isdecimal()


def surface_tokens(sentence: Iterable[Row]) -> Iterator[Row]:
    """As they were written: a multiword token stands for its words."""
    covered = 0
    for row in sentence:
        if "-" in row.cells[0]:
            covered = int(row.cells[0].partition("-")[2])
            yield row
        elif is_word(row) and int(row.cells[0]) > covered:
            yield row


def column_sentences(
    path: Path, text: str, token_column: str | None, tag_column: str | None
) -> tuple[list[list[Row]], str]:
    """Each row's cells are its token and its tag. Also says which columns those were."""
    split = _splitter(_sample(text))
    lines = [Row(number, split(line)) for number, line in enumerate(text.split("\n"), start=1)]
    if split is _split_at_tabs and '"' in text:
        lines = _without_added_quotes(lines)
    plain = [row.cells for row in lines if row.cells and not row.cells[0].startswith(("#", DOCUMENT_START))]
    widths = Counter(map(len, plain)) or Counter(len(row.cells) for row in lines if row.cells)
    width = max(widths, key=lambda width: (widths[width], width))
    if width < 2 or 2 * widths[width] < widths.total():
        fault = "one column" if width < 2 else "no regular columns"
        raise DataError(
            f"{path} has {fault}. Give a token and its tag on each line, or two aligned files of tokens "
            "and tags"
        )
    names, lines = _split_header(path, lines, width, [token_column, tag_column])
    tags = {cells[-1] for cells in plain if len(cells) == width}
    sentences = _sentences(_token_rows(path, lines, width, tags, tabs=split is _split_at_tabs))
    if not sentences:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")
    numbered = width > 2 and token_column != "1" and _are_numbered(sentences)
    if numbered and len(sentences) == 1:
        sentences = _cut_by_numbers(sentences[0])
    token = _column(path, "token", token_column, names, TOKEN_NAMES, width)
    tag = _column(path, "tag", tag_column, names, TAG_NAMES, width)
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


def _without_added_quotes(lines: list[Row]) -> list[Row]:
    """A spreadsheet quotes every cell, or those with a quote or a comma. Otherwise quotes are text."""
    cells = [cell for row in lines for cell in row.cells if cell and not cell.isdecimal()]
    quoted = [cell for cell in cells if '"' in cell]
    needed = len(quoted) == len(cells) or all(re.search('[",]', cell[1:-1]) for cell in quoted)
    if not (needed and all(map(_QUOTED.fullmatch, quoted))):
        return lines
    return [
        Row(
            line,
            _split_at_tabs("\t".join(cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in own)),
        )
        for line, own in lines
    ]


def _split_header(
    path: Path, lines: list[Row], width: int, choices: Iterable[str | None]
) -> tuple[list[str], list[Row]]:
    """The names of the columns, if there are any, and the lines below them."""
    chosen = {name.casefold() for name in choices if name and not name.isdecimal()}
    rows = [row for row in lines if row.cells and not row.cells[0].startswith("#")]
    above, header = next(
        ((above, row) for above, row in enumerate(rows) if len(row.cells) == width), (0, None)
    )
    names = [cell.strip().casefold() for cell in header.cells] if header else []
    is_usual = set(names) & set(TOKEN_NAMES) and set(names) & set(TAG_NAMES)
    if not header or above > LONGEST_TITLE or not (is_usual or chosen & set(names)):
        return [], lines
    if above:
        warn(f"{path}: skipped {counted(above, 'row')} above the table")
    below = lines[header.line :]
    if repeats := sum(row.cells == header.cells for row in below):  # files get concatenated
        warn(f"{path}: skipped {counted(repeats, 'repeat')} of the header")
    return names, [Row(line, [] if cells == header.cells else cells) for line, cells in below]


def _are_numbered(sentences: Sequence[Sequence[Row]]) -> bool:
    """Whether the first column counts words or sentences, rather than holding tokens that are digits."""
    if not all(_CONLLU_ID.fullmatch(row.cells[0]) for sentence in sentences for row in sentence):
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


def _sentences(rows: Iterable[Row | None]) -> list[list[Row]]:
    return [list(filter(None, group)) for real, group in groupby(rows, key=bool) if real]


def _column(
    path: Path, role: str, chosen: str | None, header: Sequence[str], usual: Sequence[str], width: int
) -> int | None:
    if chosen is None:
        return next((header.index(name) for name in usual if name in header), None)
    if chosen.isdecimal() and 1 <= int(chosen) <= width:
        return int(chosen) - 1
    if chosen.casefold() not in header:
        raise DataError(
            f"{path} has no column {chosen!r} for --{role}-column; give a number from 1 to {width}"
        )
    return header.index(chosen.casefold())
