"""Which pairs make up each batch. All is a function of the step."""

import math

from seqsmith.nn.ops import IGNORE
from seqsmith.runtime.seq2seq_engine import Longs
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.tasks.batching import BUCKET_GROWTH, Arrays, Buckets, Padder
from seqsmith.tasks.seq2seq.corpus import Examples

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


class Batches:
    def __init__(self, examples: Examples, settings: Seq2SeqSettings, *, fixed_shapes: bool) -> None:
        self._cutter, self._fixed_shapes = Cutter(examples), fixed_shapes
        # Convolutions cost as much on padding as on ink, so images are sorted more finely.
        growth = BUCKET_GROWTH if examples.sources.values.ndim == 1 else math.sqrt(BUCKET_GROWTH)
        self._buckets = Buckets(examples.sizes, settings.batch, settings.batch_tokens, settings.seed, growth)
        self.steps_per_epoch = self._buckets.steps_per_epoch

    def batch(self, step: int) -> Arrays:
        rows, bucket = self._buckets.rows(step)
        return self._cutter.take(rows, bucket if self._fixed_shapes else rows)
