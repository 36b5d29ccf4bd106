"""CoNLL-U, and CoNLL-U Plus, whose first line names its columns."""

import re
from collections.abc import Iterable, Iterator, Sequence

from seqsmith.data.formats.quoting import unquoted_lines
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import Row
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, SettingError

SUFFIXES = (".conllu", ".conllup", ".cupt")
CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
WORD_NUMBER = re.compile(r"\d{1,18}(?:[-.]\d{1,18})?")  # 7, a range such as 1-2, or a node such as 1.1
_ENTITIES = ("ner", "ne", "entity", "entities", "namedentity", "named_entity", "ner_tag")
_DECLARATION = re.compile(r"#\s*global\.columns\s*=(.*)")


def is_conllu(file: File) -> bool:
    return are_conllu(file.sample)


def are_conllu(lines: Sequence[str]) -> bool:
    """Of some first lines that are filled."""
    # Also with spaces for tabs, which is then reported: read as columns, its tags would be MISC.
    rows = [line.strip().split("\t" if "\t" in line else None) for line in lines if line[0] != "#"]
    fitting = sum(
        len(cells) == len(CONLLU_COLUMNS) and bool(WORD_NUMBER.fullmatch(cells[0])) for cells in rows
    )
    return 2 * fitting > len(rows) or any(map(_DECLARATION.match, lines[:1]))


def column_names(first_lines: Sequence[str]) -> Sequence[str]:
    declared = next(filter(None, map(_DECLARATION.match, first_lines[:9])), None)
    return (declared and declared[1].lower().split()) or CONLLU_COLUMNS


def conllu_column(name: str, names: Sequence[str] = CONLLU_COLUMNS) -> int:
    """From 0, by its name or its number from 1. `ne` also finds a project's own `parseme:ne`."""
    for place, own in enumerate(names):
        if name.lower() in (own, own.rpartition(":")[2], str(place + 1)):
            return place
    raise SettingError(f"this CoNLL-U has no column {name!r:.40}; give one of {', '.join(names)}")


def entity_column(names: Sequence[str]) -> str | None:
    return next((name for name in names if name.rpartition(":")[2] in _ENTITIES), None)


def conllu_row(name: object, number: int, line: str, names: Sequence[str] = CONLLU_COLUMNS) -> Row | None:
    """None for a comment or an empty line."""
    cells = line.split("\t")
    is_hashtag = names[0] != "id" and len(cells) == len(names) > 1
    if looks_blank(line) or (line.startswith("#") and not is_hashtag):
        return None
    if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
        raise DataError(
            f"{name}, line {number:,}: {counted(len(cells), 'column')} where CoNLL-U has {len(names)}, with "
            "tabs between. Write _ in an empty column"
        )
    if names[0] == "id" and not (WORD_NUMBER.fullmatch(cells[0]) and all(cells[:2])):
        raise DataError(f"{name}, line {number:,}: a row of CoNLL-U begins with a word's number and its form")
    return Row(number, cells)


def sentences(file: File, names: Sequence[str]) -> Iterator[list[Row]]:
    """With their multiword tokens and empty nodes."""
    rows: list[Row] = []
    for number, line in unquoted_lines(file):
        row = conllu_row(file, number, line, names)
        # Where files were joined without an empty line, only the numbers show it.
        is_first = row and names[0] == "id" and row.cells[0].partition("-")[0] == "1"
        if rows and (looks_blank(line) or (is_first and not rows[-1].cells[0].startswith(("0", "1-")))):
            yield rows
            rows = []
        rows += [row] if row else []
    if rows:
        yield rows


def is_word(row: Row, names: Sequence[str] = CONLLU_COLUMNS) -> bool:
    """Neither a multiword token (1-2) nor an empty node (1.1)."""
    return names[0] != "id" or row.cells[0].isdecimal()


def surface_tokens(sentence: Iterable[Row], names: Sequence[str]) -> Iterator[Row]:
    """As they were written: a multiword token stands for its words."""
    covered = 0
    for row in sentence:
        if names[0] == "id" and "-" in row.cells[0]:
            covered = int(row.cells[0].partition("-")[2])
            yield row
        elif is_word(row, names) and not (covered and int(row.cells[0]) <= covered):
            yield row
