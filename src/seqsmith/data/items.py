"""A language model's texts, where they are a column of a table or the molecules of a SMILES file."""

import re
from collections.abc import Iterator
from pathlib import Path

from seqsmith.data.cells import as_string, cell_text, one_line
from seqsmith.data.detection import is_named_table, open_table, read_items
from seqsmith.data.formats import delimited, smiles
from seqsmith.data.headers import Column, as_name
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading
from seqsmith.data.sources import Texts
from seqsmith.data.streams import read_bytes
from seqsmith.errors import collect_warnings

_TEXT = Column("text", f"{smiles.NAMES} text name names word words item items")


class ItemReader(ExampleReader[str]):
    columns = (_TEXT,)
    marked_inputs = ()  # a language model may have learnt JSON or CSV as it stands

    def from_file(self, file: File) -> Iterator[str]:
        return (cell_text(cell, file.place(line)) for line, cell in read_items(file, _TEXT))


def _open(source: Path | Texts, reading: Reading) -> File:
    """ChEMBL and PubChem give their tables of molecules the suffix .txt."""
    file = File(source, reading)
    if file.path and file.suffix == ".txt" and file.path.is_file():
        header = next(read_bytes(file.path), b"").partition(b"\n")[0].decode("latin-1").split("\t")
        if header[1:] and set(smiles.NAMES.split()).intersection(map(as_name, header)):
            file.suffix = ".tsv"
    return file


def has_items(path: Path, reading: Reading, lines: bool) -> bool:
    """Rather than text to be learnt as it stands, as JSON without a text and a sheet as running text are."""
    file = _open(path, reading)
    if reading.format or reading.chosen:
        return is_named_table(file)
    if file.suffix in (".jsonl", ".ndjson"):
        with collect_warnings([]):
            first = "".join(file.sample[:1]).lower()
        return any(f'"{name.lower()}":' in first for name in ("text", "smiles", *reading.columns.values()))
    if file.suffix in delimited.SUFFIXES:
        return lines or bool(reading.columns)
    return file.suffix != ".json" and is_named_table(file)


def item_texts(source: Path | Texts, reading: Reading, lines: bool) -> Iterator[str]:
    """Each with a newline after it. With `lines`, it has none inside."""
    for text in map(normalise, ItemReader([], reading).from_file(_open(source, reading))):
        yield (re.sub("[\r\n]+", " ", text) if lines else text.removesuffix("\n")) + "\n"


def all_cells(source: Path | Texts, encoding: str | None) -> Iterator[str]:
    """Whatever training may have taken as an item, with a newline after it. Nothing for plain text."""
    file = _open(source, Reading(encoding))
    if not file.in_memory and (file.suffix == ".json" or not is_named_table(file)):
        return iter(())
    with collect_warnings([]):  # the file's own text is read as well
        rows = list(open_table(file, [_TEXT]))
    width = 1 if file.suffix in smiles.SUFFIXES else None  # without the ids
    return (f"{text}\n" for row in rows for cell in row.cells[:width] if (text := one_line(as_string(cell))))
