"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998), in NumPy."""

import numpy as np
from numpy.typing import NDArray

Longs = NDArray[np.int64]


def _keys(ids: Longs, length: int, symbols: int) -> Longs:
    """A number for each run of `length` symbols."""
    return np.lib.stride_tricks.sliding_window_view(ids, length) @ symbols ** np.arange(length)[::-1]


def _look_up(keys: Longs, values: NDArray[np.number], wanted: Longs) -> NDArray[np.number]:
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def _discounts(counts: Longs) -> NDArray[np.float64]:
    """For counts of 0, 1, 2, and 3 or more."""
    having = np.bincount(counts, minlength=5)[1:5].clip(min=1)
    sizes = np.arange(1, 4)
    ratio = having[0] / (having[0] + 2 * having[1])
    return np.append(0, (sizes - (sizes + 1) * ratio * having[1:] / having[:-1]).clip(0.1, sizes))


def kneser_ney_loss(train: Longs, valid: Longs, order: int, context: int) -> float:
    """Nats a symbol of `valid` but its first, with the history cut every `context` symbols."""
    symbols = int(max(train.max(), valid.max())) + 1
    if symbols**order >= 2**63:
        raise ValueError(f"{order} symbols of {symbols} do not fit in a key")
    history = np.arange(len(valid) - 1) % context + 1
    probabilities = np.full(len(history), 1 / symbols)
    for length in range(1, order + 1):
        seen = _keys(train, min(length + 1, order), symbols)
        # Below the top, an n-gram counts once for each symbol that has come before it.
        keys, counts = np.unique(
            seen if length == order else np.unique(seen) % symbols**length, return_counts=True
        )
        taken = _discounts(counts)[counts.clip(max=3)]
        contexts, starts = np.unique(keys // symbols, return_index=True)
        wanted = _keys(np.append(np.zeros(length - 1, np.int64), valid), length, symbols)[1:]
        total, spare = (
            _look_up(contexts, np.add.reduceat(own, starts), wanted // symbols) for own in (counts, taken)
        )
        mixed = (_look_up(keys, counts - taken, wanted) + spare * probabilities) / total.clip(min=1)
        probabilities = np.where((total > 0) & (history >= length - 1), mixed, probabilities)
    return float(-np.log(probabilities).mean())
