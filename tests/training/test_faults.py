"""Numbers that are not finite, exploding losses and memory that runs out."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
import torch
from training_kit import (
    after_each_step,
    checkpoints,
    crash_at,
    final_progress,
    outcome,
    prose,
    records,
    train,
    train_in_ranks,
    weights,
)

from seqsmith.errors import SeqsmithWarning, TrainingError
from seqsmith.tasks.lm.native_pass import NativePass
from seqsmith.training.devices import Splitter, is_out_of_memory
from seqsmith.training.progress import Interval, Progress, check_divergence
from seqsmith.training.step import Stepper


@contextlib.contextmanager
def spoiled_loss(steps, spoil):
    """`spoil` changes the loss or the gradient of the steps that are counted, from 1, in `steps`."""
    real, taken = NativePass.__call__, [0]

    def run(self, *arrays):
        total = real(self, *arrays)
        return spoil(total, self._gradients[0]) if self._gradients and taken[0] + 1 in steps else total

    with (
        mock.patch.object(NativePass, "__call__", run),
        after_each_step(lambda _, step: taken.__setitem__(0, step)),
    ):
        yield


def nan_gradient(total, gradient):
    gradient[0] = math.nan
    return total


def ruin(stepper):
    """Leaves the weights finite, and the loss huge."""
    stepper._task.network.output_bias.data[0] = 1e3


def explosion_at(last, above=0.5):
    """The update of step `last` ruins the weights, unless the rate's factor is down to `above`."""
    real = Stepper.step

    def step(self, step, factor):
        real(self, step, factor)
        if step + 1 == last and factor > above:
            ruin(self)

    return mock.patch.object(Stepper, "step", step)


def out_of_memory(method, when):
    """In training's "loss" or in validation's "measure"."""
    real = NativePass.__call__

    def limited(self, symbols, *more):
        if (method == "loss") == bool(self._gradients) and when(torch.from_numpy(symbols)):
            raise MemoryError("injected")
        return real(self, symbols, *more)

    return mock.patch.object(NativePass, "__call__", limited)


@pytest.mark.parametrize("spoil", [lambda *_: math.nan, lambda *_: math.inf, nan_gradient])
def test_steps_that_are_not_finite_are_skipped_and_counted(data, out, spoil):
    with spoiled_loss({7, 13, 22}, spoil), pytest.warns(SeqsmithWarning) as caught:
        train(data, out, checkpoint_every=1, keep=50)
    saved = [weights(path) for path in checkpoints(out)]
    assert [step for step in range(1, 41) if np.array_equal(saved[step], saved[step - 1])] == [7, 13, 22]
    assert final_progress(out).rollbacks == 0
    assert records(out, "skipped_steps")[40] == 3
    assert str(caught[-1].message).startswith("in all, training skipped 3 step(s)")


@pytest.mark.filterwarnings("ignore:by step")
def test_lasting_trouble_stops_after_bounded_rollbacks_with_the_best_model_intact(data, out, twin):
    crash_at(21, data, twin)
    with (
        spoiled_loss(range(21, 41), nan_gradient),
        pytest.warns(SeqsmithWarning) as caught,
        pytest.raises(TrainingError, match=r"not finite, after 2 return\(s\).*--rate well under 0.000625"),
    ):
        train(data, out, rollbacks=2)
    assert sum("returning to step" in str(item.message) for item in caught) == 2
    assert (out / "model.safetensors").read_bytes() == (twin / "model.safetensors").read_bytes()


@pytest.mark.parametrize("holdout", [0.1, 0])
@pytest.mark.parametrize(("at", "every"), [(23, 10), (20, 10), (23, 1), (24, 3), (38, 10)])
def test_an_explosion_returns_to_a_checkpoint_from_before_it(data, out, at, every, holdout):
    with explosion_at(at), pytest.warns(SeqsmithWarning, match="exploded.*rate lowered to 0.0025"):
        model = train(data, out, schedule="constant", checkpoint_every=every, keep=1, holdout=holdout)
    assert final_progress(out).rollbacks == 1
    assert max(records(out, "loss").values()) < 3
    assert records(out, "rate")[40] == 0.0025
    assert model.evaluate(data)["loss"] < 2.7


@pytest.mark.parametrize("holdout", [0.1, 0])
@pytest.mark.parametrize("at", [30, 40])
def test_a_ruined_model_never_replaces_a_good_one(data, out, at, holdout):
    with explosion_at(at, above=0), contextlib.suppress(TrainingError):
        train(data, out, holdout=holdout, rollbacks=0)
    assert np.abs(weights(out / "model.safetensors")).max() < 10


@pytest.mark.filterwarnings("ignore:at step")
def test_a_run_that_rolls_back_still_resumes_exactly(data, out, twin):
    settings = {"schedule": "constant", "dropout": 0.3, "keep": 1}
    with explosion_at(23):
        train(data, twin, **settings)
        for step in (27, 30, 33):
            crash_at(step, data, out, **settings)
        train(data, out, **settings)
    assert final_progress(out).rollbacks == 1
    assert outcome(out) == outcome(twin)


