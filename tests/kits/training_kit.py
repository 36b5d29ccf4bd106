"""What the trainer's tests share: tiny runs, ways to look into a run folder, and child processes."""

import contextlib
import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import seqsmith
from seqsmith.data.sources import as_source
from seqsmith.errors import SeqsmithError, flag
from seqsmith.modelfile import read_file
from seqsmith.settings import build
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.lm.training import LanguageDataset
from seqsmith.tasks.training import run as run_job
from seqsmith.training.job import Job, Rank
from seqsmith.training.progress import Progress, progress_of
from seqsmith.training.recipe import Resources
from seqsmith.training.step import Stepper

# Everything that a recipe would choose, so that tuning one changes no test.
TINY = {
    "arch": "lstm", "hidden": 12, "layers": 1, "embedding": 6, "tie": False, "dropout": 0.0,
    "weight_dropout": 0.0, "window": 8, "windows": "carried", "batch": 4, "reset": 0.1, "valid_symbols": 2000,
    "optimizer": "adam", "rate": 0.01, "adam_rate": 0.005, "momentum": 0.9, "beta2": 0.99,
    "weight_decay": 0.0, "average": 0.0, "accumulate": 1, "schedule": "linear", "warmup": 2, "decay": 0.5,
    "steps": 40, "valid_every": 10, "log_every": 5, "checkpoint_every": 10, "sample_length": 20,
    "ngrams": 3, "device": "cpu", "threads": 1, "precision": "fp32", "quiet": True,
}  # fmt: skip
TIMEOUT = 180


def prose(lines: int = 200, seed: int = 0, letters: str = "abcdefghijkl") -> str:
    """Lines of very unequal length, from a small stock of made-up words."""
    generator = random.Random(seed)
    words = ["".join(generator.choices(letters, k=generator.randint(2, 6))) for _ in range(20)]
    return "".join(" ".join(generator.choices(words, k=generator.randint(1, 6))) + "\n" for _ in range(lines))


def tiny(**changes) -> dict:
    """A change to None leaves the setting out."""
    return {name: value for name, value in (TINY | changes).items() if value is not None}


def train(data: Path, out: Path, **changes):
    return seqsmith.train("lm", data, out=out, **tiny(**changes))


def arguments(data: Path, out: Path, **changes) -> list[str]:
    words = ["-m", "seqsmith", "train", "lm", str(data), "--out", str(out)]
    for name, value in tiny(**changes).items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), str(value)]
    return words


@contextlib.contextmanager
def command(words: list[str]) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def make_task(data: Path, device: str = "cpu", **changes):
    given, target = tiny(**changes), torch.device(device)
    settings = build(LanguageModelSettings, given)
    job = Job("lm", as_source(data), None, data.parent / "unused", given, False, 0.0)
    dataset = LanguageDataset(job, settings, lambda done, total: None)
    settings = dataset.recipe(settings, Resources(torch.device("cpu"), 1, None))
    torch.manual_seed(0)
    return dataset.task(settings, target), settings


def checkpoints(out: Path) -> list[Path]:
    return sorted((out / "checkpoints").glob("step-*"))


def final_progress(out: Path) -> Progress:
    return progress_of(read_file(checkpoints(out)[-1]))


def records(out: Path, name: str) -> dict[int, float]:
    """That value by step. No step may have two."""
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    pairs = [(record["step"], record[name]) for record in lines if name in record]
    steps = [step for step, _ in pairs]
    assert steps == sorted(set(steps))
    return dict(pairs)


def outcome(out: Path) -> dict:
    """All that must not depend on how often the run was stopped."""
    last = read_file(checkpoints(out)[-1])
    assert progress_of(last).finished
    return {
        "model": (out / "model.safetensors").read_bytes(),
        "state": {name: array.tobytes() for name, array in last.tensors.items()},
        "logs": [records(out, name) for name in ("loss", "rate", "valid_loss")],
    }


def weights(path: Path) -> np.ndarray:
    tensors = read_file(path).model_only().tensors
    return np.concatenate(
        [tensors[name].ravel() for name in sorted(tensors) if tensors[name].dtype.kind == "f"]
    )


def contents(out: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name != ".lock"}


class Crash(BaseException):
    """Stops a run without giving it a chance to save."""


def after_each_step(action: Callable[[Stepper, int], None]):
    """Within the block, `action` gets the stepper and the number of steps that have been taken."""
    real = Stepper.step

    def step(self, step, factor):
        real(self, step, factor)
        action(self, step + 1)

    return mock.patch.object(Stepper, "step", step)


def crash_at(last: int, data: Path, out: Path, **changes) -> None:
    def crash(stepper, step):
        if step == last:
            raise Crash

    with after_each_step(crash), contextlib.suppress(Crash):
        train(data, out, **changes)
        raise AssertionError(f"the run ended before step {last}")


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def fork(function: Callable, *args, **kwargs) -> multiprocessing.Process:
    """A real process that starts in milliseconds, from a server that has imported PyTorch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pytest", "unittest.mock", "seqsmith.tasks.training", "tensorboard.summary.writer.record_writer"]
    )
    process = context.Process(target=function, args=args, kwargs=kwargs, daemon=True)
    process.start()
    return process


def status(process: multiprocessing.Process) -> int | None:
    """None if it had to be ended."""
    process.join(TIMEOUT)
    code = process.exitcode
    process.kill()
    return code


def _rank(place: Rank, data: Path, out: Path, fault, report: Path, changes: dict) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    job = Job("lm", as_source(data), None, out, tiny(**changes), False, time.monotonic())
    error = None
    with warnings.catch_warnings(record=True, action="always") as caught, fault(place.rank):
        try:
            run_job(job, place)
        except (SeqsmithError, Crash) as raised:
            error = f"{type(raised).__name__}: {raised}"
    report.write_text(json.dumps({"error": error, "warnings": [str(item.message) for item in caught]}))


def train_in_ranks(
    size: int, data: Path, out: Path, fault=contextlib.nullcontext, statuses=None, **changes
) -> list[dict]:
    """Each rank's error and warnings. `fault(rank)` is a context in which that rank runs.

    Only the leader is told where `out` is, as if the others were on machines of their own.
    """
    scratch = out.with_name(f"{out.name}-{time.monotonic_ns()}")
    scratch.mkdir()
    meeting, elsewhere = str(scratch / "meeting"), scratch / "elsewhere"
    reports = [scratch / f"{rank}.json" for rank in range(size)]
    ranks = [
        fork(
            _rank,
            Rank(rank, size, rank, size, meeting),
            data,
            elsewhere if rank else out,
            fault,
            report,
            changes,
        )
        for rank, report in enumerate(reports)
    ]
    assert [status(rank) for rank in ranks] == (statuses or [0] * size)
    assert not elsewhere.exists()
    return [json.loads(report.read_text()) for report in reports if report.exists()]
