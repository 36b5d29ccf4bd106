"""What a run writes and shows, and what it leaves alone."""

import contextlib
import os
import random
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_kit import TIMEOUT, arguments, checkpoints, crash_at, outcome, records, train

import seqsmith
from seqsmith.report.wording import clock


@pytest.mark.parametrize("crash", [None, 28])
def test_tensorboard_holds_the_records_of_metrics_jsonl(data, out, crash):
    if crash:
        crash_at(crash, data, out)
    train(data, out)
    assert list(records(out, "loss")) == [1, *range(5, 41, 5)]
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    for name in ("loss", "smoothed_loss", "valid_loss", "rate", "gradient_norm", "per_second"):
        events, expected = board.Scalars(name), records(out, name)
        assert [event.step for event in events] == list(expected)
        assert [event.value for event in events] == pytest.approx(list(expected.values()))


def test_the_model_is_the_best_and_its_loss_is_what_eval_measures(data, out, tmp_path):
    valid = tmp_path / "valid.txt"
    valid.write_text(data.read_text()[:900][::-1])  # so unlike the training text that its loss soon rises
    model = train(data, out, valid=valid, steps=100, rate=0.03)
    losses = records(out, "valid_loss")
    assert model.info()["metrics"]["step"] == min(losses, key=losses.get) < 100
    assert model.evaluate(valid, context=1024)["loss"] == pytest.approx(min(losses.values()), rel=1e-5)


def test_with_nothing_held_out_the_model_is_the_last(data, out):
    assert train(data, out, holdout=0, steps=25).info()["metrics"] == {"step": 25}


def test_only_the_newest_checkpoints_are_kept_and_each_is_a_model(data, out):
    best = train(data, out, keep=2, checkpoint_every=5)
    names = sorted(path.stem for path in (out / "checkpoints").iterdir())
    assert names == ["before-decay", "step-000000035", "step-000000040"]
    scores = {path: seqsmith.load(path).score("abc def").logprob for path in (out / "checkpoints").iterdir()}
    assert len(set(scores.values())) == 3
    assert scores[checkpoints(out)[-1]] == best.score("abc def").logprob


def test_the_resolved_config_repeats_the_run(data, out, twin):
    train(data, out, dropout=0.2)
    assert tomllib.loads((out / "config.toml").read_text())["dropout"] == 0.2
    seqsmith.train("lm", data, out=twin, config=out / "config.toml", device="cpu", threads=1, quiet=True)
    assert outcome(twin) == outcome(out)


@pytest.mark.parametrize(
    "change", [{"sample_every": 3, "quiet": False}, {"checkpoint_every": 1}, {"keep": 1}]
)
def test_watching_and_saving_change_no_bit(data, out, twin, change, capsys):
    train(data, twin, dropout=0.3, average=0.3)
    train(data, out, dropout=0.3, average=0.3, **change)
    assert outcome(out) == outcome(twin)
    assert capsys.readouterr().err.count("sample at step") == (13 if "sample_every" in change else 0)


def test_the_seed_matters(data, out, twin):
    train(data, twin)
    train(data, out, seed=1)
    assert outcome(out)["model"] != outcome(twin)["model"]


def test_the_callers_state_neither_matters_nor_changes(data, out, twin):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return generators, torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()

    train(data, twin, dropout=0.3)
    torch.set_num_threads(3)
    torch.manual_seed(99)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            before = state()
            train(data, out, dropout=0.3)
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    assert outcome(out) == outcome(twin)


def test_a_pipe_gets_plain_lines_and_quiet_gets_none(data, out, twin, capsys):
    train(data, twin)
    assert capsys.readouterr() == ("", "")
    train(data, out, quiet=False)
    printed, shown = capsys.readouterr()
    assert not printed
    assert not re.search("[\x1b\r]", shown)
    assert re.search(r"step 5 .* left  loss \d\.\d+  smoothed \d\.\d+  [\d,]+ characters/s .* steps/s", shown)
    assert f"step 40  valid loss {records(out, 'valid_loss')[40]:.4f}  (best)" in shown
    assert "finished after 40 steps" in shown


def test_a_terminal_gets_a_live_bar_and_its_cursor_back(data, out):
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "PYTHONUTF8": "1"}
    words = [sys.executable, *arguments(data, out, quiet=False)]
    shown = b""
    with subprocess.Popen(words, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
        assert process.wait(TIMEOUT) == 0
    text = shown.decode()
    assert "━" in text
    assert "characters/s" in text
    assert 0 < text.rindex("\x1b[?25l") < text.rindex("\x1b[?25h") < text.index("finished after 40 steps")


def test_clock():
    assert [clock(seconds) for seconds in (-3, 59.6, 3725)] == ["0:00", "1:00", "1:02:05"]
