"""When report.html is written, and that nothing about it can harm a run. tests/browser looks at it."""

import itertools
import re
import signal
from unittest import mock

import numpy as np
import pytest
import torch
from training_kit import after_each_step, contents, crash_at, outcome, records, train

from seqsmith.errors import TrainingError
from seqsmith.report import page as writer
from seqsmith.report.charts import MOST_POINTS, Chart, History
from seqsmith.tasks.lm.training import LanguageTask
from seqsmith.training import logs
from seqsmith.training.task import OUTCOMES_AT_ONCE, Outcome, Task


def page(out) -> str:
    return (out / "report.html").read_text()


def state(out) -> tuple[str, int]:
    return re.search('data-state="(.*?)"', page(out))[1], int(re.search(r"steps</dt><dd>(\d+)", page(out))[1])


def loss_curves(out) -> list[str]:
    return re.findall('points="(.*?)"', page(out))[:2]


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(writer, "_LEAST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(writer, "_SHARE_OF_TIME", float("inf"))


def test_it_follows_a_run_through_a_stop_to_its_end(data, out, twin, always_due):
    seen = []

    def watch(stepper, step):
        seen.append(state(out) if step > 1 else None)
        if step == 13:
            signal.raise_signal(signal.SIGINT)

    with after_each_step(watch), pytest.raises(KeyboardInterrupt):
        train(data, out)
    assert seen[1:] == [("training", step) for step in range(1, 13)]
    assert state(out) == ("stopped", 13)
    crash_at(28, data, out)
    train(data, out)
    train(data, twin)
    assert state(out) == ("finished", 40)
    assert loss_curves(out) == loss_curves(twin)
    assert [len(curve.split()) for curve in loss_curves(out)] == [len(records(out, "loss")), 4]


def test_a_quick_run_writes_it_three_times(data, out, monkeypatch):
    monkeypatch.setattr(writer, "_LEAST_PAUSE_SECONDS", 1e6)
    with mock.patch.object(writer, "write_atomically", wraps=writer.write_atomically) as write:
        train(data, out)
    assert write.call_count == 3  # at the first step, for the first model, and at the end


def test_a_finished_run_gets_the_report_that_it_lacks(data, out):
    train(data, out)
    before, curves = contents(out), loss_curves(out)
    train(data, out)
    assert contents(out) == before
    (out / "report.html").unlink()
    train(data, out)
    assert (state(out), loss_curves(out)) == (("finished", 40), curves)


def test_a_restart_empties_it(data, out):
    train(data, out)
    crash_at(1, data, out, restart=True)
    assert "started over" in page(out)
    assert "<svg" not in page(out)


def test_a_failed_run_says_why(data, out):
    def spoil(stepper, step):
        raise TrainingError("it <went> wrong")

    with after_each_step(spoil), pytest.raises(TrainingError):
        train(data, out)
    assert state(out) == ("failed", 0)
    assert "It &lt;went&gt; wrong." in page(out)


def test_a_users_own_file_of_that_name_is_kept(data, out, capsys):
    out.mkdir()
    (out / "report.html").write_text("mine")
    train(data, out)
    train(data, out, restart=True)
    assert page(out) == "mine"
    assert capsys.readouterr().err.count("left alone") == 2


@pytest.mark.filterwarnings("error")
def test_its_faults_and_a_tasks_do_not_touch_the_run(data, out, twin, always_due, monkeypatch, capsys):
    def outcomes(self, model):
        raise ValueError(f"<{len(torch.rand(9))}>")  # after a draw from dropout's generator

    with mock.patch.object(writer, "printable", side_effect=KeyError("boom")):
        train(data, twin, dropout=0.3)
    assert capsys.readouterr().err.count("could not be refreshed") == 1
    monkeypatch.setattr(LanguageTask, "outcomes", outcomes, raising=False)
    train(data, out, dropout=0.3)
    assert "ValueError(&#39;&lt;9&gt;&#39;)" in page(out)
    assert outcome(out) == outcome(twin)


def test_a_task_need_offer_nothing(data, out, monkeypatch):
    monkeypatch.setattr(LanguageTask, "sample", Task.sample)
    train(data, out)
    headings = re.findall("<h2>(.*)</h2>", page(out))
    assert headings == [
        "Best model, in validation",
        "Run",
        "Curves",
        "Settings",
    ]


def test_an_endless_search_for_errors_is_cut_short(data, out, monkeypatch):
    def outcomes(self, model):
        return (Outcome("a\x1b\udc80", "the <red> cat", "the big cat", row % 2) for row in itertools.count())

    monkeypatch.setattr(LanguageTask, "outcomes", outcomes, raising=False)
    monkeypatch.setattr(logs, "_MOST_SEARCH_SECONDS", -1)
    train(data, out)
    assert f"wrong on {OUTCOMES_AT_ONCE // 2} of the first {OUTCOMES_AT_ONCE} validation" in page(out)
    assert ">the <mark>&lt;red&gt;</mark> cat<" in page(out)
    assert r">a\x1b?<" in page(out)


def loss_curve(values):
    return History({"step": step, "loss": value} for step, value in enumerate(values)).curves["loss"]


def test_a_long_history_is_thinned_to_means():
    values = np.random.default_rng(0).random((MOST_POINTS, 51))
    steps, means = zip(*loss_curve(values.ravel().tolist()).points(), strict=True)
    assert steps == tuple(range(25, values.size, 51))
    assert means == pytest.approx(values.mean(axis=1))


@pytest.mark.parametrize(
    "values", [[0], [5, 5], [-3, -3], [-2, 7], [100, 99.99], [1e-30, 3e38], [0, 1e-12], [4, 0.01]]
)
def test_every_point_lies_within_its_chart(values):
    chart = Chart("Loss", {"loss": loss_curve(values)}, falling=True)
    assert all(0 <= chart.y(value) <= 100 for value in values)
    assert 2 <= len({f"{tick:.4g}" for tick in chart.ticks}) == len(chart.ticks) <= 8
