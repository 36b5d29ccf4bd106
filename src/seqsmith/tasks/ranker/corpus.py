"""All of a ranker's pairs, by query; and the candidates of a file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqsmith.data.cells import as_string, cell_text
from seqsmith.data.detection import is_named_table, open_table, read_items
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column, grouped
from seqsmith.data.sources import Source, Texts
from seqsmith.errors import DataError
from seqsmith.tasks.ranker.data import CANDIDATE, LABEL, QUERY, Judgement, JudgementReader, grade_of

Entry = tuple[str | None, str, int]  # a question if there is one, its answer, and their line

_TEXT = Column("candidate", "candidate candidates answer answers text passage document")


def read_judgements(data: Source, reading: Reading | None = None) -> tuple[Sequence[Judgement], str]:
    """The pairs, and their form."""
    reader = JudgementReader(data, reading)
    return Spooled(reader), reader.form


def is_faq(pairs: Sequence[Judgement]) -> bool:
    return all(column(pairs, "relevant"))


def read_candidates(source: Path | Texts, reading: Reading) -> list[Entry]:
    """A table of questions and answers, or a text on each line or row. They stay as they were written."""
    file = File(source, reading)
    is_table = file.in_memory or is_named_table(file)
    rows = _from_table(file) if is_table else ((line, [None, text]) for line, text in file.lines())
    entries = [
        (question and cell_text(question, file.place(line)), cell_text(answer, file.place(line)), line)
        for line, (question, answer) in rows
    ]
    if not (entries := [own for own in entries if not looks_blank(own[1])]):
        raise DataError(
            f"{file} is empty. Give a candidate on each line, or a table of questions and answers"
        )
    return entries


def _from_table(file: File) -> Iterator[tuple[int, list[Any]]]:
    """Two columns with no header are a question and its answer, as in training."""
    table = open_table(file, [QUERY, CANDIDATE, LABEL], needed=2)
    named = table.named([QUERY, CANDIDATE, LABEL])
    if named.keys() >= {"query", "candidate"} or (table.width == 2 and not table.header and not named):
        for line, (question, answer, *label), _ in table.pick(
            [
                named.get("query", 0),
                named.get("candidate", 1),
                *([named["label"]] if "label" in named else []),
            ]
        ):
            is_wrong = label and (grade := grade_of(as_string(label[0]))) is not None and grade <= 0
            yield line, [None if is_wrong else question, answer]
    else:
        yield from ((line, [None, text]) for line, text in read_items(File(file.source, file.reading), _TEXT))


def each_query(pairs: Sequence[Judgement]) -> Iterator[list[Judgement]]:
    """Queries that differ only in their white space are one."""
    for group in grouped(pairs, lambda pair: " ".join(pair.query.split())):
        query = group[0].query
        yield [pair if pair.query == query else pair._replace(query=query) for pair in group]


def by_query(pairs: Sequence[Judgement]) -> list[list[Judgement]]:
    return list(each_query(pairs))
