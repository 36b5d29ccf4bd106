"""All of a ranker's pairs, by query, with wrong candidates drawn if there are none."""

import random
from collections.abc import Sequence

from seqsmith.data.records import Reading
from seqsmith.data.sources import Source
from seqsmith.errors import warn
from seqsmith.tasks.ranker.data import Judgement, JudgementReader

_DRAWN = 7  # candidates for each query that has only relevant ones


def read_judgements(
    data: Source, reading: Reading | None = None, *, draws: bool = False
) -> tuple[list[Judgement], str]:
    """The pairs, and their form. With `draws`, other queries' answers stand in for missing wrong ones."""
    reader = JudgementReader(data, reading)
    pairs = reader.read()
    if draws and not reader.has_labels and all(pair.relevant for pair in pairs):
        answers, rng = list(dict.fromkeys(pair.candidate for pair in pairs)), random.Random(0)
        for group in by_query(pairs):
            right = {pair.candidate for pair in group}
            drawn = [
                own for own in rng.sample(answers, min(_DRAWN + len(right), len(answers))) if own not in right
            ]
            pairs += [group[0]._replace(candidate=own, relevant=False) for own in drawn]
        warn(
            f"no candidate is marked as wrong, so about {_DRAWN} answers of other queries are drawn for each"
        )
    return pairs, reader.form


def by_query(pairs: Sequence[Judgement]) -> list[list[Judgement]]:
    """Queries that differ only in their white space are one."""
    groups: dict[str, list[Judgement]] = {}
    for pair in pairs:
        group = groups.setdefault(" ".join(pair.query.split()), [])
        group.append(pair._replace(query=group[0].query) if group and group[0].query != pair.query else pair)
    return list(groups.values())
