"""The Python API. PyTorch is imported only to train, or to run on a GPU."""

import os
import time as clock
from pathlib import Path
from typing import Any

import numpy as np

from seqsmith.data import Data, Location, as_source
from seqsmith.errors import ModelError, SettingError
from seqsmith.files import writing
from seqsmith.job import Job, Place, settings_type
from seqsmith.modelfile import ModelFile, find_model, is_model_file, read_file
from seqsmith.runtime import MODEL_TYPES, Model, load_model
from seqsmith.settings.config import override, read_config
from seqsmith.settings.schema import build, parse_values, whole_number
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
    given = parse_values(kind, settings)
    if config is not None:
        given = override(read_config(kind, Path(config)), given)
    processes = build(kind, given).processes
    job = Job(
        task, as_source(data), None if valid is None else as_source(valid), Path(out), given, restart, started
    )
    if not isinstance(job.data, Texts) and job.out.resolve() in (
        path.resolve() for path in job.data if path.is_dir()
    ):
        raise SettingError(f"--out {job.out} is the data's own folder; name another, which may lie inside it")
    place = Place.from_environment()
    if place.size > 1 and processes not in (1, place.size, place.local_size):
        raise SettingError(f"torchrun has started {place.size} processes; drop --processes {processes}")
    if processes > 1 and place.size == 1:
        from seqsmith.processes import run_in_processes

        run_in_processes(job, processes)
        return read_file(find_model(out))
    from seqsmith.tasks import run

    return run(job, place)


def load(model: Location, *, device: str = "cpu", threads: int | None = None) -> Model:
    """Open a model file, a checkpoint or a run folder. On the CPU this imports no PyTorch."""
    if threads is not None:
        threads = whole_number("threads", threads, least=1, most=1024)
    loaded = load_model(model, threads)
    if device == "cpu":
        return loaded
    from seqsmith.tasks import move

    return move(loaded, device)


def export(model: Location, out: Location, *, int8: bool = False, average: int | None = None) -> None:
    """Write a model, or a checkpoint's weights, as one file; with `int8`, a quarter of the size.

    With `average`, `model` is a run folder, and the weights are the mean of that many newest checkpoints.
    """
    file, target = load(model).file, Path(out)
    if average is not None:
        file = _average_checkpoints(Path(model), whole_number("average", average, least=1))
    if target.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        raise SettingError(
            f"--out {target} is a folder; name the file to write, such as model-int8.safetensors"
        )
    if target.exists() and target.samefile(find_model(model)):
        raise SettingError(f"--out {target} is the model itself, which would be lost; name another file")
    if target.exists() and not is_model_file(target):
        raise SettingError(f"--out {target} exists and is not a model; remove it, or name another file")
    if target.suffix == ".onnx":
        raise SettingError(f"--out {target} would not be ONNX; name a .safetensors file")
    if int8 and file.is_int8:
        raise ModelError(f"{model} is already in int8")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    (file.to_int8() if int8 else file).write(target)


def _average_checkpoints(run: Path, count: int) -> ModelFile:
    # That of step 0 holds the weights from before training.
    paths = sorted((run / "checkpoints").glob("step-*[1-9]*.safetensors"))[-count:]
    if len(paths) < count:
        raise SettingError(
            f"--average {count} needs a run folder with that many trained checkpoints, and {run} holds "
            f"{len(paths)}; ask for fewer, or train with a larger --keep or a smaller --checkpoint-every"
        )
    files = [load(path).file for path in paths]
    tensors = {name: np.mean([file.tensors[name] for file in files], axis=0) for name in files[-1].tensors}
    return ModelFile(files[-1].header, tensors)
