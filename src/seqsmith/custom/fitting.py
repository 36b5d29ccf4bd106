"""`fit`: from a user's task to its trained network."""

import multiprocessing
import os
import runpy
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from torch import nn

from seqsmith.custom.dataset import CustomDataset, build_task
from seqsmith.custom.signature import trace_task
from seqsmith.custom.weights import load_weights
from seqsmith.data import Location
from seqsmith.errors import DeviceError, SettingError, TaskError
from seqsmith.job import Job, Place
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, find_model, read_file
from seqsmith.processes import end_worker_after, run_in_processes
from seqsmith.settings.config import given_settings
from seqsmith.settings.schema import build
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.devices import choose_device, repeatable_dropout
from seqsmith.training.logs import Logs
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.session import run_job
from seqsmith.training.task import Task

OwnTask = TypeVar("OwnTask", bound=Task)

_FOR_FILES = ("holdout", "encoding")
_runs: list[Path] = []  # of every call in this process
_FIRST_DIRECTORY, _ARGUMENTS = Path.cwd(), sys.argv[:]  # the program may change either
# In a worker: its place, the parent's runs and starting time, and the real standard output.
_worker: tuple[Place, list[Path], float, int] | None = None


@dataclass(frozen=True)
class Fitted(Generic[OwnTask]):
    task: OwnTask
    metrics: dict[str, float]  # of the best model, with its "step"
    records: list[dict[str, float]]  # the lines of metrics.jsonl; none unless this process leads
    leads: bool  # under torchrun every process returns, and only this one should write files

    @property
    def network(self) -> nn.Module:
        """With the best weights, on the CPU, in evaluation mode."""
        return self.task.network


class _CustomJob(Job):
    @property
    def settings_type(self) -> type[TrainingSettings]:
        return TrainingSettings


def fit(
    make_task: Callable[[TrainingSettings], OwnTask],
    *,
    out: Location,
    config: Location | None = None,
    restart: bool = False,
    **settings: Any,
) -> Fitted[OwnTask]:
    """Train a task in the folder `out`, or resume the run that is there.

    `make_task` is a subclass of `Task`, or any function that makes one from the settings. The keywords are
    those that all built-in tasks share: time, steps, epochs, batch, rate, seed, device, processes and so on.
    """
    started = time.monotonic()
    if isinstance(make_task, Task):
        raise TaskError(
            "give fit the task's class, or a function such as `lambda settings: MyTask(settings, data)`, so "
            "that the seed decides the initial weights"
        )
    values = given_settings(TrainingSettings, settings, config)
    for name in _FOR_FILES:
        if name in values:
            raise SettingError(f"{name} is for the built-in tasks' files; a custom task brings its own data")
    given = build(TrainingSettings, values)
    task = build_task(make_task, given)
    job = _CustomJob(CUSTOM_TASK, [], None, Path(out), values, restart, started)
    _runs.append(job.out.absolute())

    def train(job: Job, place: Place) -> ModelFile:
        on_mps = choose_device(given.device, place.local_rank, place.local_size).type == "mps"
        if on_mps and trace_task(task).uses_float64:
            if given.device == "mps":
                raise DeviceError("this task computes in float64, which MPS lacks; use device='cpu'")
            job = replace(job, given=values | {"device": "cpu"})
        with repeatable_dropout(task.network):
            return run_job(job, lambda *_: CustomDataset(task, given), place)

    place = Place.from_environment()
    if _worker:  # the calls that the parent has finished only load their results
        place, runs, started, output = _worker
        job = replace(job, out=runs[len(_runs) - 1], started=started)
        if len(_runs) == len(runs):
            sys.stdout.flush()
            os.dup2(output, 1)
            end_worker_after(partial(train, job, place))
        place = Place()
        best = read_file(find_model(job.out))
    elif place.must_start(given.processes):
        main = sys.modules["__main__"]
        if not Path(file := getattr(main, "__file__", "")).is_file():
            raise SettingError(
                "processes above 1 runs your program again in each, so it must be a file, not a notebook or "
                "a prompt; save it as a script, or drop `processes`"
            )
        program = partial(runpy.run_path, file)
        if main.__spec__ and main.__spec__.name != "__main__":  # python -m
            program = partial(runpy.run_module, main.__spec__.name, alter_sys=True)
        run_in_processes(
            partial(_run_again, program, _FIRST_DIRECTORY, _ARGUMENTS, _runs, started), given.processes
        )
        best = read_file(find_model(job.out))
    else:
        best = train(job, place)

    load_weights(task.network.cpu().eval(), best)
    records = list(Logs(RunFolder(job.out)).records()) if place.rank == 0 else []
    return Fitted(cast(OwnTask, task), dict(best.header["metrics"]), records, place.rank == 0)


def _run_again(
    program: Callable[..., object],
    directory: Path,
    arguments: list[str],
    runs: list[Path],
    started: float,
    place: Place,
) -> None:
    """A worker gets its task by running the program, since a task may hold what no pickle can."""
    global _worker
    _worker = place, runs, started, os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the parent has printed all that comes before the call
    os.chdir(directory)
    sys.argv = arguments
    multiprocessing.set_start_method(None, force=True)  # for the program's own, such as a DataLoader's
    with suppress(SystemExit):
        program(run_name="__main__")
    raise TaskError(
        "the program, run again in a worker, ended before it reached this call of fit; with processes "
        "above 1 it must take the same path each time"
    )
