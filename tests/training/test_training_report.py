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
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.lm.task import LanguageTask
from seqsmith.training.page import writer
from seqsmith.training.page.curves import MOST_POINTS, History, chart
from seqsmith.training.page.examples import examples
from seqsmith.training.page.markup import document, tag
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


def test_a_restart_removes_it(data, out):
    train(data, out)
    crash_at(1, data, out, restart=True)
    assert not (out / "report.html").exists()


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

    with mock.patch.object(writer, "render", side_effect=KeyError("boom")):
        train(data, twin, dropout=0.3)
    assert capsys.readouterr().err.count("could not be refreshed") == 1
    monkeypatch.setattr(LanguageTask, "outcomes", outcomes, raising=False)
    train(data, out, dropout=0.3)
    assert "ValueError('&lt;9&gt;')" in page(out)
    assert outcome(out) == outcome(twin)


def test_a_task_need_offer_nothing_and_an_endless_one_is_cut_short():
    class Bare(Task):
        batch = loss = None

    class Endless(Bare):
        def outcomes(self, model):
            return (
                Outcome("a\x1b\udc80", "the red cat", "the big cat", row % 2) for row in itertools.count()
            )

    model = ModelFile({"metrics": {"step": 1}}, {})
    assert examples(Bare(), model, 1) == []
    text = document(tag("div", *examples(Endless(), model, -1))).decode()
    assert f"wrong on {OUTCOMES_AT_ONCE // 2} of the first {OUTCOMES_AT_ONCE} validation" in text
    assert "the <mark>red</mark> cat" in text
    assert r">a\x1b?<" in text


def test_a_long_history_is_thinned_to_means():
    values = np.random.default_rng(0).random(20_001)
    curve = History({"step": step, "loss": value} for step, value in enumerate(values.tolist())).curves[
        "loss"
    ]
    assert MOST_POINTS / 2 < len(curve.points) <= MOST_POINTS
    groups = np.split(np.arange(len(values)), range(64, len(values), 64))
    assert np.allclose(curve.points, [(group.mean(), values[group].mean()) for group in groups])
    assert curve.latest == values[-1]


@pytest.mark.parametrize(
    "values", [[0], [5, 5], [-3, -3], [-2, 7], [100, 99.99], [1e-30, 3e38], [0, 1e-12], [4, 0.01]]
)
def test_every_point_lies_within_its_chart(values):
    history = History({"step": step, "loss": value} for step, value in enumerate(values))
    figure = chart("Loss", {"loss": history.curves["loss"]}, len(values) - 1, None, falling=True)
    numbers = list(map(float, re.split("[ ,]", next(figure.iter("polyline")).get("points"))))
    assert len(numbers) == 2 * len(values)
    assert all(0 <= number <= 100 for number in numbers)
    labels = [label.text for label in figure.iter("text") if label.get("text-anchor") == "end"]
    assert 2 <= len(set(labels)) == len(labels) <= 8
