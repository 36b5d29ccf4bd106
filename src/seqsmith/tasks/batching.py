"""Which examples make up each batch, and how they are padded. All is a function of the step."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith.tasks.model import Longs, Sequences

Arrays = dict[str, NDArray[Any]]

# Each bucket's examples are up to this much longer than the last one's. Few buckets need few CUDA graphs.
BUCKET_GROWTH = 1.5
# A smaller bucket joins its neighbour: its examples would always meet the same company.
_FEWEST_BATCHES = 3
# A few examples that are far longer than the rest stay apart: a GPU pads a whole bucket to its longest.
_MOST_STRETCH = 2


class Padder:
    """Cuts padded batches from sequences that lie end to end."""

    def __init__(self, sequences: Sequences, filler: int) -> None:
        values, lengths = sequences
        if not len(values):  # `take` needs a row to copy, even if every sequence is empty
            values = np.zeros((1, *values.shape[1:]), values.dtype)
        self._sequences, self._filler = Sequences(values, lengths), filler
        self._starts = np.cumsum(sequences.lengths) - sequences.lengths

    def take(self, rows: Longs, steps: int | None = None) -> NDArray[Any]:
        values, lengths = self._sequences.values, self._sequences.lengths[rows]
        offsets = np.arange(steps or lengths.max())
        padded: NDArray[Any] = values.take(self._starts[rows, None] + offsets, axis=0, mode="clip")
        padded[offsets >= lengths[:, None]] = self._filler
        return padded if values.ndim > 1 else padded.astype(np.int64)


class _Bucket(NamedTuple):
    members: Longs
    batches: int


class Buckets:
    """An epoch has each example once. A few come twice, so that all batches of a bucket have as many rows."""

    def __init__(
        self,
        sizes: NDArray[Any],
        batch: int | None,
        batch_tokens: int,
        seed: int,
        growth: float = BUCKET_GROWTH,
    ) -> None:
        self._seed = seed
        self._buckets = _buckets(sizes, batch, batch_tokens, growth)
        self.steps_per_epoch = sum(bucket.batches for bucket in self._buckets)
        self._epoch = -1
        self._plan: list[tuple[Longs, Longs]] = []

    def rows(self, step: int) -> tuple[Longs, Longs]:
        """The batch's examples, and all those of its bucket."""
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, self._shuffled(epoch)
        return self._plan[number]

    def _shuffled(self, epoch: int) -> list[tuple[Longs, Longs]]:
        generator = np.random.default_rng([self._seed, epoch])
        plan = []
        for members, batches in self._buckets:
            grid = np.resize(generator.permutation(members), (batches, math.ceil(len(members) / batches)))
            plan += [(rows, members) for rows in grid]
        return [plan[index] for index in generator.permutation(len(plan))]


def _buckets(sizes: NDArray[Any], batch: int | None, batch_tokens: int, growth: float) -> list[_Bucket]:
    # Each example's share of a batch.
    shares = np.full(len(sizes), 1 / batch) if batch else sizes / batch_tokens
    levels = np.floor(np.log(sizes) / math.log(growth))
    groups: list[Longs] = []
    for level in np.unique(levels):
        members = np.flatnonzero(levels == level)
        if groups and shares[groups[-1]].sum() < _FEWEST_BATCHES:
            members = np.concatenate([groups.pop(), members])
        groups.append(members)
    if len(groups) > 1 and shares[groups[-1]].sum() < 0.5:
        before, last = (sizes[members].max() for members in groups[-2:])
        if last <= _MOST_STRETCH * before:
            groups[-2:] = [np.concatenate(groups[-2:])]
    most_rows = (batch or max(int(batch_tokens / sizes[members].mean()), 1) for members in groups)
    return [
        _Bucket(members, math.ceil(len(members) / rows))
        for members, rows in zip(groups, most_rows, strict=True)
    ]


def longest_first(sizes: NDArray[Any], budget: int) -> list[Longs]:
    """Every example once, in batches that hold at most `budget` when padded, or one example."""
    order, batches = np.argsort(-sizes, kind="stable"), []
    while len(order):
        rows, order = np.split(order, [max(1, int(budget / max(sizes[order[0]], 1)))])
        batches.append(rows)
    return batches


def send(arrays: Mapping[str, NDArray[Any]], device: torch.device) -> dict[str, torch.Tensor]:
    eager = device.type == "cuda"
    return {name: torch.from_numpy(values).to(device, non_blocking=eager) for name, values in arrays.items()}
