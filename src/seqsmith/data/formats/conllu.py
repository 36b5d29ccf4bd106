"""Reads CoNLL-U."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from seqsmith.data.columns import as_number
from seqsmith.data.formats.conll import WORD_NUMBER, cut, first_lines, sentences_of
from seqsmith.data.formats.delimited import Row, without_added_quotes
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.sources import counted
from seqsmith.data.streams import suffix
from seqsmith.errors import DataError, SettingError

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
FORM, MISC = 1, 9


def is_conllu(path: Path, text: str) -> bool:
    lines = [line.strip() for line in first_lines(text) if line.strip() and not line.startswith("#")]
    # Also with spaces for tabs, which is then reported: read as columns, its tags would be MISC.
    rows = [line.split("\t" if "\t" in line else None) for line in lines]
    fitting = sum(
        len(cells) == len(CONLLU_COLUMNS) and bool(WORD_NUMBER.fullmatch(cells[0])) for cells in rows
    )
    return suffix(path) == ".conllu" or 2 * fitting > len(rows)


def conllu_column(name: str) -> int:
    """From 0, by its name or its number from 1."""
    if 1 <= as_number(name) <= len(CONLLU_COLUMNS):
        return int(name) - 1
    if name.lower() not in CONLLU_COLUMNS:
        raise SettingError(f"CoNLL-U has no column {name!r}; give one of {', '.join(CONLLU_COLUMNS[2:])}")
    return CONLLU_COLUMNS.index(name.lower())


def conllu_row(name: object, number: int, line: str) -> Row | None:
    """None for a comment or an empty line."""
    if line.startswith("#") or looks_blank(line):
        return None
    cells = line.split("\t")
    if len(cells) < len(CONLLU_COLUMNS) or any(map(str.strip, cells[len(CONLLU_COLUMNS) :])):
        raise DataError(
            f"{name}, line {number:,}: {counted(len(cells), 'column')} where CoNLL-U has 10, with tabs "
            "between. Write _ in an empty column"
        )
    if not WORD_NUMBER.fullmatch(cells[0]) or not cells[FORM]:
        raise DataError(f"{name}, line {number:,}: a row of CoNLL-U begins with a word's number and its form")
    return Row(number, cells)


def conllu_sentences(path: Path, text: str) -> list[list[Row]]:
    """With their multiword tokens and empty nodes."""
    text = without_added_quotes(path, text)
    lines = enumerate(text.split("\n"), start=1)
    sentences = sentences_of(conllu_row(path, *each) for each in lines if not each[1].startswith("#"))
    # Where files were joined without an empty line, only the numbers show it.
    return [part for sentence in sentences for part in cut(sentence, _starts_again)]


def _starts_again(before: Row, row: Row) -> bool:
    return row.cells[0].partition("-")[0] == "1" and not before.cells[0].startswith(("0", "1-"))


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
