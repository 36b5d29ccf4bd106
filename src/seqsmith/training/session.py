"""One process's part in a training command: from a job to a finished run folder."""

import dataclasses
import json
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Protocol

import torch

from seqsmith.data.sources import counted, rules_of
from seqsmith.errors import (
    DataError,
    DeviceError,
    RunError,
    SeqsmithWarning,
    SettingError,
    TrainingError,
    flag,
)
from seqsmith.machine import usable_cores
from seqsmith.modelfile import MODEL_NAME, ModelFile, read_file
from seqsmith.settings import BUDGETS, build, pick
from seqsmith.training.devices import (
    Device,
    bf16_is_faster,
    choose_device,
    describe_device,
    is_out_of_memory,
    precisions,
)
from seqsmith.training.distributed import ProcessGroup, join_group
from seqsmith.training.job import Job, Rank
from seqsmith.training.logs import Display, describe_recipe, describe_validation
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.runfolder import REMEDY, RunFolder
from seqsmith.training.scheduler import training_seconds
from seqsmith.training.settings import TRANSIENT, Precision, TrainingSettings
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


def run_job(job: Job, read: Reader, process: Rank) -> ModelFile:
    """Returns the best model, in every process: only the main one's machine holds the run folder."""
    given = build(job.settings_type, job.given)
    target = choose_device(given.device, process.local_rank, process.local_size)
    display = Display(quiet=given.quiet or process.rank > 0)
    with ExitStack() as stack:
        stack.callback(display.close)
        if process.rank > 0:  # rank 0 gives the same warnings
            stack.enter_context(warnings.catch_warnings(action="ignore", category=SeqsmithWarning))
        group = stack.enter_context(join_group(process, target))
        if not job.restart:
            stored = group.on_main(lambda: (RunFolder(job.out).read_record() or {}).get("rules", {}))
            job = dataclasses.replace(job, rules=rules_of(stored))
        dataset = group.together(lambda: read(job, given, display.encoding))
        display.close()
        if any(other != dataset.identity for other in group.all_gather(dataset.identity)):
            raise DataError("the processes have read different data; give each machine the same files")
        for line in dataset.describe():
            display.say(line)
        try:
            _train(job, given, dataset, target, process, group, display, stack)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise TrainingError(
                f"the model does not fit in the memory of {target}; make it smaller"
            ) from error
        best = group.model_from_main(lambda: read_file(job.out / MODEL_NAME))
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
    process: Rank,
    group: ProcessGroup,
    display: Display,
    stack: ExitStack,
) -> None:
    folder = RunFolder(job.out, job.check_model)
    started = job.started + dataset.encoding_seconds
    # Torchrun limits each process to one thread unless told otherwise, so its limit is not asked.
    cores = (
        usable_cores() // process.local_size
        if process.size > 1
        else min(usable_cores(), torch.get_num_threads())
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
            values = _settings_to_resume(record, job, dataset.identity)
        else:
            seconds = None if given.time is None else training_seconds(given.time, time.monotonic() - started)
            with Device.of(target, chosen.precision).in_use(threads=threads, native=given.native):
                values = dataclasses.asdict(dataset.recipe(chosen, Resources(target, group.size, seconds)))
        values = {
            name: value for name, value in values.items() if name not in TRANSIENT and value is not None
        }
        # What the first command gave: a later one that spells out an automatic choice binds nobody.
        first = record["given"] if record else job.given
        restart = bool(record.get("restart")) and _is_same_command(record, command) if record else job.restart
        return command | {"given": first, "settings": values, "restart": restart}, not record

    record, fresh = group.on_main(plan)
    settings = build(job.settings_type, record["settings"])
    precision = settings.precision if settings.precision in precisions(target, settings.native) else "fp32"
    device = Device.of(target, precision)
    stack.enter_context(
        device.in_use(threads=threads, native=settings.native, deterministic=settings.deterministic)
    )
    device.seed(settings.seed)
    task = group.together(lambda: dataset.task(settings, target))
    trainer = group.together(lambda: Trainer(task, settings, device, group, folder, display, started))
    ModelFile(task.header(), {}).to_bytes()  # refuses a header that no file can hold
    # Only now: a command that cannot even build its model must leave an earlier run as it was.
    group.on_main(lambda: folder.begin(record, fresh=fresh))

    parameters = sum(parameter.numel() for parameter in task.network.parameters())
    processes = f"{group.size} processes of " if group.size > 1 else ""
    display.say(f"device: {describe_device(target)}, {processes}{counted(threads, 'thread')}, {precision}")
    network = f"\nnetwork: {parameters:,} parameters" * bool(parameters)
    display.say(describe_recipe(settings, bool(task.steps_per_epoch)) + network)
    trainer.run()


def _interrupted_restart(folder: RunFolder, command: Mapping[str, Any]) -> dict[str, Any] | None:
    """The record of the unfinished run that this very command began, if it can go on."""
    with suppress(RunError):
        record = folder.read_record()
        if record and record.get("restart") and _is_same_command(record, command) and folder.newest():
            return record
    return None


def _is_same_command(record: Mapping[str, Any], command: Mapping[str, Any]) -> bool:
    """Both have the keys of run.json."""

    def essence(of: Mapping[str, Any]) -> object:
        given = {name: value for name, value in of["given"].items() if name not in TRANSIENT}
        return json.loads(json.dumps([of["task"], of["data"], of["rules"], given]))

    return essence(record) == essence(command)


def _settings_to_resume(record: Mapping[str, Any], job: Job, identity: Mapping[str, Any]) -> dict[str, Any]:
    """The recorded settings, with the changes that are allowed. Raises RunError naming any others."""
    if record["task"] != job.task:
        raise _refusal([f"the task was {record['task']}, now {job.task}"])
    try:
        recorded = vars(build(job.settings_type, record["settings"]))
    except SettingError as error:
        raise RunError(f"the run folder's run.json is from another Seqsmith ({error}); {REMEDY}") from error
    differences = []
    for definition in pick(job.settings_type):
        name = definition.name
        if recorded[name] is None:
            recorded[name] = definition.rules.formerly
        then, now = recorded[name], job.given.get(name)
        if definition.rules.free or then == now or (now is None and name not in record["given"]):
            continue
        is_new_budget = name in BUDGETS and then is not None and now is not None
        if not (is_new_budget and now > then):
            was, given = ("not given" if value is None else value for value in (then, now))
            differences.append(
                f"{flag(name)} was {was}, now {given}{' (a budget can only grow)' * is_new_budget}"
            )
    for name, now in identity.items():
        if (then := record["data"].get(name)) != now:
            differences.append(
                "the data has changed" if name == "data" else f"the {name} was {then}, now {now}"
            )
    if differences:
        raise _refusal(differences)
    return recorded | job.given


def _refusal(differences: list[str]) -> RunError:
    return RunError(
        f"the run folder holds another run: {'; '.join(differences)}. "
        "Give the first command again, use another --out, or add --restart to start over"
    )


def _default_precision(settings: TrainingSettings, target: torch.device) -> Precision:
    available = precisions(target, settings.native)
    if "tf32" in available:
        return "tf32"
    # Under --time the machine shapes the result anyway, and twice the steps outweigh the rounding.
    return "bf16" if settings.time is not None and "bf16" in available and bf16_is_faster() else "fp32"
