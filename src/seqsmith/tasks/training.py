"""What all tasks need of PyTorch: a network from a model file, to fine-tune or to run on a GPU."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import nn

from seqsmith.data.findings import Findings, Rows, examine
from seqsmith.data.sources import name_of
from seqsmith.errors import ModelError, SettingError, collect_warnings
from seqsmith.machine import fitting_in_memory
from seqsmith.modelfile import ModelFile, find_model
from seqsmith.settings import build, flag
from seqsmith.tasks import find_task, load_model, open_model
from seqsmith.tasks.seq2seq.data import MISALIGNED
from seqsmith.training.devices import choose_device, cuda_arithmetic
from seqsmith.training.display import Display
from seqsmith.training.job import Job, Rank
from seqsmith.training.session import Dataset, run_job
from seqsmith.training.settings import TrainingSettings

Base = TypeVar("Base", bound=Any)

Network = TypeVar("Network", bound=nn.Module)

# PyTorch's TF32 switches belong to the whole process, so threads take turns to set and restore them.
_arithmetic_lock = threading.Lock()


class _BuiltInDataset(Dataset, Protocol):
    def rows(self) -> Rows: ...


def run(job: Job, place: Rank) -> ModelFile:
    job = replace(job, settings_type=find_task(job.task).settings, check_model=partial(open_model, threads=1))
    return run_job(job, _read, place)


def _read(job: Job, settings: Any, progress: Callable[[int, int], None]) -> _BuiltInDataset:
    remedy = "Train on a part of it, or on a machine with more memory"
    if job.task == "lm":
        remedy = "Save it in a file, which is streamed; what comes from a pipe is held whole"
    with fitting_in_memory(f"the data ({name_of(job.data)})", remedy):
        dataset: _BuiltInDataset = resolve_name(find_task(job.task).dataset)(job, settings, progress)
    return dataset


def check(job: Job) -> Findings:
    settings, notes = build(find_task(job.task).settings, job.given), list[str]()
    with collect_warnings(notes), closing(Display(quiet=settings.quiet)) as display:
        dataset = _read(job, settings, display.encoding)
    misaligned = any(note.startswith(MISALIGNED) for note in notes) if job.task == "seq2seq" else None
    return examine(dataset.rows(), dataset.describe(), notes, misaligned)


def move(model: Any, device: str) -> Any:
    target = choose_device(device)
    if target.type == "cpu":
        return model
    return model.with_engine(resolve_name(find_task(model.file.header["task"]).engine)(model, target))


def open_base(
    kind: type[Base], settings: TrainingSettings, out: Path, fixed_by: Callable[[Base], Mapping[str, Any]]
) -> Base | None:
    """`fixed_by` gives the settings that the model decides, which must not be contradicted."""
    if not settings.from_:
        return None
    if find_model(settings.from_).resolve().parent in (out.resolve(), out.resolve() / "checkpoints"):
        raise SettingError(
            f"--from {settings.from_} lies in the run folder and could be lost; use another --out"
        )
    base = load_model(settings.from_)
    if not isinstance(base, kind):
        raise ModelError(
            f"{settings.from_} is a model of the task {base.file.header['task']}; give one of this task"
        )
    if base.file.is_int8:
        raise ModelError(
            f"{settings.from_} is in int8, which cannot be trained; give the fp32 model it came from"
        )
    for name, value in fixed_by(base).items():
        if getattr(settings, name) not in (None, value):
            shown = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
            raise SettingError(f"{flag(name)} is {shown} in the model of --from, and cannot change; drop it")
    return base


def fingerprint(base: Any) -> str:
    return hashlib.sha256(base.file.to_bytes()).hexdigest()[:12] if base else "none"


@torch.no_grad()
def copy_weights(network: nn.Module, base: ModelFile) -> None:
    """Old symbols keep their ids and weights, and a new one starts as the average symbol."""
    for name, parameter in network.named_parameters():
        old = base.tensors[name]
        growth = [(0, now - then) for now, then in zip(parameter.shape, old.shape, strict=True)]
        parameter.copy_(torch.from_numpy(np.pad(old, growth, "mean")))


def loaded_network(build: Callable[[], Network], file: ModelFile, device: torch.device) -> Network:
    """Int8 weights are expanded to fp32."""
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's numbers
        network = build()
    network.load_state_dict({name: torch.tensor(file.in_fp32(name)) for name in network.state_dict()})
    return network.to(device, torch.float32).eval().requires_grad_(False)


@contextmanager
def full_precision() -> Iterator[None]:
    with _arithmetic_lock, cuda_arithmetic(tf32=False):
        yield
