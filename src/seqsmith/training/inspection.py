"""Reads a run folder's files, and tells the sound from the damaged and from those of a later release."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqsmith.errors import ModelError, RunError, warn
from seqsmith.migrations import migrate_record
from seqsmith.modelfile import TRAINING, ModelFile, read_file
from seqsmith.runtime import MODEL_TYPES, open_model
from seqsmith.stored import NewerFormat, is_measurement, newer_format_behind, parse_object, unseal
from seqsmith.text.rules import rules_of
from seqsmith.training.health import Interval
from seqsmith.training.progress import progress_of
from seqsmith.training.task import criterion

RECORD_VERSION = 1
REMEDY = "restore it, use another --out, or add --restart to start over"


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


def read_best(path: Path, task: object) -> ModelFile | None:
    """None if it is missing, damaged or of another task."""
    try:
        model = _read(path)
    except ModelError:
        return None
    return model if model.header.get("task") == task and is_sound_model(model) else None


def is_sound_model(model: ModelFile) -> bool:
    metrics: Any = model.header.get("metrics")
    if TRAINING in model.header or not is_measurement(metrics) or math.isnan(criterion(metrics)):
        return False
    try:
        if model.header.get("task") in MODEL_TYPES:
            open_model(model, threads=1)
        else:
            model.check_finite()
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
