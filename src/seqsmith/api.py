"""The Python API. PyTorch is imported only to train, or to run on a GPU."""

import os
import time as clock
from functools import partial
from pathlib import Path
from typing import Any

from seqsmith.data import Data, Location, as_source
from seqsmith.errors import SettingError
from seqsmith.exporting import export as export
from seqsmith.findings import Findings
from seqsmith.installation import require_torch_for, require_training, torch_problem
from seqsmith.job import Job, Place, settings_type
from seqsmith.modelfile import ModelFile, find_model, read_file
from seqsmith.runtime import MODEL_TYPES, Model, load_model
from seqsmith.settings.config import given_settings
from seqsmith.settings.schema import build, whole_number
from seqsmith.text.sources import Texts


def train(
    task: str,
    data: Data,
    *,
    out: Location,
    valid: Data | None = None,
    config: Location | None = None,
    restart: bool = False,
    **settings: Any,
) -> Model:
    """Train a model in the folder `out`, or resume the run that is there, and return its best model.

    `data` and `valid` are a path, several paths, or a list of examples. The other keywords mirror
    the flags of `seqsmith train TASK --help`; `--from` is `from_`. They override those in the TOML
    file `config`.
    """
    best = run_training(task, data, out, valid, config, restart, settings, clock.monotonic())
    return MODEL_TYPES[task](best)


def run_training(
    task: str,
    data: Data,
    out: Location,
    valid: Data | None,
    config: Location | None,
    restart: bool,
    settings: dict[str, Any],
    started: float,
) -> ModelFile:
    """`started` is the `time.monotonic()` from which --time counts."""
    kind = settings_type(task)
    require_training()
    given = given_settings(kind, settings, config)
    processes = build(kind, given).processes
    job = Job(
        task, as_source(data), None if valid is None else as_source(valid), Path(out), given, restart, started
    )
    if not isinstance(job.data, Texts) and job.out.resolve() in (
        path.resolve() for path in job.data if path.is_dir()
    ):
        raise SettingError(f"--out {job.out} is the data's own folder; name another, which may lie inside it")
    place = Place.from_environment()
    from seqsmith.tasks import run

    if place.must_start(processes):
        from seqsmith.processes import run_in_processes

        run_in_processes(partial(run, job), processes)
        return read_file(find_model(out))
    return run(job, place)


def check(
    task: str, data: Data, *, valid: Data | None = None, config: Location | None = None, **settings: Any
) -> Findings:
    """What `train` would understand of the same arguments, and what is odd in the data. Trains nothing."""
    given = given_settings(settings_type(task), settings, config)
    require_training()
    from seqsmith import tasks

    held_out = None if valid is None else as_source(valid)
    return tasks.check(Job(task, as_source(data), held_out, Path(os.devnull), given, True, clock.monotonic()))


def load(model: Location, *, device: str = "cpu", threads: int | None = None) -> Model:
    """Open a model file, a checkpoint or a run folder. On the CPU this imports no PyTorch."""
    if threads is not None:
        threads = whole_number("threads", threads, least=1, most=1024)
    loaded = load_model(model, threads)
    if device == "cpu" or (device == "auto" and torch_problem()):
        return loaded
    require_torch_for(device)
    from seqsmith.tasks import move

    return move(loaded, device)
