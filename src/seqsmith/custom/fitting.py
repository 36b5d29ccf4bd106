"""`fit`: from a user's task to its trained network."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from torch import nn

from seqsmith.custom.dataset import CustomDataset, build_task
from seqsmith.custom.rerunning import WORKER, run_program_again
from seqsmith.custom.weights import load_weights
from seqsmith.data import Location
from seqsmith.errors import SettingError, TaskError
from seqsmith.job import Job, Place
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, find_model, read_file
from seqsmith.settings.config import given_settings
from seqsmith.settings.schema import build
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.logs import Logs
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.session import run_job
from seqsmith.training.task import Task

OwnTask = TypeVar("OwnTask", bound=Task)

_FOR_FILES = ("holdout", "encoding")
_runs: list[Path] = []  # of every call in this process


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
        return run_job(job, lambda *_: CustomDataset(task, given), place)

    place = Place.from_environment()
    if WORKER:
        job = replace(job, out=WORKER.runs[len(_runs) - 1], started=WORKER.started)
        if len(_runs) == len(WORKER.runs):
            WORKER.train(lambda place: train(job, place))
        best = read_file(find_model(job.out))
    elif place.must_start(given.processes):
        run_program_again(given.processes, _runs, started)
        best = read_file(find_model(job.out))
    else:
        best = train(job, place)

    load_weights(task.network.cpu().eval(), best)
    records = list(Logs(RunFolder(job.out)).records()) if place.rank == 0 else []
    return Fitted(cast(OwnTask, task), dict(best.header["metrics"]), records, place.rank == 0)
