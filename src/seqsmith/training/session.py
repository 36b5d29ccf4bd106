"""One process's part in a training command: from a job to a finished run folder."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Protocol

import torch

from seqsmith.data.sources import counted, rules_of
from seqsmith.errors import DataError, DeviceError, RunError, SeqsmithWarning, TrainingError
from seqsmith.machine import usable_cores
from seqsmith.modelfile import MODEL_NAME, ModelFile, find_model, read_file
from seqsmith.settings import build
from seqsmith.training.devices import Device, bf16_is_faster, choose_device, describe_device, precisions
from seqsmith.training.display import Display, describe_recipe, describe_validation
from seqsmith.training.distributed import ProcessGroup, join_group
from seqsmith.training.job import Job, Rank
from seqsmith.training.memory import is_out_of_memory
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.resuming import TRANSIENT, is_same_command, settings_to_resume
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.scheduler import training_seconds
from seqsmith.training.settings import Precision, TrainingSettings
from seqsmith.training.task import Task
from seqsmith.training.trainer import Trainer


class Dataset(Protocol):
    """A task's data, read but not yet given a network."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """JSON values that a resumed run must find unchanged; "data" is a hash of it all."""

    @property
    def encoding_seconds(self) -> float:
        """One-off work that does not count against --time."""

    def describe(self) -> list[str]: ...

    def recipe(self, settings: Any, resources: Resources) -> TrainingSettings:
        """The same settings, with every automatic one chosen."""

    def task(self, settings: Any, device: torch.device) -> Task: ...


# Takes the job, its settings, and a function to tell of progress in bytes done and bytes in all.
Reader = Callable[[Job, Any, Callable[[int, int], None]], Dataset]


def run_job(job: Job, read: Reader, place: Rank) -> ModelFile:
    """Returns the best model, in every process: only the leader's machine holds the run folder."""
    given = build(job.settings_type, job.given)
    target = choose_device(given.device, place.local_rank, place.local_size)
    display = Display(quiet=given.quiet or place.rank > 0)
    with ExitStack() as stack:
        stack.callback(display.close)
        if place.rank > 0:  # the leader gives the same warnings
            stack.enter_context(warnings.catch_warnings(action="ignore", category=SeqsmithWarning))
        world = stack.enter_context(join_group(place, target))
        if not job.restart:
            stored = world.ask_leader(lambda: (RunFolder(job.out).read_record() or {}).get("rules", {}))
            job = dataclasses.replace(job, rules=rules_of(stored))
        dataset = world.together(lambda: read(job, given, display.encoding))
        display.close()
        if any(other != dataset.identity for other in world.gather(dataset.identity)):
            raise DataError("the processes have read different data; give each machine the same files")
        for line in dataset.describe():
            display.say(line)
        try:
            _train(job, given, dataset, target, place, world, display, stack)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"the model does not fit in the memory of {target}; make it smaller"
            ) from error
        best = world.model_from_leader(lambda: read_file(find_model(job.out)))
    assert best is not None
    metrics = best.header["metrics"]
    score = f"{describe_validation(metrics)} at " if "loss" in metrics else ""
    display.say(f"best model: {job.out / MODEL_NAME} ({score}step {metrics['step']:,})")
    return best


def _train(
    job: Job,
    given: TrainingSettings,
    dataset: Dataset,
    target: torch.device,
    place: Rank,
    world: ProcessGroup,
    display: Display,
    stack: ExitStack,
) -> None:
    folder = RunFolder(job.out, job.check_model)
    started = job.started + dataset.encoding_seconds
    # Torchrun limits each process to one thread unless told otherwise, so its limit is not asked.
    cores = (
        usable_cores() // place.local_size if place.size > 1 else min(usable_cores(), torch.get_num_threads())
    )
    threads = given.threads or max(cores, 1)
    chosen = with_defaults(
        given, precision=_default_precision(given, target), deterministic=given.time is None
    )
    if chosen.precision not in precisions(target, given.native):
        raise DeviceError(
            f"{describe_device(target)} cannot compute in {chosen.precision}; use --precision fp32"
        )

    def plan() -> tuple[dict[str, Any], bool]:
        """The run's record, and whether it is a new run."""
        stack.enter_context(folder.locked())
        command = {"task": job.task, "data": dataset.identity, "rules": vars(job.rules), "given": job.given}
        record = _interrupted_restart(folder, command) if job.restart else folder.read_record()
        if record:
            values = settings_to_resume(record, job.task, job.settings_type, job.given, dataset.identity)
        else:
            seconds = None if given.time is None else training_seconds(given.time, time.monotonic() - started)
            with Device.of(target, chosen.precision).in_use(threads=threads, native=given.native):
                values = dataclasses.asdict(dataset.recipe(chosen, Resources(target, world.size, seconds)))
        values = {
            name: value for name, value in values.items() if name not in TRANSIENT and value is not None
        }
        # What the first command gave: a later one that spells out an automatic choice binds nobody.
        first = record["given"] if record else job.given
        restart = bool(record.get("restart")) and is_same_command(record, command) if record else job.restart
        return command | {"given": first, "settings": values, "restart": restart}, not record

    record, fresh = world.ask_leader(plan)
    settings = build(job.settings_type, record["settings"])
    precision = settings.precision if settings.precision in precisions(target, settings.native) else "fp32"
    device = Device.of(target, precision)
    stack.enter_context(
        device.in_use(threads=threads, native=settings.native, deterministic=settings.deterministic)
    )
    device.seed(settings.seed)
    task = world.together(lambda: dataset.task(settings, target))
    trainer = world.together(lambda: Trainer(task, settings, device, world, folder, display, started))
    ModelFile(task.header(), {}).to_bytes()  # refuses a header that no file can hold
    # Only now: a command that cannot even build its model must leave an earlier run as it was.
    world.ask_leader(lambda: folder.begin(record, fresh=fresh))

    parameters = sum(parameter.numel() for parameter in task.network.parameters())
    processes = f"{world.size} processes of " if world.size > 1 else ""
    display.say(f"device: {describe_device(target)}, {processes}{counted(threads, 'thread')}, {precision}")
    display.say(f"{describe_recipe(settings)}\nnetwork: {parameters:,} parameters")
    trainer.run()


def _interrupted_restart(folder: RunFolder, command: Mapping[str, Any]) -> dict[str, Any] | None:
    """The record of the unfinished run that this very command began, if it can go on."""
    with suppress(RunError):
        record = folder.read_record()
        if record and record.get("restart") and is_same_command(record, command) and folder.newest():
            return record
    return None


def _default_precision(settings: TrainingSettings, target: torch.device) -> Precision:
    available = precisions(target, settings.native)
    if "tf32" in available:
        return "tf32"
    # Under --time the machine shapes the result anyway, and twice the steps outweigh the rounding.
    return "bf16" if settings.time is not None and "bf16" in available and bf16_is_faster() else "fp32"
