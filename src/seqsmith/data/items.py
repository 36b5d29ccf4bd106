"""A language model's texts, where they are a column of a table or the molecules of a SMILES file."""

from collections.abc import Iterator
from pathlib import Path

from seqsmith.data.formats.arrow import is_arrow
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import File, Reading, as_string, as_text, one_line
from seqsmith.data.sources import Texts
from seqsmith.data.streams import SMILES_SUFFIXES, suffix
from seqsmith.data.tables import Column, is_named_table, open_table, read_items
from seqsmith.errors import collect_warnings

_TEXT = Column("text", "smiles canonical_smiles text name names word words item items")


class ItemReader(ExampleReader[str]):
    columns = (_TEXT,)

    def from_file(self, file: File) -> Iterator[str]:
        return (as_text(cell, file.place(line)) for line, cell in read_items(file, _TEXT))


def has_items(path: Path, reading: Reading, lines: bool) -> bool:
    """Rather than text to be learnt as it stands, as JSON without a text and a sheet as running text are."""
    if reading.format or reading.is_chosen or is_arrow(path):
        return is_named_table(path, reading)
    if suffix(path) in (".jsonl", ".ndjson"):
        with collect_warnings([]):
            first = "".join(File(path, reading).sample[:1]).lower()
        return any(f'"{name.lower()}":' in first for name in ("text", "smiles", *reading.columns.values()))
    is_sheet = suffix(path) in (".csv", ".tsv", ".xlsx")
    return suffix(path) in SMILES_SUFFIXES or (is_sheet and (lines or bool(reading.columns)))


def item_texts(source: Path | Texts, reading: Reading, lines: bool) -> Iterator[str]:
    """Each with a newline after it. With `lines`, it has none inside."""
    for text in ItemReader([], reading).from_file(File(source, reading)):
        yield (normalise(text).replace("\n", " ") if lines else normalise(text).removesuffix("\n")) + "\n"


def all_cells(source: Path | Texts, encoding: str | None) -> Iterator[str]:
    """Whatever training may have taken as an item, with a newline after it. Nothing for plain text."""
    file = File(source, Reading(encoding))
    with collect_warnings([]):  # the file's own text is read as well
        if not file.path or (
            file.suffix not in (".json", *SMILES_SUFFIXES) and is_named_table(file.path, file.reading)
        ):
            cells = [as_string(cell) for row in open_table(file, [_TEXT]) for cell in row.cells]
        else:
            cells = [cell for _, cell in read_items(file, _TEXT)] if file.suffix in SMILES_SUFFIXES else []
    return (f"{one_line(cell)}\n" for cell in cells if cell)
