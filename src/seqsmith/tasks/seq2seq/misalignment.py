"""Finds stretches where the two sides of a corpus have slipped apart."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.normalisation import to_nfd
from seqsmith.data.scratch import column
from seqsmith.data.sources import counted
from seqsmith.errors import warn
from seqsmith.tasks.seq2seq.data import Pair

Floats = NDArray[np.float64]
_SHIFTS = (1, -1, 2, -2, 3, -3)  # lines by which one side may have slipped
_SHORTEST_RUN = 20  # pairs whose alignment can be tested


def warn_of_misalignment(items: Sequence[Pair]) -> bool:
    """Says whether it warned.

    Where one side has slipped, the targets' lengths follow those of other lines' sources for a while.
    """
    if len(items) < _SHORTEST_RUN:
        return False
    # Decomposed, since a Korean syllable is two or three letters.
    sources, targets = (
        np.log(np.fromiter((len(to_nfd(text)) for text in column(items, side)), np.int64))
        for side in ("source", "target")
    )
    sources, targets = sources - sources.mean(), targets - targets.mean()
    enough = np.log(len(items)) + 8  # more data gives chance more places to try
    evidence, shift, first, last = _likeliest_slip(sources, targets)
    owners = f"the sources {counted(abs(shift), 'line')} {'above' if shift > 0 else 'below'}"
    if evidence <= enough:
        (evidence, first, last), owners = _likeliest_jumble(sources, targets), "other sources"
    if evidence > enough:
        warn(
            f"the two sides may be misaligned from about {items[first].place} to {items[last].line:,}: by "
            f"their lengths, the targets there belong to {owners}"
        )
    return bool(evidence > enough)


def _likeliest_slip(sources: Floats, targets: Floats) -> tuple[float, int, int, int]:
    """From log lengths: the log-likelihood ratio of the best run, its shift, and its first and last pair."""
    # Fitted at the shift that suits most pairs, for it may be that all of them have slipped.
    usual = max((np.roll(sources, shift) for shift in (0, *_SHIFTS)), key=lambda moved: moved @ targets)
    expected = sources * (slope := float(usual @ targets) / max(float(usual @ usual), 1e-9))
    spread = _spread(targets - slope * usual)
    # A shift must also beat no relation at all, or any stretch of unusual pairs could favour it by chance.
    otherwise = np.maximum(_fit(targets - expected, spread), _fit(targets, _spread(targets)) - 0.5)
    runs = []
    for shift in _SHIFTS:
        evidence, first, last = _best_run(_fit(targets - np.roll(expected, shift), spread) - otherwise - 0.1)
        runs.append((evidence, shift, first, last))
    return max(runs)


def _likeliest_jumble(sources: Floats, targets: Floats) -> tuple[float, int, int]:
    """The same for a run whose lengths are unrelated, amid pairs whose lengths go together."""
    errors = targets - sources * (float(sources @ targets) / max(float(sources @ sources), 1e-9))
    errors -= np.median(errors)  # medians, so that the run itself does not set what is usual
    spread = max(1.2 * float(np.median(np.abs(errors))), 0.03)
    evidence, first, last = _best_run(_fit(targets, _spread(targets)) - _fit(errors, spread) - 0.1)
    inside = np.zeros(len(sources), bool)
    inside[first : last + 1] = True
    # A large part at either end is rather a second kind of data.
    is_appended = 5 * inside.sum() > len(inside) and min(first, len(inside) - last) < _SHORTEST_RUN
    if inside.sum() < _SHORTEST_RUN or is_appended:
        return 0, first, last
    # Sorting by length gathers the odd pairs.
    if any(min(np.mean(np.diff(side) > 0), np.mean(np.diff(side) < 0)) < 0.05 for side in (sources, targets)):
        return 0, first, last
    within, around = (_correlation(sources[part], targets[part]) for part in (inside, ~inside))
    return evidence * (within < 0.3 and around > 0.7), first, last


def _best_run(gains: Floats) -> tuple[float, int, int]:
    """The largest sum of neighbours, and the first and last of these."""
    totals = np.cumsum(np.append(0, gains))
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[: stop + 1]))
    return float(totals[stop] - totals[start]), start, stop - 1


def _correlation(first: Floats, second: Floats) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-9))


def _spread(errors: Floats) -> float:
    return max(float(np.abs(errors).mean()), 0.03)


def _fit(errors: Floats, spread: float) -> Floats:
    """Log density of Student's t with 5 degrees of freedom, whose tails forgive a few odd pairs."""
    density: Floats = -3 * np.log1p((errors / spread) ** 2 / 5) - np.log(spread)
    return density
