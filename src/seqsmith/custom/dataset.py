"""A user's task as a training session sees it: its identity, and the settings that were left open."""

import dataclasses
import hashlib
import itertools
import json
import math
import time
from collections.abc import Callable
from typing import Any

import torch

from seqsmith.custom.checks import check_task, try_task
from seqsmith.custom.signature import Signature, trace_task
from seqsmith.custom.weights import load_weights
from seqsmith.data import Location
from seqsmith.modelfile import find_model, read_file
from seqsmith.settings.training import TrainingSettings
from seqsmith.stored import checksum_of
from seqsmith.text.sources import counted
from seqsmith.training.recipe import Resources, complete, with_defaults
from seqsmith.training.resuming import DETAILS, LAYERS, START
from seqsmith.training.task import Task, raw_bytes, row_count

MakeTask = Callable[[TrainingSettings], Task]

# A resumed run builds its task before it reads its record, so this must never change.
_BATCH = 64
_ADAM_RATE = 0.003
_EPOCHS_WITHOUT_BUDGET = 50  # a guess, for the warm-up and the logs
_VALIDATIONS, _FEWEST_STEPS_BETWEEN, _MOST_STEPS_BETWEEN = 50, 20, 2000


def build_task(make: MakeTask, given: TrainingSettings) -> Task:
    """The seed decides the initial weights, and the caller's generator is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(given.seed)
        return check_task(make(with_defaults(given, batch=_BATCH)))


def _layers_checksum(network: torch.nn.Module) -> str:
    """Not of `repr`, which may hold an address, and changes between releases of PyTorch."""
    layers = [(name, type(module).__name__) for name, module in network.named_modules() if name]
    weights = [(name, [*weight.shape], weight.requires_grad) for name, weight in network.named_parameters()]
    return hashlib.sha256(json.dumps([layers, weights]).encode()).hexdigest()[:8]


def _weights_checksum(model: Location) -> str:
    tensors = read_file(find_model(model)).model_only().tensors
    return f"{checksum_of({}, (tensors[name].data for name in sorted(tensors))):08x}"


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
            LAYERS: _layers_checksum(task.network),
            "number of steps in an epoch": task.steps_per_epoch,
            DETAILS: sorted(details),
            **{f"detail {name!r}": value for name, value in details.items()},
            "data": fingerprint,
            "checksum of the batches": Signature(batches),
            "signature of the loss, forward pass and metrics": trace_task(task).signature(),
        }
        self.encoding_seconds = time.monotonic() - started
        if given.from_:
            self.identity[START] = _weights_checksum(given.from_)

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
            settings = dataclasses.replace(settings, precision=self._given.precision or "fp32")
        return complete(settings, steps, between)

    def task(self, settings: TrainingSettings, device: torch.device) -> Task:
        # The session has set float32, for the built-in tasks, and gives the caller's back when it ends.
        torch.set_default_dtype(self._default_dtype)
        if settings.from_:
            load_weights(self._task.network, settings.from_)
        self._task.network.to(device)
        try_task(self._task, device)
        return self._task
