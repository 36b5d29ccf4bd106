"""How a file's format is known, by its suffix or its own marks, and which module reads it."""

from collections.abc import Callable

from seqsmith.data.formats import arrow, conllu, delimited, fasttext, jsonl, lexicon, rasa, smiles
from seqsmith.data.records import File, Row, Rows
from seqsmith.data.sources import Texts
from seqsmith.data.streams import SMILES_SUFFIXES
from seqsmith.errors import DataError

_MARKS = {
    "json": jsonl.is_json,
    "conllu": conllu.is_conllu,
    "fasttext": fasttext.is_fasttext,
    "rasa": rasa.is_rasa,
}
_SUFFIXES = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".conllu", ".conllup"), "conllu"),
    **dict.fromkeys(SMILES_SUFFIXES, "smiles"),
}
_SHEETS = {".csv": "csv", ".tsv": "tsv", ".xlsx": "tsv"}
TABLES = ("csv", "tsv", "json", "parquet", "memory", "fasttext", "rasa")  # the formats that have rows


def format_of(file: File) -> str | None:
    """None for plain text, whose layout each task knows best."""
    if not file.path:
        return "memory"
    if file.reading.format not in (None, "aligned"):
        return file.reading.format
    if arrow.is_arrow(file.path):
        return "parquet"
    marked = _SUFFIXES.get(file.suffix) or next((name for name, fits in _MARKS.items() if fits(file)), None)
    return marked or _SHEETS.get(file.suffix) or ("csv" if delimited.declared_separator(file) else None)


def read_rows(file: File, format: str | None) -> Rows:
    if isinstance(file.source, Texts):
        items, names = file.source.items, file.source.names
        rows = (Row(at, item if isinstance(item, list) else [item]) for at, item in enumerate(items, start=1))
        return Rows("data in memory", rows, list(names) if names else None)
    if format not in _READERS:
        raise DataError(f"{file} is in the format {format}, which cannot be read here. Give a table")
    return _READERS[format](file)


_READERS: dict[str | None, Callable[[File], Rows]] = {
    **dict.fromkeys((None, "csv", "tsv"), delimited.read),
    "json": jsonl.read,
    "parquet": arrow.read,
    "fasttext": fasttext.read,
    "lexicon": lexicon.read,
    "rasa": rasa.read,
    "smiles": smiles.read,
}
