"""Finds where one side of parallel text has slipped against the other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import warn
from seqsmith.text.pairs import Pair
from seqsmith.text.sources import counted

Floats = NDArray[np.float64]

_SHIFTS = (1, -1, 2, -2, 3, -3)  # lines by which one side may have slipped
_FEWEST_TO_JUDGE = 20  # pairs


def warn_of_misalignment(items: Sequence[Pair]) -> None:
    """Where one side has slipped, the targets' lengths follow those of other lines' sources for a while."""
    if len(items) < _FEWEST_TO_JUDGE:
        return
    evidence, shift, first, last = _likeliest_slip(
        np.log([len(pair.source) for pair in items]), np.log([len(pair.target) for pair in items])
    )
    if evidence > np.log(len(items)) + 8:  # more data gives chance more places to try
        warn(
            f"the two sides may be misaligned from about {items[first].place} to {items[last].line:,}: by "
            f"their lengths, the targets there belong to the sources {counted(abs(shift), 'line')} "
            f"{'above' if shift > 0 else 'below'}"
        )


def _likeliest_slip(sources: Floats, targets: Floats) -> tuple[float, int, int, int]:
    """From log lengths: the log-likelihood ratio of the best run, its shift, and its first and last pair."""
    sources, targets = sources - sources.mean(), targets - targets.mean()
    # Fitted at the shift that suits most pairs, for it may be that all of them have slipped.
    usual = max((np.roll(sources, shift) for shift in (0, *_SHIFTS)), key=lambda moved: moved @ targets)
    expected = sources * (slope := usual @ targets / max(usual @ usual, 1e-9))
    spread = _spread(targets - slope * usual)
    # A shift must also beat no relation at all, or any stretch of unusual pairs could favour it by chance.
    otherwise = np.maximum(_fit(targets - expected, spread), _fit(targets, _spread(targets)) - 0.5)
    runs = []
    for shift in _SHIFTS:
        totals = np.cumsum(np.append(0, _fit(targets - np.roll(expected, shift), spread) - otherwise - 0.1))
        stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
        start = int(np.argmin(totals[: stop + 1]))
        runs.append((float(totals[stop] - totals[start]), shift, start, stop - 1))
    return max(runs)


def _spread(errors: Floats) -> float:
    return max(float(np.abs(errors).mean()), 0.03)


def _fit(errors: Floats, spread: float) -> Floats:
    """Log density of Student's t with 5 degrees of freedom, whose tails forgive a few odd pairs."""
    density: Floats = -3 * np.log1p((errors / spread) ** 2 / 5) - np.log(spread)
    return density
