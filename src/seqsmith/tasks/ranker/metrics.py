"""How good a ranking is: among a query's own rows, or in a search of all candidates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from seqsmith.data.cells import one_line
from seqsmith.data.records import Tally
from seqsmith.data.scratch import batched
from seqsmith.errors import DataError
from seqsmith.tasks.calibration import trust_scores
from seqsmith.tasks.encoder.model import Tallies
from seqsmith.tasks.ranker.data import Judgement

if TYPE_CHECKING:
    from seqsmith.tasks.ranker.model import Candidates

HITS_SCORED = 100  # an answer that is not among them counts as never found
_TOPS = 1, 3, 10


def ranking_tallies(scores: Sequence[float], relevant: Sequence[bool]) -> Tallies:
    """Of one query. The order of candidates that tie has no effect.

    For precision they share the last of their ranks; for the reciprocal rank, the relevant ones come last.
    """
    if all(relevant) or not any(relevant):
        return {"skipped_queries": 1}
    rank = hits = 0
    precision = reciprocal = 0.0
    for _, tie in groupby(sorted(zip(scores, relevant, strict=True), reverse=True), key=lambda pair: pair[0]):
        own = [is_relevant for _, is_relevant in tie]
        rank, hits = rank + len(own), hits + sum(own)
        precision += sum(own) * hits / rank
        reciprocal = reciprocal or (1 / (rank - sum(own) + 1) if any(own) else 0)
    return {"queries": 1, "average_precision": precision / hits, "reciprocal_rank": reciprocal}


def hit_tallies(are_right: Sequence[bool], wanted: int) -> Tallies:
    """Of one query's hits, the best first. It has `wanted` right answers."""
    ranks = [rank for rank, is_right in enumerate(are_right, start=1) if is_right]
    first = ranks[0] if ranks else float("inf")
    precision = sum(hits / rank for hits, rank in enumerate(ranks, start=1)) / max(wanted, len(ranks))
    tops = {f"top_{rank}": first <= rank for rank in _TOPS}
    return {"queries": 1, "average_precision": precision, "reciprocal_rank": 1 / first, **tops}


def mean_scores(sums: Tallies) -> dict[str, float]:
    count = sums["queries"]
    tops = {
        f"top_{rank}_accuracy": 100 * sums[f"top_{rank}"] / count for rank in _TOPS if f"top_{rank}" in sums
    }
    return {"map": sums["average_precision"] / count, "mrr": sums["reciprocal_rank"] / count, **tops}


def search_scores(index: "Candidates", groups: Iterable[list[Judgement]], least: float) -> dict[str, Any]:
    """Each group is a query's pairs. An answer is known by its text, whatever its spacing."""
    entries = index.native.entries()
    answers = [_form(own if isinstance(own, str) else own[1]) for own in entries]
    known, lacking = set(answers), Tally()
    sums, probabilities, right = Counter[str](), list[float](), list[bool]()
    for part in batched(group for group in groups if any(pair.relevant for pair in group)):
        found = index.search([group[0].query for group in part], n_best=HITS_SCORED, min_probability=0)
        for group, (hits, probability) in zip(part, found, strict=True):
            wanted = {_form(pair.candidate) for pair in group if pair.relevant}
            if wanted.isdisjoint(known):
                lacking.add(group[0].place)
            are_right = [answers[hit.number] in wanted for hit in hits or ()]
            sums.update(hit_tallies(are_right, len(wanted)))
            probabilities.append(probability)
            right.append(any(are_right[:1]))
    if not right:
        raise DataError("no query has a relevant candidate, so there is no search to measure")
    lacking.warn("counted {} as wrong, whose answer is none of the candidates", "question")
    return (
        mean_scores(sums)
        | {"queries": len(right), "candidates": len(known)}
        | trust_scores(probabilities, right, least)
    )


def _form(text: str) -> str:
    return " ".join(one_line(text).split())
