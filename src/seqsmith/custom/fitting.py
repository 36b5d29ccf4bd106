"""`fit`: from a user's task to its trained network."""

import hashlib
import itertools
import json
import math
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

import torch
from torch import nn

from seqsmith.custom.checks import check_task, try_task
from seqsmith.custom.signature import Signature, trace_task
from seqsmith.data.sources import Location, counted
from seqsmith.errors import DeviceError, ModelError, SettingError, TaskError
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, checksum_of, find_model, read_file, tensor_bytes
from seqsmith.settings import build, given_settings
from seqsmith.training.devices import choose_device, repeatable_dropout
from seqsmith.training.distributed import end_worker_after, run_in_processes
from seqsmith.training.job import Job, Rank
from seqsmith.training.recipe import Resources, complete, with_defaults
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.session import run_job
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Task, raw_bytes, row_count

MakeTask = Callable[[TrainingSettings], Task]

# A resumed run builds its task before it reads its record, so this must never change.
_BATCH = 64
_ADAM_RATE = 0.003
_EPOCHS_WITHOUT_BUDGET = 50  # a guess, for the warm-up and the logs
_VALIDATIONS, _FEWEST_STEPS_BETWEEN, _MOST_STEPS_BETWEEN = 50, 20, 2000

OwnTask = TypeVar("OwnTask", bound=Task)

_FOR_FILES = ("holdout", "encoding")
_runs: list[Path] = []  # of every call in this process
_FIRST_DIRECTORY, _ARGUMENTS = Path.cwd(), sys.argv[:]  # the program may change either
# In a worker: its rank, the parent's runs and starting time, and the real standard output.
_worker: tuple[Rank, list[Path], float, int] | None = None


@dataclass(frozen=True)
class Fitted(Generic[OwnTask]):
    task: OwnTask
    metrics: dict[str, float]  # of the best model, with its "step"
    records: list[dict[str, float]]  # the lines of metrics.jsonl; none unless this is rank 0
    leads: bool  # whether this is rank 0: under torchrun all return, and only that one should write files

    @property
    def network(self) -> nn.Module:
        """With the best weights, on the CPU, in evaluation mode."""
        return self.task.network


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
    job = Job(CUSTOM_TASK, [], None, Path(out), values, restart, started)
    _runs.append(job.out.absolute())

    def train(job: Job, process: Rank) -> ModelFile:
        on_mps = choose_device(given.device, process.local_rank, process.local_size).type == "mps"
        if on_mps and trace_task(task).uses_float64:
            if given.device == "mps":
                raise DeviceError("this task computes in float64, which MPS lacks; use device='cpu'")
            job = replace(job, given=values | {"device": "cpu"})
        with repeatable_dropout(task.network):
            return run_job(job, lambda *_: CustomDataset(task, given), process)

    process = Rank.from_environment()
    if _worker:  # the calls that the parent has finished only load their results
        process, runs, started, output = _worker
        job = replace(job, out=runs[len(_runs) - 1], started=started)
        if len(_runs) == len(runs):
            sys.stdout.flush()
            os.dup2(output, 1)
            end_worker_after(partial(train, job, process))
        process = Rank()
        best = read_file(find_model(job.out))
    elif process.must_start(given.processes):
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
        best = train(job, process)

    load_weights(task.network.cpu().eval(), best)
    records = RunFolder(job.out).log_records() if process.rank == 0 else []
    return Fitted(cast(OwnTask, task), dict(best.header["metrics"]), records, process.rank == 0)


def load_weights(network: nn.Module, model: Location | ModelFile) -> dict[str, Any]:
    """`model` is a run folder, a model file or a checkpoint. Returns the task's `details`."""
    file = (model if isinstance(model, ModelFile) else read_file(find_model(model))).model_only()
    source = "the model" if isinstance(model, ModelFile) else model
    wanted = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: list(array.shape) for name, array in file.tensors.items()}
    for name in sorted(wanted | found):
        if wanted.get(name) != found.get(name):
            raise ModelError(
                f"{source} does not fit this network: {name!r} is {found.get(name, 'absent')} there, and "
                f"{wanted.get(name, 'absent')} here. Build the network as it was trained"
            )
    network.load_state_dict({name: torch.tensor(array) for name, array in file.tensors.items()})
    details = file.header.get("details")
    return details if isinstance(details, dict) else {}


