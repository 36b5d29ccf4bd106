"""The Python API. PyTorch is imported only to train, or to run on a GPU."""

import os
import time as clock
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from seqsmith.data.findings import Findings
from seqsmith.data.sources import Data, Location, Texts, as_source
from seqsmith.errors import ModelError, SettingError
from seqsmith.files import write_atomically, writing
from seqsmith.machine import require_torch_for, require_training, torch_problem
from seqsmith.modelfile import (
    MODEL_NAME,
    PREVIOUS_NAME,
    RECORD_NAME,
    TRAINING,
    ModelFile,
    is_being_replaced,
    latest_model,
    peek_at_header,
    read_file,
)
from seqsmith.settings import build, given_settings, whole_number
from seqsmith.tasks import amended, find_task, load_model, open_model
from seqsmith.training.job import Job, Rank


def train(
    task: str,
    data: Data,
    *,
    out: Location,
    valid: Data | None = None,
    config: Location | None = None,
    restart: bool = False,
    **settings: Any,
) -> Any:
    """Train a model in the folder `out`, or resume the run that is there, and return its best model.

    `data` and `valid` are a path, several paths, or a list of examples. The other keywords mirror
    the flags of `seqsmith train TASK --help`; `--from` is `from_`. They override those in the TOML
    file `config`.
    """
    best = run_training(task, data, out, valid, config, restart, settings, clock.monotonic())
    return find_task(task).model_type(best)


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
    kind = find_task(task).settings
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
    rank = Rank.from_environment()
    from seqsmith.tasks.training import run

    if rank.must_start(processes):
        from seqsmith.training.distributed import run_in_processes

        run_in_processes(partial(run, job), processes)
        return read_file(latest_model(out))
    return run(job, rank)


def check(
    task: str, data: Data, *, valid: Data | None = None, config: Location | None = None, **settings: Any
) -> Findings:
    """What `train` would understand of the same arguments, and what is odd in the data. Trains nothing."""
    given = given_settings(find_task(task).settings, settings, config)
    require_training()
    from seqsmith.tasks import training

    held_out = None if valid is None else as_source(valid)
    return training.check(
        Job(task, as_source(data), held_out, Path(os.devnull), given, True, clock.monotonic())
    )


def load(model: Location, *, device: str = "cpu", threads: int | None = None) -> Any:
    """Open a model file, a checkpoint or a run folder. On the CPU this imports no PyTorch."""
    if threads is not None:
        threads = whole_number("threads", threads, least=1, most=1024)
    loaded = load_model(model, threads)
    if device == "cpu" or (device == "auto" and torch_problem()):
        return loaded
    require_torch_for(device)
    from seqsmith.tasks.training import move

    return move(loaded, device)


def export(
    model: Location,
    out: Location,
    *,
    int8: bool = False,
    average: int | None = None,
    onnx: bool = False,
    **stored: Any,
) -> None:
    """Write a model, or a checkpoint's weights, as one file; with `int8`, a quarter of the size.

    With `average`, `model` is a run folder, and the weights are the mean of that many newest checkpoints.
    With `onnx`, the file is an ONNX graph, with the vocabularies and settings in its metadata. The other
    keywords, such as `lexicon`, `candidates` and `min_probability`, are stored in the file.
    """
    target = Path(os.path.realpath(out))  # a link stays one
    if average is None:
        loaded = load_model(model)
    else:
        loaded = open_model(_average_checkpoints(Path(model), whole_number("average", average, least=1)))
    file = amended(loaded, stored).file
    is_amended = file.tensors.keys() & {"lexicon", "candidates"} or "min_probability" in file.header.get(
        "decoding", ()
    )
    if onnx and is_amended:
        raise SettingError(
            "an ONNX graph is the network alone, with no lexicon, candidates or least probability; "
            "drop --onnx"
        )
    _check_target(model, out, onnx)
    if int8 and file.is_int8:
        raise ModelError(f"{model} is already in int8; drop --int8")
    file = (file.to_int8() if int8 else file).as_finished()
    content = (
        _onnx().to_onnx(file)
        if onnx
        else ModelFile({**file.header, "exported": True}, file.tensors).to_bytes()
    )
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, content, latest_model(model))


def _check_target(model: Location, out: Location, onnx: bool) -> None:
    """Only an earlier export of the same kind may be replaced."""
    target = Path(out)
    if target.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        example = "model.onnx" if onnx else "model-int8.safetensors"
        raise SettingError(f"--out {target} is a folder; name the file to write, such as {example}")
    if target.exists() and target.samefile(latest_model(model)):
        raise SettingError(f"--out {target} is the model itself, which would be lost; name another file")
    if _belongs_to_a_run(target.absolute()) or _belongs_to_a_run(Path(os.path.realpath(out))):
        raise SettingError(f"--out {target} is a run's own model or checkpoint; name another file")
    if not onnx and target.suffix.lower() == ".onnx":
        raise SettingError(f"--out {target} would not be ONNX; add --onnx, or name a .safetensors file")
    if onnx and target.suffix.lower() == ".safetensors":
        raise SettingError(f"--out {target} would be ONNX; drop --onnx, or name an .onnx file")
    if target.exists() and not (_onnx().is_exported_file if onnx else _is_export)(target):
        kind = "an ONNX file from Seqsmith" if onnx else "a model that `export` wrote"
        raise SettingError(f"--out {target} exists and is not {kind}; remove it, or name another file")


def _belongs_to_a_run(path: Path) -> bool:
    folder = path.parent
    if path.name.lower() in (MODEL_NAME, PREVIOUS_NAME) and (folder / RECORD_NAME).exists():
        return True
    if folder.name == "checkpoints" and (folder.parent / RECORD_NAME).exists():
        return True
    return path.is_file() and TRAINING in (peek_at_header(path) or {})


def _is_export(path: Path) -> bool:
    """Rather than a copy of some run's model, which may be the only one. No run writes int8."""
    with suppress(ModelError):
        return "exported" in (file := read_file(path)).header or file.is_int8
    return False


def _onnx() -> ModuleType:
    try:
        return import_module("seqsmith.onnx_graphs.export")
    except ModuleNotFoundError as error:
        raise SettingError(f"--onnx needs the package onnx ({error}); run `pip install onnx`") from error


def _average_checkpoints(run: Path, count: int) -> ModelFile:
    if is_being_replaced(run):
        raise SettingError(
            f"the checkpoints in {run} are of a run that has not finished; let it finish, "
            "or drop --average to export the last finished model"
        )
    # That of step 0 holds the weights from before training.
    paths = sorted((run / "checkpoints").glob("step-*[1-9]*.safetensors"))[-count:]
    if len(paths) < count:
        raise SettingError(
            f"--average {count} needs a run folder with that many trained checkpoints, and {run} holds "
            f"{len(paths)}; ask for fewer, or train with a larger --keep or a smaller --checkpoint-every"
        )
    files = [load_model(path).file for path in paths]
    tensors = {
        name: np.mean([file.tensors[name] for file in files], axis=0) if last.dtype.kind == "f" else last
        for name, last in files[-1].tensors.items()
    }
    best = peek_at_header(run / MODEL_NAME) or {}  # only that one is calibrated
    return ModelFile(
        {
            **files[-1].header,
            **{key: best[key] for key in best.keys() & {"calibration", "ngram_weight", "search"}},
        },
        tensors,
    )
