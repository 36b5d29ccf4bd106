"""Which stretches of text make up each batch. In these corpora a symbol's id is its position."""

import numpy as np
import pytest
import torch

from seqsmith.nn.ops import IGNORE
from seqsmith.tasks.lm.data import Split
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.lm.training import Shuffle, Text, Windows

CPU = torch.device("cpu")
ITEM_STARTS = [0, 2, 9, 12, 13, 17, 30]


def corpus(size, starts=None):
    return Split(np.arange(size, dtype=np.uint32), None if starts is None else np.array(starts))


def windows(split, device=CPU, **changes):
    usual = {"batch": 3, "window": 5, "reset": 0.0, "lines": split.starts is not None}
    return Windows(split, LanguageModelSettings(**usual | changes), device)


def epoch(source, number):
    steps = range(number * source.steps_per_epoch, (number + 1) * source.steps_per_epoch)
    return [row[row != IGNORE].tolist() for step in steps for row in source.batch(step)["symbols"]]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000, 70_001])
def test_shuffle_is_a_permutation_however_it_is_taken(size):
    order = Shuffle(size, 0).take(4, 0, size).tolist()
    assert sorted(order) == list(range(size))
    shuffle = Shuffle(size, 0)
    parts = [shuffle.take(4, first, min(300, size - first)) for first in range(0, size, 300)]
    assert np.concatenate(parts).tolist() == order


def test_shuffles_are_unrelated_to_each_other_and_to_the_plain_order():
    orders = [Shuffle(5000, seed).take(number, 0, 5000) for seed, number in [(0, 0), (0, 1), (1, 0)]]
    correlations = np.corrcoef([*orders, np.roll(orders[0], 1), np.arange(5000)])
    assert np.abs(correlations - np.eye(5)).max() < 0.05


def test_a_huge_shuffle_is_never_held_whole():
    values = Shuffle(10**12, 0).take(0, 10**11, 1000)
    assert len(set(values)) == 1000
    assert 0 <= values.min() < 10**10
    assert 99 * 10**10 < values.max() < 10**12


def test_carried_streams_are_contiguous_and_an_epoch_covers_the_text():
    source = windows(corpus(94))
    batches = torch.stack([source.batch(step)["symbols"] for step in range(40)])
    assert (batches.diff(dim=2) % 94 == 1).all()
    assert torch.equal(batches[1:, :, 0], batches[:-1, :, -1])
    for number in range(3):
        targets = [symbol for row in epoch(source, number) for symbol in row[1:]]
        assert len(set(targets)) == len(targets) == 90


@pytest.mark.parametrize("reset", [0.0, 0.25, 1.0])
def test_the_share_of_states_that_are_zeroed(reset):
    source = windows(corpus(5000), batch=500, reset=reset)
    keep = torch.stack([source.batch(step)["keep"] for step in range(20)])
    assert 1 - keep.mean() == pytest.approx(reset, abs=0.015)
    assert torch.equal(keep[0], keep[1]) == (reset != 0.25)


@pytest.mark.parametrize(("mode", "firsts"), [("chunks", range(0, 90, 5)), ("offsets", range(87))])
def test_each_epoch_has_each_window_once_in_a_new_order(mode, firsts):
    source = windows(corpus(92), windows=mode)
    wanted = [list(range(first, first + 6)) for first in firsts]
    assert sorted(epoch(source, 0)) == sorted(epoch(source, 1)) == wanted
    assert wanted != epoch(source, 0) != epoch(source, 1)


def test_each_epoch_has_each_item_once_cut_to_the_window():
    items = sorted(epoch(windows(corpus(31, ITEM_STARTS)), 2))
    assert [(item[0], item[-1]) for item in items] == [(0, 2), (2, 7), (9, 12), (12, 13), (13, 17), (17, 22)]


@pytest.mark.parametrize("mode", ["carried", "chunks", "offsets"])
def test_a_batch_depends_on_its_step_alone(mode):
    source = windows(corpus(200), windows=mode, reset=0.5)
    in_order = [source.batch(step) for step in range(30)]
    for step in (29, 3, 14):
        torch.testing.assert_close(windows(corpus(200), windows=mode, reset=0.5).batch(step), in_order[step])
        torch.testing.assert_close(source.batch(step), in_order[step])


@pytest.mark.parametrize(("size", "starts"), [(2, None), (1025, None), (70_000, None), (31, ITEM_STARTS)])
def test_validation_predicts_each_symbol_once(size, starts):
    batches = Text(corpus(size, starts), CPU).validation_batches(10**6, 100)
    targets = torch.cat([batch[:, 1:].flatten() for batch in batches])
    assert sorted(targets[targets != IGNORE].tolist()) == list(range(1, size))


def test_limited_validation_is_spread_over_the_text():
    targets = torch.cat(list(Text(corpus(100_000), CPU).validation_batches(10_000, 100)))[:, 1:]
    assert 10_000 <= targets.numel() < 12_000
    assert targets.max() > 85_000


@pytest.mark.gpu
@pytest.mark.parametrize("starts", [None, ITEM_STARTS])
def test_a_gpu_cuts_the_same_windows(starts):
    split = corpus(31, starts)
    assert epoch(windows(split, torch.device("cuda")), 1) == epoch(windows(split), 1)
