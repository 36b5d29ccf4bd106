"""A BEIR folder: corpus.jsonl, queries.jsonl, and qrels/SPLIT.tsv, which pairs their ids."""

from collections.abc import Iterator
from pathlib import Path

from seqsmith.data.cells import as_string
from seqsmith.data.folders import is_beir_folder
from seqsmith.data.formats import delimited, jsonl
from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows, Tally
from seqsmith.errors import DataError


def is_beir(file: File) -> bool:
    """The folder, or one of its files of judgements."""
    if not file.path or file.path.is_dir():
        return bool(file.path and is_beir_folder(file.path))
    return file.suffix in (".tsv", ".txt") and "".join(file.sample[:1]).split()[:2] == [
        "query-id",
        "corpus-id",
    ]


def read(file: File) -> tuple[File, Rows]:
    """The file of judgements, and its rows with texts for the ids."""
    assert file.path
    folder = file.path if file.path.is_dir() else file.path.absolute().parent.parent
    if not is_beir_folder(folder):
        raise only_ids(file)
    if file.path.is_dir():
        split = file.choose_split(sorted(path.stem for path in folder.glob("qrels/*.tsv")) or ["train"])
        file = File(folder / "qrels" / f"{split}.tsv", file.reading)
    judged = [row for row in delimited.cut(file, "\t") if any(row.cells) and row.cells[0] != "query-id"]
    queries, corpus = (
        _texts(folder / name, file, {own for row in judged for own in row.cells[side : side + 1]})
        for side, name in enumerate(("queries.jsonl", "corpus.jsonl"))
    )

    def rows() -> Iterator[Row]:
        unknown = Tally()  # some of BEIR's own sets have them
        for line, cells, _ in judged:
            if len(cells) != 3:
                raise file.fault(
                    line, "give an id of queries.jsonl, one of corpus.jsonl and a score, with tabs between"
                )
            if cells[0] in queries and cells[1] in corpus:
                yield Row(line, [queries[cells[0]], corpus[cells[1]], cells[2]])
            else:
                unknown.add(file.place(line))
        unknown.warn("dropped {} with an id that queries.jsonl or corpus.jsonl lacks", "pair")

    return file, Rows("BEIR", rows(), ["query", "candidate", "label"])


def only_ids(file: File) -> DataError:
    return DataError(
        f"{file} holds the ids of queries and documents, not their texts. Give the BEIR folder, with "
        "corpus.jsonl, queries.jsonl and qrels/, or put the texts in the table"
    )


def passage(record: dict[str, object]) -> str:
    return f"{as_string(record.get('title'))} {as_string(record.get('text'))}"


def _texts(path: Path, qrels: File, wanted: set[str]) -> dict[str, str]:
    records = (own for _, own in jsonl.records(File(path, qrels.reading)) if isinstance(own, dict))
    return {key: passage(own) for own in records if (key := as_string(own.get("_id"))) in wanted}
