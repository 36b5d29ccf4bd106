"""Which pairs a step trains on."""

from collections import Counter

import numpy as np
import pytest

from seqsmith.nn.ops import IGNORE
from seqsmith.tasks.model import Sequences
from seqsmith.tasks.seq2seq.corpus import Examples
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.task import Batches
from seqsmith.training.step import MOST_SHAPES

VARIED = np.random.default_rng(0).lognormal(2.5, 0.7, 1500).astype(np.int64) + 2


def batches_of(lengths, fixed_shapes=False, **settings):
    """Pair n is made of the symbol n + 1, and its target is one longer than its source."""
    lengths = np.array(lengths)
    sides = (Sequences(np.repeat(np.arange(len(own)) + 1, own), own) for own in (lengths, lengths + 1))
    examples = Examples([None] * len(lengths), *sides)
    return Batches(examples, Seq2SeqSettings(**settings), fixed_shapes=fixed_shapes)


def epoch(batches, number=0):
    steps = batches.steps_per_epoch
    return [batches.batch(step) for step in range(number * steps, (number + 1) * steps)]


def pairs_in(batch):
    return (batch["source"][:, 0] - 1).tolist()


@pytest.mark.parametrize(
    ("lengths", "settings"),
    [
        (VARIED, {"batch": 32}),
        (VARIED, {"batch_tokens": 400}),
        (VARIED, {"batch_tokens": 40}),
        (VARIED[:50], {"batch_tokens": 1}),
        ([10] * 101, {"batch_tokens": 11}),
        ([3], {"batch": 10**9}),
        ([3, 40], {"batch_tokens": 10**9}),
    ],
)
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_an_epoch_has_every_pair_whole_and_few_twice(lengths, settings, fixed_shapes):
    seen = Counter()
    for batch in epoch(batches_of(lengths, fixed_shapes, **settings), 1):
        rows = pairs_in(batch)
        assert len(set(rows)) == len(rows) <= settings.get("batch", len(rows))
        seen.update(rows)
        for row, source, length, target in zip(rows, *batch.values(), strict=True):
            assert length == lengths[row]
            assert source.tolist() == [row + 1] * length + [0] * (len(source) - length)
            assert target.tolist() == [row + 1] * (length + 1) + [IGNORE] * (len(target) - length - 1)
    assert seen.keys() == set(range(len(lengths)))
    assert seen.total() <= 1.1 * len(lengths)


@pytest.mark.parametrize("budget", [150, 400, 1000])
def test_batches_keep_to_the_budget_and_hold_little_padding(budget):
    batches = epoch(batches_of(VARIED, batch_tokens=budget))
    sizes = np.array([(batch["lengths"] + 0.5).sum() for batch in batches])
    assert 0.8 * budget < sizes.mean() <= budget
    assert sizes.max() < 1.3 * budget
    assert sum(batch["source"].size for batch in batches) < 1.3 * sizes.sum()


def test_fixed_shapes_are_few_and_change_no_pair():
    fixed, free = (epoch(batches_of(VARIED, shapes, batch_tokens=400)) for shapes in (True, False))
    assert list(map(pairs_in, fixed)) == list(map(pairs_in, free))
    assert len({(*batch["source"].shape, *batch["target"].shape) for batch in fixed}) <= MOST_SHAPES


def test_one_very_long_pair_does_not_stretch_the_fixed_shapes_of_the_rest():
    batches = epoch(batches_of([10] * 1000 + [400], True, batch_tokens=1000))
    assert {batch["source"].shape[1] for batch in batches if 1000 not in pairs_in(batch)} == {10}


def test_a_slightly_longer_pair_is_not_a_batch_of_its_own():
    assert min(len(pairs_in(batch)) for batch in epoch(batches_of([10] * 1000 + [19], batch=50))) > 40


def test_a_batch_depends_on_the_step_and_the_seed_alone():
    batches = batches_of(VARIED, batch=64)
    in_order = [pairs_in(batch) for number in range(3) for batch in epoch(batches, number)]
    fresh = batches_of(VARIED, batch=64)
    for step in np.random.default_rng(0).permutation(len(in_order)).tolist():
        assert pairs_in(fresh.batch(step)) == in_order[step]
    other_seed = list(map(pairs_in, epoch(batches_of(VARIED, batch=64, seed=1))))
    assert len(set(map(frozenset, in_order + other_seed))) > 0.9 * len(in_order + other_seed)
