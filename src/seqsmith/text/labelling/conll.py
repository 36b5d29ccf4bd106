"""Reads files of one token a line: CoNLL columns and CoNLL-U."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from seqsmith.errors import DataError, SettingError, warn
from seqsmith.text.separated import Row, share_with, suffix
from seqsmith.text.sources import counted

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
FORM, MISC = 1, 9
TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "character", "text", "sentence")
TAG_NAMES = (
    "tag",
    "tags",
    "label",
    "labels",
    "ner_tags",
    "ner_tag",
    "ner",
    "pos_tags",
    "pos",
    "upos",
    "slots",
)

_CONLLU_ID = re.compile(r"\d+(?:[-.]\d+)?")
_DOCUMENT_START = "-DOCSTART-"
_LINES_SAMPLED = 1000


def _sample(text: str) -> list[str]:
    return text.strip().split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]


def is_conllu(path: Path, text: str) -> bool:
    rows = [line.split("\t") for line in _sample(text) if line.strip() and not line.startswith("#")]
    fitting = sum(
        len(cells) >= len(CONLLU_COLUMNS) and bool(_CONLLU_ID.fullmatch(cells[0])) for cells in rows
    )
    return suffix(path) == ".conllu" or 2 * fitting > len(rows)


def has_columns(path: Path, text: str) -> bool:
    """Rather than a sentence on each line."""
    lines = [line for line in _sample(text) if not line.startswith("# ")]
    widths = Counter(len(line.split()) for line in lines)
    breaks = widths.pop(0, 0)
    width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
    regular = width > 1 and count > 0.8 * widths.total()
    return suffix(path).startswith(".conll") or (regular and (breaks > 0 or share_with(text, "\t") > 0.9))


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
    rows = (conllu_row(path, number, line) for number, line in enumerate(text.split("\n"), start=1))
    return _sentences(rows)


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
) -> list[list[Row]]:
    """Each row's cells are its token and its tag."""
    split = _split_at_tabs if share_with(text, "\t") > 0.5 else _split_at_spaces
    lines = [Row(number, split(line)) for number, line in enumerate(text.split("\n"), start=1)]
    plain = [row.cells for row in lines if row.cells and not row.cells[0].startswith(("#", _DOCUMENT_START))]
    widths = Counter(map(len, plain)) or Counter(len(row.cells) for row in lines if row.cells)
    width = max(widths, key=lambda width: (widths[width], width))
    if width < 2:
        raise DataError(
            f"{path} has one column. Give a token and its tag on each line, or two aligned files of tokens "
            "and tags"
        )
    sentences = _sentences(_token_rows(path, lines, width, {cells[-1] for cells in plain}))
    if not sentences:
        raise DataError(f"{path} has no rows of data. Give a file with examples in it")
    names = [cell.strip().casefold() for cell in sentences[0][0].cells]
    chosen = {(name or "").casefold() for name in (token_column, tag_column) if not (name or "0").isdecimal()}
    if (set(names) & set(TOKEN_NAMES) and set(names) & set(TAG_NAMES)) or chosen & set(names):
        sentences = list(filter(None, [sentences[0][1:], *sentences[1:]]))
    else:
        names = []
    numbered = width > 2 and all(row.cells[0].isdecimal() for sentence in sentences for row in sentence)
    token = _column(path, "token", token_column, names, TOKEN_NAMES, width, int(numbered))
    tag = _column(path, "tag", tag_column, names, TAG_NAMES, width, width - 1)
    if token == tag:
        raise DataError(
            f"{path}: the tokens and the tags are both column {tag + 1}; set --token-column and --tag-column"
        )
    return [[Row(line, [cells[token], cells[tag]]) for line, cells in sentence] for sentence in sentences]


def _split_at_tabs(line: str) -> list[str]:
    return line.rstrip().split("\t") if line.strip() else []


def _split_at_spaces(line: str) -> list[str]:
    """Not split(): a token may be a no-break or an ideographic space."""
    return re.findall("[^ \t]+", line) if line.strip() else []


def _token_rows(path: Path, lines: Iterable[Row], width: int, tags: set[str]) -> Iterator[Row | None]:
    """None between sentences."""
    inside, comments = False, []
    for row in lines:
        cells = row.cells
        if not cells or cells[0] == _DOCUMENT_START:
            inside = False
            yield None
            continue
        # `# a` may be a comment or the token # with its tag. Inside a sentence it can only be the token.
        is_token = len(cells) == width and (
            inside or cells[0] != "#" or cells[-1] in tags or cells[-1] == "#"
        )
        if (
            cells[0].startswith("#")
            and not is_token
            and not (inside and len(cells) == 1 and " " not in cells[0])
        ):
            comments += [row.line] * (inside or len(cells) == width)
            continue
        if len(cells) != width:
            raise DataError(
                f"{path}, line {row.line:,}: {counted(len(cells), 'column')} where the other rows have "
                f"{width}. Mend the row; an empty line ends a sentence"
            )
        inside = True
        yield row
    if comments:
        warn(
            f"{path}: took {counted(len(comments), 'line')} with # for a comment; the first is line "
            f"{comments[0]:,}"
        )


def _sentences(rows: Iterable[Row | None]) -> list[list[Row]]:
    return [list(filter(None, group)) for real, group in groupby(rows, key=bool) if real]


def _column(
    path: Path,
    role: str,
    chosen: str | None,
    header: Sequence[str],
    usual: Sequence[str],
    width: int,
    default: int,
) -> int:
    if chosen is None:
        return next((header.index(name) for name in usual if name in header), default)
    if chosen.isdecimal() and 1 <= int(chosen) <= width:
        return int(chosen) - 1
    if chosen.casefold() not in header:
        raise DataError(
            f"{path} has no column {chosen!r} for --{role}-column; give a number from 1 to {width}"
        )
    return header.index(chosen.casefold())
