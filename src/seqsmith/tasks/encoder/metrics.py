"""Measures labels and rankings. Tallies add up over the parts of a data set; rates run from 0 to 100."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from seqsmith.data.sources import counted
from seqsmith.errors import warn

Sums = Mapping[str, float]
Tallies = dict[str, float]

_NAMED = 20


def label_tallies(found: Iterable[tuple[Any, ...]], wanted: Iterable[tuple[Any, ...]]) -> Counter[str]:
    """Each item is its label, and then whatever else has to be equal for it to be right."""
    predicted, true = set(found), set(wanted)
    groups = {"found": predicted, "wanted": true, "right": predicted & true}
    return Counter(f"{name}:{item[0]}" for name, items in groups.items() for item in items)


def _rates(right: float, found: float, wanted: float) -> dict[str, float]:
    return {
        "f1": 200 * right / max(found + wanted, 1),
        "precision": 100 * right / max(found, 1),
        "recall": 100 * right / max(wanted, 1),
    }


def overall(sums: Sums) -> dict[str, float]:
    totals = (
        sum(count for key, count in sums.items() if key.startswith(name))
        for name in ("right:", "found:", "wanted:")
    )
    return _rates(*totals)


def per_label(sums: Sums) -> dict[str, dict[str, float]]:
    """Of each label that is true or predicted."""
    labels = sorted({key.partition(":")[2] for key in sums if key.startswith(("found:", "wanted:"))})
    counts = {
        label: [sums.get(f"{name}:{label}", 0) for name in ("right", "found", "wanted")] for label in labels
    }
    return {label: _rates(*own) | {"support": int(own[2])} for label, own in counts.items()}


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


def unknown_labels(labels: Iterable[str], known: Iterable[str], where: str) -> list[str]:
    """Those that are not known, which a warning names."""
    counts = Counter(labels)
    unknown = sorted(counts.keys() - set(known))
    if unknown:
        named = ", ".join(f"{label!r} ({counts[label]:,})" for label in unknown[:_NAMED])
        warn(
            f"{where} has {counted(len(unknown), 'label')} that training never saw, counted as wrong: "
            f"{named}{', ...' * (len(unknown) > _NAMED)}"
        )
    return unknown
