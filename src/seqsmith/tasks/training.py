"""What the tasks share that needs PyTorch: their data sets' base, and networks from model files."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import nn

from seqsmith.data.findings import Findings, Rows, examine
from seqsmith.data.sources import name_of
from seqsmith.errors import ModelError, SettingError, collect_warnings, flag
from seqsmith.machine import fitting_in_memory
from seqsmith.modelfile import ModelFile, latest_model
from seqsmith.settings import build
from seqsmith.tasks import find_task, load_model, open_model
from seqsmith.tasks.model import Model
from seqsmith.training.devices import choose_device, cuda_arithmetic
from seqsmith.training.job import Job, Rank
from seqsmith.training.logs import Display
from seqsmith.training.recipe import Resources
from seqsmith.training.session import run_job
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Task

Parent = TypeVar("Parent", bound=Model[Any, Any])
Network = TypeVar("Network", bound=nn.Module)

# PyTorch's TF32 switches belong to the whole process, so threads take turns to set and restore them.
_arithmetic_lock = threading.Lock()


class TaskDataset(Generic[Parent]):
    """A task's data, read but not yet given a network. It is the trainer's `Dataset`."""

    identity: dict[str, Any]
    encoding_seconds = 0.0
    misaligned: bool | None = None  # None unless the data has two sides
    memory_remedy = "Train on a part of it, or on a machine with more memory"

    def __init__(self, job: Job, settings: TrainingSettings) -> None:
        """Opens the parent model, if there is one to fine-tune."""
        self._parent: Parent | None = _open_parent(job, settings.from_) if settings.from_ else None
        fixed = self._fixed_by(self._parent) if self._parent else {}
        self._fixed = {name: value for name, value in fixed.items() if hasattr(settings, name)}
        for name, value in self._fixed.items():
            if getattr(settings, name) not in (None, value):
                shown = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
                raise SettingError(
                    f"{flag(name)} is {shown} in the model of --from, and cannot change; drop it"
                )

    def describe(self) -> list[str]:
        raise NotImplementedError

    def rows(self) -> Rows:
        """The examples, for `check`."""
        raise NotImplementedError

    def recipe(self, settings: Any, resources: Resources) -> TrainingSettings:
        raise NotImplementedError

    def task(self, settings: Any, device: torch.device) -> Task:
        raise NotImplementedError

    def _fixed_by(self, parent: Parent) -> dict[str, Any]:
        """The settings that the parent decides."""
        raise NotImplementedError

    def _identify(self, digest: str, noun: str, training: int, validation: int) -> None:
        parent = self._parent
        self.identity = {
            "data": digest,
            f"number of training {noun}s": training,
            f"number of validation {noun}s": validation,
            "--from model": hashlib.sha256(parent.file.to_bytes()).hexdigest()[:12] if parent else "none",
        }


def _open_parent(job: Job, location: str) -> Any:
    if latest_model(location).resolve().parent in (job.out.resolve(), job.out.resolve() / "checkpoints"):
        raise SettingError(f"--from {location} lies in the run folder and could be lost; use another --out")
    parent = load_model(location)
    if (task := parent.file.header["task"]) != job.task:
        raise ModelError(f"{location} is a model of the task {task}; give one of this task")
    if parent.file.is_int8:
        raise ModelError(f"{location} is in int8, which cannot be trained; give the fp32 model it came from")
    return parent


def run(job: Job, rank: Rank) -> ModelFile:
    job = replace(job, settings_type=find_task(job.task).settings, check_model=partial(open_model, threads=1))
    return run_job(job, _read, rank)


def _read(job: Job, settings: Any, progress: Callable[[int, int], None]) -> TaskDataset[Any]:
    kind = resolve_name(find_task(job.task).dataset)
    with fitting_in_memory(f"the data ({name_of(job.data)})", kind.memory_remedy):
        dataset: TaskDataset[Any] = kind(job, settings, progress)
    return dataset


def check(job: Job) -> Findings:
    settings, notes = build(find_task(job.task).settings, job.given), list[str]()
    with collect_warnings(notes), closing(Display(quiet=settings.quiet)) as display:
        dataset = _read(job, settings, display.encoding)
    return examine(dataset.rows(), dataset.describe(), notes, dataset.misaligned)


def move(model: Any, device: str) -> Any:
    target = choose_device(device)
    if target.type == "cpu":
        return model
    return model.with_engine(resolve_name(find_task(model.file.header["task"]).engine)(model, target))


@torch.no_grad()
def copy_weights(network: nn.Module, parent: ModelFile) -> None:
    """Old symbols keep their ids and weights, and a new one starts as the average symbol."""
    for name, parameter in network.named_parameters():
        old = parent.tensors[name]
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
