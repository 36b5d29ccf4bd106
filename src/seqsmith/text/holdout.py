"""Chooses which items of a list are held out."""

import numpy as np
from numpy.typing import NDArray

from seqsmith.text.spool import Spool


def split_items(items: Spool, count: int, share: float, train: Spool, valid: Spool) -> None:
    """Deal `count` lines, two or more, between `train` and `valid`. Each gets at least one."""
    held_count = min(max(round(count * share), 1), count - 1)
    first = 0
    for block in items.blocks():
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(data == ord("\n")) + 1
        # The last length is that of a line which goes on in the next block. It is usually 0.
        lengths = np.diff(ends, prepend=0, append=len(data))
        held = np.repeat(is_held(first + np.arange(len(lengths)), count, held_count), lengths)
        train.write(data[~held].tobytes())
        valid.write(data[held].tobytes())
        first += len(ends)


def is_held(index: NDArray[np.int64], count: int, held_count: int) -> NDArray[np.bool_]:
    """One item at random from each of `held_count` equal stretches: an exact share, in level memory."""
    stretch = index * held_count // count
    start = -(-stretch * count // held_count)
    stop = -(-(stretch + 1) * count // held_count)
    held: NDArray[np.bool_] = index == start + _scramble(stretch) % (stop - start)
    return held


def _scramble(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """SplitMix64. Unlike NumPy's generators, it gives the same split in every release."""
    mixed = (values + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> 31)) >> 1).astype(np.int64)
