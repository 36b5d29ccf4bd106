"""How a file's format is known, by its suffix or its own marks, and which module reads it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from seqsmith.data.formats import arrow, conllu, delimited, fasttext, jsonl, lexicon, rasa, smiles
from seqsmith.data.headers import Column, Names, as_name
from seqsmith.data.inputs import LONGEST_TITLE, File
from seqsmith.data.records import Row, Rows
from seqsmith.data.sources import Texts
from seqsmith.data.tables import Table
from seqsmith.errors import DataError, warn

_SUFFIXES = {
    **dict.fromkeys(jsonl.SUFFIXES, "json"),
    **dict.fromkeys(conllu.SUFFIXES, "conllu"),
    **dict.fromkeys(smiles.SUFFIXES, "smiles"),
}
_MARKS = {
    "json": jsonl.is_json,
    "conllu": conllu.is_conllu,
    "fasttext": fasttext.is_fasttext,
    "rasa": rasa.is_rasa,
}
_READERS: dict[str | None, Callable[[File], Rows]] = {
    **dict.fromkeys((None, "csv", "tsv"), delimited.read),
    "json": jsonl.read,
    "parquet": arrow.read,
    "fasttext": fasttext.read,
    "lexicon": lexicon.read,
    "rasa": rasa.read,
    "smiles": smiles.read,
}


def format_of(file: File) -> str | None:
    """None for plain text, whose layout each task knows best."""
    if file.in_memory:
        return "memory"
    if file.reading.format not in (None, "aligned"):
        return file.reading.format
    if file.path and arrow.is_arrow(file.path):
        return "parquet"
    marked = _SUFFIXES.get(file.suffix) or next((name for name, fits in _MARKS.items() if fits(file)), None)
    return marked or delimited.SUFFIXES.get(file.suffix) or ("csv" if delimited.is_sheet(file) else None)


def read_rows(file: File, format: str | None) -> Rows:
    if isinstance(file.source, Texts):
        items, names = file.source.items, file.source.names
        rows = (Row(at, item if isinstance(item, list) else [item]) for at, item in enumerate(items, start=1))
        return Rows("data in memory", rows, list(names) if names else None)
    if format not in _READERS:
        raise DataError(f"{file} is in the format {format}, which cannot be read here. Give a table")
    return _READERS[format](file)


def is_named_table(file: File) -> bool:
    """By its suffix or a flag, for commands that otherwise take each line as it is."""
    if file.reading.format or file.reading.chosen:
        return file.reading.format != "lines" or bool(file.reading.chosen)
    is_named = file.suffix in (*delimited.SUFFIXES, *jsonl.SUFFIXES, *smiles.SUFFIXES)
    return is_named or bool(file.path and arrow.is_arrow(file.path))


def is_table(file: File, columns: Sequence[Column]) -> bool:
    """Rather than a file of one item a line, which may hold commas too."""
    format = format_of(file)
    if format not in (None, "csv", "tsv"):
        return format in ("json", "parquet", "memory", "fasttext", "rasa")
    if Names(columns, file.reading).head_a_line(file) or file.share_with("\t") > (0.5 if format else 0.9):
        return True
    separator = delimited.sheet_separator(file)
    is_wide = len(delimited.filled_columns(file, separator)) > 1
    return bool(format) and is_wide and delimited.regularity(file, separator) > 0.5


def open_table(file: File, columns: Sequence[Column], needed: int = 1) -> Table:
    """Of a file that may have one column only, as lists of items and the inputs of a model do."""
    format, names = format_of(file), Names(columns, file.reading)
    is_named = (
        format is None and file.reading.chosen and names.given.intersection(map(as_name, file.head[:1]))
    )
    if format in ("csv", "tsv") or is_named:
        separator = delimited.sheet_separator(file)
        if _has_columns(file, separator, names):
            return Table(file, Rows("a table", delimited.cut(file, separator)), columns, needed)
        return Table(file, Rows("one column", delimited.one_column(file)), columns)
    if format not in (None, "lines", "classes") or (
        format is None and file.reading.chosen and delimited.find_separator(file, 0.9)
    ):
        return Table(file, read_rows(file, format), columns, needed)
    file.refuse_chosen("one item a line")
    return Table(file, Rows("lines", delimited.one_column(file), [""]), columns)


def read_items(file: File, column: Column) -> Iterator[tuple[int, Any]]:
    """Each line or, of a table, each row's cell in that column; with its number. Empty ones are included."""
    table = open_table(file, [column])
    (place,) = table.inputs(1)
    if table.header and format_of(file) in ("csv", "tsv") and not file.reading.chosen:
        warn(f"{file.place(table.top)} is taken for a header, and the column {table.names[place]!r} is read")
    return ((row.line, row.cells[place] if place < len(row.cells) else "") for row in table)


def _has_columns(file: File, separator: str, names: Names) -> bool:
    """Rather than one, whose commas were typed without quotes. Prose has a space after its commas."""
    if len(delimited.filled_columns(file, separator)) < 2:
        return False
    for cells in delimited.first_rows(file, separator)[: LONGEST_TITLE + 1]:
        if names.of_input.intersection(map(as_name, cells)):
            return sum(map(bool, cells)) > 1
    is_prose = (
        separator != "\t"
        and not (file.reading.format or file.reading.chosen or delimited.declared_separator(file))
        and all(line[0] != '"' and separator not in line.replace(f"{separator} ", "") for line in file.sample)
    )
    return not is_prose and delimited.regularity(file, separator) > 0.9
