"""Checks a run folder's files, and whether a command is the one that started the run."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqsmith.data.sources import rules_of
from seqsmith.errors import ModelError, RunError, SettingError, warn
from seqsmith.modelfile import (
    CUSTOM_TASK,
    TRAINING,
    ModelFile,
    NewerFormat,
    is_measurement,
    newer_format_behind,
    parse_object,
    read_file,
    unseal,
)
from seqsmith.settings import BUDGETS, definitions, flag, parse_values
from seqsmith.training.progress import Interval, progress_of
from seqsmith.training.task import criterion

RECORD_VERSION = 1
REMEDY = "restore it, use another --out, or add --restart to start over"

# They belong to one command or one machine, so a later command never inherits them.
TRANSIENT = ("quiet", "device", "threads", "processes")

# Parts of a custom task's identity. A record that lacks them is older, and still resumes.
LAYERS, DETAILS, START = "checksum of the network's layers", "list of details", "checksum of from_'s weights"

_LARGEST_FP32 = 3.4e38
_CHOSEN_FOR_ALL = (
    "accumulate optimizer rate adam_rate momentum beta2 epsilon weight_decay average schedule warmup decay "
    "rate_factor rate_period valid_every log_every checkpoint_every "
)
_CHOSEN_FOR = {
    "lm": "unit lines tie weight_dropout window reset valid_symbols",
    "seq2seq": "source_unit target_unit encoder_layers label_smoothing best_by",
    "tagger": "feature_dropout",
    "segmenter": "feature_dropout",
    "classifier": "feature_dropout pool label_smoothing",
    "ranker": "feature_dropout pool",
}
_CHOSEN_BY_ARCH = {"cnn": "widths", "transformer": "layers heads feed_forward"}


def read_record(path: Path, checkpoint_headers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    try:
        record = parse_object(path.read_bytes())
        unseal(record, RECORD_VERSION)
        for key in ("given", "settings", "data"):
            if not isinstance(record.get(key), dict):
                raise ValueError(f"it has no {key!r}")
        migrate_record(record, checkpoint_headers)
        rules_of(record["rules"])
    except NewerFormat as error:
        raise _too_new(path, error) from error
    except (OSError, ValueError) as error:
        raise RunError(f"{path} is damaged ({error}); {REMEDY}") from error
    if not _sizes_are_confirmed(record["settings"], checkpoint_headers):
        raise RunError(f"no checkpoint has the network of {path}, so that or they are damaged; {REMEDY}")
    return record


def _sizes_are_confirmed(settings: Mapping[str, Any], headers: Iterable[Mapping[str, Any]]) -> bool:
    """The network is built before a checkpoint is read into it, and wrong sizes could take all memory."""
    contradicted = False
    for header in headers:
        if isinstance(sizes := header.get("architecture"), dict):
            stated = sizes | {"lines": header.get("lines")}
            if all(settings.get(name, value) == value for name, value in stated.items()):
                return True
            contradicted = True
    return not contradicted


def read_checkpoint(path: Path, step: int | None = None) -> ModelFile | None:
    """`step` is the one in its name. Its weights need not be finite: the run may have been diverging."""
    try:
        checkpoint = _read(path)
        if step not in (None, progress_of(checkpoint).step):
            raise ModelError("it is of another step")
        if not isinstance(checkpoint.header[TRAINING].get("setup"), dict):
            raise ModelError("it has no setup")
        _check_counters(checkpoint)
    except ModelError:
        warn(f"the checkpoint {path} is damaged; an earlier one is used instead")
        return None
    return checkpoint


def _check_counters(checkpoint: ModelFile) -> None:
    """These tensors become Python's numbers, whose arithmetic raises where PyTorch's would give a NaN."""
    steps, sums = (checkpoint.tensors.get(f"{TRAINING}/{name}") for name in ("optimizer/steps", "interval"))
    if steps is None or sums is None or steps.ndim or sums.ndim != 1 or len(sums) < len(Interval._fields) - 1:
        raise ModelError("it lacks a counter")
    interval = Interval._make([*sums[: len(Interval._fields) - 1].tolist(), ()])
    counters = np.array([steps, interval.count, interval.updates, interval.steps, interval.skipped_examples])
    if np.iscomplexobj(counters) or not (np.isfinite(counters) & (counters >= 0)).all():
        raise ModelError("a counter is out of range")
    if interval.updates > interval.steps or (interval.count and interval.updates < 1):
        raise ModelError("its counters contradict each other")


def read_best(path: Path, task: object, check: Callable[[ModelFile], object]) -> ModelFile | None:
    """None if it is missing, damaged or of another task."""
    try:
        model = _read(path)
    except ModelError:
        return None
    return model if model.header.get("task") == task and is_sound_model(model, check) else None


def is_sound_model(model: ModelFile, check: Callable[[ModelFile], object]) -> bool:
    metrics: Any = model.header.get("metrics")
    if TRAINING in model.header or not is_measurement(metrics) or math.isnan(criterion(metrics)):
        return False
    try:
        check(model)
    except ModelError:
        return False
    return True


def is_log_line(line: bytes) -> bool:
    try:
        record = parse_object(line)
        return is_measurement(record) and {"epoch", "elapsed"} <= record.keys()
    except ValueError:
        return False


def _read(path: Path) -> ModelFile:
    try:
        return read_file(path)
    except ModelError as error:
        if newer := newer_format_behind(error):
            raise _too_new(path, newer) from error
        raise


def _too_new(path: Path, error: NewerFormat) -> RunError:
    return RunError(f"cannot go on with {path}: {error}")


def migrate_record(record: dict[str, Any], checkpoint_headers: Sequence[Mapping[str, Any]]) -> None:
    """A run.json of 0.1.0 names no rules."""
    labels: Any = next((header["labels"] for header in checkpoint_headers if "labels" in header), [])
    record.setdefault("rules", {"split": "position", "min_count": 1, "labels": labels})


def settings_to_resume(
    record: Mapping[str, Any],
    task: str,
    settings_type: type,
    given: Mapping[str, Any],
    data: Mapping[str, Any],
) -> dict[str, Any]:
    """The frozen settings, with the changes that are allowed. Raises RunError naming any others."""
    if record.get("task") != task:
        raise _refusal([f"the task was {record.get('task')!s:.80}, now {task}"])
    frozen = _frozen_settings(record, settings_type)
    free = {name for name, definition in definitions(settings_type).items() if definition.rules.free}
    differences = []
    for name in definitions(settings_type):
        then, now = frozen.get(name), given.get(name)
        if name in free or then == now or (now is None and name not in record["given"]):
            continue
        if name in BUDGETS and then is not None and now is not None and now > then:
            continue
        was = "was not given" if then is None else f"was {then}"
        note = " (a budget can only grow)" if name in BUDGETS and None not in (then, now) else ""
        differences.append(f"{flag(name)} {was}, now {'not given' if now is None else now}{note}")
    differences += [
        f"the {name} has changed"
        if name == "data"
        else f"the {name} was {record['data'].get(name)}, now {value}"
        for name, value in data.items()
        if record["data"].get(name) != value
        and (name in record["data"] or name not in (LAYERS, DETAILS, START))
    ]
    if differences:
        raise _refusal(differences)
    return frozen | dict(given)


def is_same_command(record: Mapping[str, Any], command: Mapping[str, Any]) -> bool:
    """Both have the keys of run.json."""

    def essence(of: Mapping[str, Any]) -> object:
        given = {name: value for name, value in of["given"].items() if name not in TRANSIENT}
        return json.loads(json.dumps([of.get("task"), of["data"], of["rules"], given]))

    return essence(record) == essence(command)


def _frozen_settings(record: Mapping[str, Any], settings_type: type) -> dict[str, Any]:
    try:
        frozen = parse_values(settings_type, record["settings"])
        settings_type(**frozen)
        if missing := [name for name in _always_chosen(record["task"], frozen) if name not in frozen]:
            raise SettingError(f"it lacks {flag(missing[0])}")
        if max(frozen["rate"], frozen["adam_rate"]) * max(frozen["weight_decay"], 1) > _LARGEST_FP32:
            raise SettingError("its rates overflow")
    except SettingError as error:
        raise RunError(
            f"the run folder's run.json is damaged, or from a newer Seqsmith ({error!s:.200}); {REMEDY}"
        ) from error
    return frozen


def _always_chosen(task: str, frozen: Mapping[str, Any]) -> list[str]:
    """What every recipe has filled in since format 1. A setting of a later release must not be added."""
    names = _CHOSEN_FOR_ALL + _CHOSEN_FOR.get(task, "")
    if "batch_tokens" not in frozen:
        names += " batch"
    if task != CUSTOM_TASK:
        names += f" arch hidden embedding dropout {_CHOSEN_BY_ARCH.get(frozen.get('arch', ''), 'layers')}"
    if frozen.get("source_unit") == "image":
        names += " image_height channels augment ctc"
    if frozen.get("sequence_smoothing"):
        names += " sequence_temperature"
    if frozen.get("smoothing_schedule") == "sigmoid":
        names += " smoothing_ramp"
    if frozen.get("scheduled_sampling") and frozen.get("sampling_schedule", "sigmoid") == "sigmoid":
        names += " sampling_ramp"
    return names.split()


def _refusal(differences: list[str]) -> RunError:
    return RunError(
        f"the run folder holds another run: {'; '.join(differences)}. "
        "Give the first command again, use another --out, or add --restart to start over"
    )
