"""Which pairs make up each batch. All is a function of the step."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.nn.ops import IGNORE
from seqsmith.runtime.seq2seq_engine import Longs
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.tasks.seq2seq.corpus import Examples, Padder

Arrays = dict[str, NDArray[Any]]

# Each bucket's pairs are up to this much longer than the last one's. Few buckets need few CUDA graphs.
_BUCKET_GROWTH = 1.5
# A smaller bucket joins its neighbour: its pairs would always meet the same company.
_FEWEST_BATCHES = 3
# A few pairs that are far longer than the rest stay apart: a GPU pads a whole bucket to its longest.
_MOST_STRETCH = 2
# Widths of images are rounded up to this: PyTorch prepares its convolutions anew for each shape.
_WIDTH_STEP = 16


class Cutter:
    """Makes the arrays of a batch: `source`, its `lengths`, and `target`, which is padded with IGNORE."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._sources, self._targets = Padder(examples.sources, 0), Padder(examples.targets, IGNORE)

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`."""
        sources, targets = self._examples.sources, self._examples.targets
        steps = int(sources.lengths[pad_as].max())
        if sources.values.ndim > 1:
            steps = math.ceil(steps / _WIDTH_STEP) * _WIDTH_STEP
        return {
            "source": self._sources.take(rows, steps),
            "lengths": sources.lengths[rows],
            "target": self._targets.take(rows, int(targets.lengths[pad_as].max())),
        }


class _Bucket(NamedTuple):
    members: Longs
    batches: int


class Batches:
    """An epoch has each pair once. A few come twice, so that all batches of a bucket have as many rows."""

    def __init__(self, examples: Examples, settings: Seq2SeqSettings, *, fixed_shapes: bool) -> None:
        self._cutter, self._seed, self._fixed_shapes = Cutter(examples), settings.seed, fixed_shapes
        self._buckets = _buckets(examples, settings)
        self.steps_per_epoch = sum(bucket.batches for bucket in self._buckets)
        self._epoch = -1
        self._plan: list[tuple[Longs, Longs]] = []

    def batch(self, step: int) -> Arrays:
        epoch, number = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, self._shuffled(epoch)
        rows, bucket = self._plan[number]
        return self._cutter.take(rows, bucket if self._fixed_shapes else rows)

    def _shuffled(self, epoch: int) -> list[tuple[Longs, Longs]]:
        generator = np.random.default_rng([self._seed, epoch])
        plan = []
        for members, batches in self._buckets:
            grid = np.resize(generator.permutation(members), (batches, math.ceil(len(members) / batches)))
            plan += [(rows, members) for rows in grid]
        return [plan[place] for place in generator.permutation(len(plan))]


def _buckets(examples: Examples, settings: Seq2SeqSettings) -> list[_Bucket]:
    sizes = examples.sizes
    # Each pair's share of a batch.
    shares = np.full(len(sizes), 1 / settings.batch) if settings.batch else sizes / settings.batch_tokens
    # Convolutions cost as much on padding as on ink, so images are sorted more finely.
    growth = _BUCKET_GROWTH if examples.sources.values.ndim == 1 else math.sqrt(_BUCKET_GROWTH)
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
    most_rows = (
        settings.batch or max(int(settings.batch_tokens / sizes[members].mean()), 1) for members in groups
    )
    return [
        _Bucket(members, math.ceil(len(members) / rows))
        for members, rows in zip(groups, most_rows, strict=True)
    ]
