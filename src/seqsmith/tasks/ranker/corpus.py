"""All of a ranker's pairs, by query, with wrong candidates drawn if there are none."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain

from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column, grouped
from seqsmith.data.sources import Source
from seqsmith.errors import warn
from seqsmith.tasks.ranker.data import Judgement, JudgementReader

_DRAWN = 7  # candidates for each query that has only relevant ones


def read_judgements(
    data: Source, reading: Reading | None = None, *, draws: bool = False
) -> tuple[Sequence[Judgement], str]:
    """The pairs, and their form. With `draws`, other queries' answers stand in for missing wrong ones."""
    reader = JudgementReader(data, reading)
    pairs = Spooled(reader)
    if draws and not reader.has_labels and all(pair.relevant for pair in pairs):
        pairs = Spooled(chain(pairs, _drawn(pairs)))
        warn(
            f"no candidate is marked as wrong, so about {_DRAWN} answers of other queries are drawn for each"
        )
    return pairs, reader.form


def _drawn(pairs: Sequence[Judgement]) -> Iterator[Judgement]:
    answers, rng = list(dict.fromkeys(column(pairs, "candidate"))), random.Random(0)
    for group in each_query(pairs):
        right = {pair.candidate for pair in group}
        for own in rng.sample(answers, min(_DRAWN + len(right), len(answers))):
            if own not in right:
                yield group[0]._replace(candidate=own, relevant=False)


def each_query(pairs: Sequence[Judgement]) -> Iterator[list[Judgement]]:
    """Queries that differ only in their white space are one."""
    for group in grouped(pairs, lambda pair: " ".join(pair.query.split())):
        query = group[0].query
        yield [pair if pair.query == query else pair._replace(query=query) for pair in group]


def by_query(pairs: Sequence[Judgement]) -> list[list[Judgement]]:
    return list(each_query(pairs))
