"""Runs the programs in examples/ as a user does, and lets tests import their modules."""

import csv
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))

# Presses Ctrl-C at a given step of the first fit, so that no test races against a clock.
_INTERRUPTING = """
import runpy, signal, sys
from seqsmith.custom import Batches
folder, stop, *sys.argv = sys.argv[1:]
sys.path.insert(0, folder)
usual = Batches.__getitem__
def interrupt(self, step):
    if step == int(stop):
        signal.raise_signal(signal.SIGINT)
    return usual(self, step)
Batches.__getitem__ = interrupt
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_example(name, *arguments, status=0, interrupt_at=None):
    starter = ["-c", _INTERRUPTING, EXAMPLES, interrupt_at] if interrupt_at else []
    command = [*starter, EXAMPLES / f"{name}.py", *arguments, "--json", "--device", "cpu", "--threads", 1]
    done = subprocess.run(
        [sys.executable, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        timeout=300,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    done.result = json.loads(done.stdout) if status == 0 else None
    return done


def refusal(main, arguments, monkeypatch, capsys):
    """The message of a program that stops before it trains. In this process, to spare PyTorch's import."""
    import common

    monkeypatch.setattr(sys, "argv", ["program", *map(str, arguments)])
    with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
        common.run(main)
    assert stop.value.code == 2
    return capsys.readouterr().err


def columns_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def _predictions(out):
    """The columns of predictions.csv, which has a plot beside it."""
    assert (out / "plot.png").read_bytes().startswith(b"\x89PNG")
    columns = columns_of(out / "predictions.csv")
    assert list(columns) == ["truth", "method", "baseline"]
    return columns


def check_outputs(out, result):
    """The printed errors are those of predictions.csv. Returns its columns."""
    columns = _predictions(out)
    for name in ("method", "baseline"):
        wrong = sum(guess != truth for guess, truth in zip(columns[name], columns["truth"], strict=True))
        assert result[name] == 100 * wrong / result["held_out"]
    return columns


def check_costs(out, result, cost):
    """The same for the mean of `cost(decision, truth)`."""
    columns = {name: np.array(cells, float) for name, cells in _predictions(out).items()}
    for name in ("method", "baseline"):
        assert result[name] == pytest.approx(cost(columns[name], columns["truth"]).mean(), rel=1e-9)
    return columns