def _run_again(
    program: Callable[..., object],
    directory: Path,
    arguments: list[str],
    runs: list[Path],
    started: float,
    process: Rank,
) -> None:
    """A worker gets its task by running the program, since a task may hold what no pickle can."""
    global _worker
    _worker = process, runs, started, os.dup(1)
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


def build_task(make: MakeTask, given: TrainingSettings) -> Task:
    """The seed decides the initial weights, and the caller's generator is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(given.seed)
        return check_task(make(with_defaults(given, batch=_BATCH)))


class CustomDataset:
    def __init__(self, task: Task, given: TrainingSettings) -> None:
        self._task, self._given, started = task, given, time.monotonic()
        header = json.loads(json.dumps(task.header()))
        weights = sum(tensor.numel() for tensor in task.network.state_dict().values())
        details = header.get("details", {})
        self._default_dtype = torch.get_default_dtype()
        with torch.random.fork_rng(devices=[]):  # a DataLoader draws a seed, even if it does not shuffle
            fingerprint, batches = task.fingerprint(), _batches_checksum(task)
        self.identity: dict[str, Any] = {
            "task's class": type(task).__name__,
            "number of weights": weights,
            "checksum of the network's layers": _layers_checksum(task.network),
            "number of steps in an epoch": task.steps_per_epoch,
            "list of details": sorted(details),
            **{f"detail {name!r}": value for name, value in details.items()},
            "data": fingerprint,
            "checksum of the batches": Signature(batches),
            "signature of the loss, forward pass and metrics": trace_task(task).signature(),
        }
        self.encoding_seconds = time.monotonic() - started
        if given.from_:
            self.identity["checksum of from_'s weights"] = _weights_checksum(given.from_)

    def describe(self) -> list[str]:
        task = self._task
        steps, rows = counted(task.steps_per_epoch, "step"), counted(row_count(task.batch(0)), "row")
        return [f"task: {type(task).__name__}; an epoch has {steps} of {rows}"]

    def recipe(self, settings: TrainingSettings, resources: Resources) -> TrainingSettings:
        epoch = self._task.steps_per_epoch
        epochs = settings.epochs or _EPOCHS_WITHOUT_BUDGET
        steps = math.ceil(epochs * epoch) if settings.steps is None else settings.steps
        between = epoch * math.ceil(max(steps / _VALIDATIONS, _FEWEST_STEPS_BETWEEN) / epoch)
        between = min(between, _MOST_STEPS_BETWEEN)
        settings = with_defaults(settings, batch=_BATCH, optimizer="adamw", valid_every=between)
        if settings.optimizer in ("adam", "adamw") and not settings.rates:
            settings = with_defaults(settings, rate=_ADAM_RATE)
        if resources.device.type == "cpu":  # bf16 is for Seqsmith's own layers
            settings = replace(settings, precision=self._given.precision or "fp32")
        return complete(settings, steps, between)

    def task(self, settings: TrainingSettings, device: torch.device) -> Task:
        # The session has set float32, for the built-in tasks, and gives the caller's back when it ends.
        torch.set_default_dtype(self._default_dtype)
        if settings.from_:
            load_weights(self._task.network, settings.from_)
        self._task.network.to(device)
        try_task(self._task, device)
        return self._task


def _layers_checksum(network: torch.nn.Module) -> str:
    """Not of `repr`, which may hold an address, and changes between releases of PyTorch."""
    layers = [(name, type(module).__name__) for name, module in network.named_modules() if name]
    weights = [(name, [*weight.shape], weight.requires_grad) for name, weight in network.named_parameters()]
    return hashlib.sha256(json.dumps([layers, weights]).encode()).hexdigest()[:8]


def _weights_checksum(model: Location) -> str:
    tensors = read_file(find_model(model)).model_only().tensors
    return f"{checksum_of({}, tensor_bytes(tensors)):08x}"


def _batches_checksum(task: Task) -> str:
    """Of a whole epoch and all that is held out, unless the task has its own way to tell."""
    if getattr(task.fingerprint, "__func__", None) is not Task.fingerprint:
        return ""
    digest = hashlib.sha256()
    for batch in itertools.chain(map(task.batch, range(task.steps_per_epoch)), task.validation_batches()):
        for tensor in batch.values():
            digest.update(f"{[*tensor.shape]}".encode())
            digest.update(raw_bytes(tensor))
    return digest.hexdigest()[:16]