def test_a_hard_stretch_after_an_easy_one_is_not_divergence(tmp_path, out):
    data = tmp_path / "uneven.txt"
    data.write_text("0,0,0,0\n" * 400 + prose(30))
    train(data, out, batch=1, steps=None, epochs=1, rate=0.03, schedule="constant", holdout=0, rollbacks=0)
    losses = list(records(out, "loss").values())
    assert sorted(losses)[-2] > min(losses) + max(losses[0], 1)  # which alone would count as an explosion
    assert final_progress(out).finished


def test_a_rate_that_is_far_too_high_is_brought_down(data, out):
    with pytest.warns(SeqsmithWarning, match="exploded"):
        model = train(data, out, optimizer="sgd", clip=0, rate=100, rollbacks=6, steps=100)
    assert model.evaluate(data)["loss"] < 4


@pytest.mark.parametrize("losses", [[4, 2, 9, 2, 9, 2], [0.01, 0.5, 0.6, 0.7]], ids=["spikes", "fine-tuning"])
def test_noise_is_not_taken_for_divergence(losses):
    progress = Progress()
    for loss in losses:
        progress.step += 1
        assert check_divergence(progress, Interval(loss, 1, 1, 1, 1, 0), lambda: True) is None


@pytest.mark.parametrize("method", ["loss", "measure"])
def test_a_batch_that_does_not_fit_is_split_to_the_same_effect(data, out, twin, method, recwarn):
    settings = {"batch": 7, "holdout": 0.7}
    train(data, twin, **settings)
    with out_of_memory(method, lambda symbols: symbols.numel() > (18 if method == "loss" else 1100)):
        train(data, out, **settings)
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=1e-5)
    assert records(out, "valid_loss") == pytest.approx(records(twin, "valid_loss"), rel=1e-5)
    assert records(out, "valid_symbols") == records(twin, "valid_symbols")
    warned = ["out of memory: batches are now worked through 2 example(s) at a time"]
    assert [str(item.message) for item in recwarn] == (warned if method == "loss" else [])


def holds_a_long_line(symbols):
    return bool(((symbols >= 0).sum(dim=1) > 50).any())


def long_lines_do_not_fit(rank=0):
    return out_of_memory("loss", holds_a_long_line)


@pytest.mark.parametrize("processes", [1, 2])
def test_an_example_that_does_not_fit_is_skipped_and_counted(out, tmp_path, processes):
    data = tmp_path / "lines.txt"
    data.write_text("abc\n" * 19 + "x" * 55 + "\n")
    settings = {"lines": True, "window": 64, "holdout": 0, "steps": None, "epochs": 3}
    reports = train_in_ranks(processes, data, out, long_lines_do_not_fit, **settings)
    progress = final_progress(out)
    assert (progress.skipped_examples, progress.skipped_steps, progress.count) == (3, 0, 3 * 19 * 4)
    assert reports[0]["warnings"][-1] == "in all, training skipped 3 example(s) that do not fit in memory"


@pytest.mark.filterwarnings("ignore:by step")
@pytest.mark.parametrize("log_every", [1, 5])
def test_when_nothing_fits_the_run_stops_with_that_advice(data, out, log_every):
    with (
        out_of_memory("loss", lambda symbols: True),
        pytest.raises(TrainingError, match="not even one example"),
    ):
        train(data, out, log_every=log_every)


def test_a_validation_that_does_not_fit_leaves_the_best_model(data, out):
    crash_at(21, data, out)
    with (
        out_of_memory("measure", lambda symbols: True),
        pytest.warns(SeqsmithWarning, match=r"validation skipped 1 example\(s\)"),
    ):
        assert train(data, out).info()["metrics"]["step"] == 20


def second_rank_is_short_of_memory(rank):
    return out_of_memory("loss", lambda symbols: rank == 1 and len(symbols) > 1)


def test_ranks_stay_in_step_when_one_runs_out_of_memory(data, out, twin):
    train(data, twin)
    reports = train_in_ranks(2, data, out, second_rank_is_short_of_memory)
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=1e-5)
    assert "worked through 1 example(s) at a time" in reports[0]["warnings"][0]


def second_rank_meets_nan(rank):
    return spoiled_loss({7} if rank else set(), nan_gradient)


def explosion_in_all_ranks(rank):
    return explosion_at(23)


@pytest.mark.filterwarnings("ignore::seqsmith.errors.SeqsmithWarning")
@pytest.mark.parametrize("fault", [second_rank_meets_nan, explosion_in_all_ranks])
def test_ranks_skip_and_roll_back_together(data, out, twin, fault):
    with fault(1):
        train(data, twin)
    train_in_ranks(2, data, out, fault)
    assert final_progress(out).skipped_steps + final_progress(out).rollbacks == 1
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=1e-5)


def test_splitter_covers_each_row_once_and_tries_larger_parts_again():
    splitter, most = Splitter(), 3

    def work(part):
        if len(part) > most:
            raise MemoryError
        done.extend(part)

    done = []
    assert splitter.run(range(5, 15), work) == 0
    assert (done, splitter.row_limit) == (list(range(5, 15)), 3)
    most = 10
    for _ in range(500):
        splitter.run(range(10), work)
    assert splitter.row_limit is None


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError) as real:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(real.value)
    with pytest.raises(RuntimeError, match="shapes"):
        Splitter().run(range(4), mock.Mock(side_effect=RuntimeError("shapes differ")))
