"""How long runs last, and their rates along the way."""

import itertools
import math
import time
from unittest import mock

import numpy as np
import pytest
from training_kit import (
    Crash,
    after_each_step,
    checkpoints,
    final_progress,
    make_task,
    records,
    train,
    weights,
)

from seqsmith.tasks.lm.training import LanguageDataset
from seqsmith.training.progress import Progress
from seqsmith.training.scheduler import Scheduler
from seqsmith.training.trainer import Validator

RATE = 0.01
# Each takes the steps done and the epochs done.
CLOSED_FORMS = [
    ({"schedule": "constant", "warmup": 5}, lambda n, e: min(1, (n + 1) / 5)),
    ({"schedule": "linear", "warmup": 4, "decay": 0.5}, lambda n, e: min((n + 1) / 4, 1, (40 - n) / 20)),
    ({"schedule": "cosine", "warmup": 0, "decay": 1}, lambda n, e: (1 + math.cos(math.pi * n / 40)) / 2),
    ({"schedule": "linear", "warmup": 10, "decay": 1}, lambda n, e: min((n + 1) / 10, (40 - n) / 30)),
    ({"schedule": "inverse-sqrt", "warmup": 9}, lambda n, e: min((n + 1) / 9, 3 / math.sqrt(n + 1))),
    ({"schedule": "exponential", "warmup": 0, "rate_factor": 0.9}, lambda n, e: 0.9**n),
    ({"schedule": "step", "warmup": 0, "rate_factor": 0.5, "rate_period": 2}, lambda n, e: 0.5 ** (e // 2)),
    (
        {"schedule": "list", "warmup": 0, "rate_factor": 0.1, "rates": [0.01, 0.02]},
        lambda n, e: 1 if e == 0 else 2 * 0.1 ** (e - 1),
    ),
]


def validation_losses(*losses):
    """Validations give these losses, then the last one again and again."""
    endless = itertools.chain(losses, itertools.repeat(losses[-1]))
    return mock.patch.object(Validator, "run", side_effect=({"loss": loss} for loss in endless))


@pytest.fixture
def steps_of_one_second(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def tick(stepper, step):
        now[0] += 1

    with after_each_step(tick):
        yield now


@pytest.mark.parametrize(
    ("settings", "form"), CLOSED_FORMS, ids=[item["schedule"] for item, _ in CLOSED_FORMS]
)
def test_schedule_follows_its_closed_form(data, out, settings, form):
    epoch = make_task(data, batch=48)[0].steps_per_epoch
    assert 4 * epoch < 40
    train(data, out, log_every=1, batch=48, **settings)
    assert records(out, "rate") == pytest.approx({n + 1: RATE * form(n, n // epoch) for n in range(40)})


def test_plateau_cuts_the_rate_when_validation_stalls(data, out):
    with validation_losses(3, 2, 2.5, 2, 1, 1, 1, 1):
        train(data, out, schedule="plateau", rate_factor=0.5, rate_period=2, valid_every=5, warmup=0)
    factors = [rate / RATE for step, rate in records(out, "rate").items() if step > 1]
    assert factors == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("steps", [0, 1, 23])
def test_steps_run_in_full_and_the_last_is_validated(data, out, steps):
    train(data, out, steps=steps)
    assert final_progress(out).count == steps * 4 * 8
    assert max(records(out, "valid_loss")) == steps


def test_epochs_count_passes_over_the_training_data(data, out):
    train(data, out, steps=None, epochs=1.5, holdout=0, batch=16)
    assert final_progress(out).step == math.ceil(1.5 * ((len(data.read_text()) - 1) // 8 // 16))


def test_time_is_used_up_and_ends_on_a_decayed_rate(data, out, steps_of_one_second):
    train(data, out, steps=None, time=60, step_limit=1000, log_every=1)
    rates = records(out, "rate")
    assert 59 <= steps_of_one_second[0] - 1000 <= 60
    assert rates[25] == RATE
    assert rates[46] == pytest.approx(RATE / 2, rel=0.05)
    assert rates[max(rates)] < RATE / 20


def test_time_counts_all_the_commands_of_a_run(data, out, steps_of_one_second):
    def crash(stepper, step):
        if step == 25:
            raise Crash

    with after_each_step(crash), pytest.raises(Crash):
        train(data, out, steps=None, time=60, step_limit=1000)
    steps_of_one_second[0] += 5000  # the time between commands is free
    train(data, out, steps=None, time=60, step_limit=1000)
    assert final_progress(out).step == pytest.approx(60, abs=1)


def test_step_limit_ends_a_timed_run_early(data, out, steps_of_one_second):
    train(data, out, steps=None, time=600, step_limit=30, log_every=1)
    assert final_progress(out).step == 30
    assert records(out, "rate")[30] == pytest.approx(RATE / 15)


@pytest.mark.parametrize(("budget", "steps"), [(4, 50), (200, 100)])
def test_a_time_that_went_on_starting_up_still_trains(data, out, steps_of_one_second, capsys, budget, steps):
    real = LanguageDataset.task

    def slow(*arguments):
        steps_of_one_second[0] += budget
        return real(*arguments)

    with mock.patch.object(LanguageDataset, "task", slow):
        train(data, out, steps=None, time=budget, step_limit=1000, log_every=1, quiet=False)
    assert final_progress(out).step == steps
    assert records(out, "rate")[steps] < RATE / 20
    assert f"went {steps}.0 s over --time" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("budget", "stalled_at"),
    [({"steps": None, "patience": 2}, 40), ({"steps": 1000, "patience": 3}, 50)],
    ids=["no budget", "within a budget"],
)
def test_a_stalled_run_decays_fully_then_stops(data, out, budget, stalled_at):
    with validation_losses(3, 2, 1.9999):
        train(data, out, log_every=1, **budget)
    closing = math.ceil(0.3 * stalled_at)
    rates = [rate for step, rate in records(out, "rate").items() if step > stalled_at]
    assert rates == pytest.approx([RATE * (1 - n / closing) for n in range(closing)])


def test_with_no_budget_a_real_run_stops_by_itself(data, out):
    model = train(data, out, steps=None, rate=0.05, batch=32, valid_every=5, checkpoint_every=1000)
    assert final_progress(out).last_step == final_progress(out).step
    assert model.info()["metrics"]["loss"] == min(records(out, "valid_loss").values()) < 1.5


def test_share_done_is_zero_with_no_end_in_sight(data):
    assert Scheduler(make_task(data, steps=None)[1], 10).share_done(Progress(step=500)) == 0


def test_averaging_ships_the_running_average_and_leaves_training_alone(data, out, twin):
    every_step = {"steps": 12, "checkpoint_every": 1, "keep": 20}
    train(data, twin, **every_step)
    train(data, out, average=0.5, **every_step)
    average = 0.0
    for step, path in enumerate(checkpoints(twin)[1:], 1):
        average += min(1, 2 / step) * (weights(path).astype(np.float64) - average)
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), average, atol=1e-6)
    assert records(out, "loss") == records(twin, "loss")
    assert records(out, "valid_loss") != records(twin, "valid_loss")


def test_a_falling_criterion_keeps_a_run_going_after_its_loss_has_turned(data):
    schedule, progress, stale = Scheduler(make_task(data, steps=None)[1], 10), Progress(), []
    for loss, criterion in [(1.0, 50), (1.1, 40), (1.2, 45), (1.3, 40), (1.4, 30), (0.9, 60)]:
        progress.history.append({"loss": loss, "criterion": criterion})
        schedule.note_validation(progress, loss)
        stale.append(progress.stale_validations)
    assert stale == [0, 0, 1, 2, 0, 0]
