"""The run folder: who may use it, what it was started with, its best model and its checkpoints.

Names here are common ones, so a file is removed or replaced only if its content shows that a run wrote it.
"""

import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from seqsmith.data.sources import counted, rules_of
from seqsmith.errors import ModelError, NewerFormatError, RunError, warn
from seqsmith.files import PARTIAL_SUFFIX, take_lock, write_atomically, writing
from seqsmith.modelfile import (
    MODEL_NAME,
    PREVIOUS_NAME,
    RECORD_NAME,
    TRAINING,
    UNFINISHED,
    ModelFile,
    is_measurement,
    is_model_file,
    parse_object,
    peek_at_header,
    read_file,
    sealed,
    unseal,
)
from seqsmith.report.page import clear_report
from seqsmith.settings import format_config
from seqsmith.training.progress import INTERVAL_SUMS, Interval, progress_of
from seqsmith.training.task import criterion

RECORD_VERSION = 1
REMEDY = "restore it, use another --out, or add --restart to start over"
_BEFORE_DECAY = "before-decay.safetensors"
_EVENTS = re.compile(r"events\.out\.tfevents\.[0-9]{10}\.[0-9]{6}\.[0-9]+")
_LEFTOVER = re.compile(
    r"\.((model|previous|before-decay|step-[0-9]+)\.safetensors|run\.json|config\.toml|metrics\.jsonl|report\.html)"
    rf"\.[0-9]+\{PARTIAL_SUFFIX}"
)
# Long enough for the processes of a command that was just killed to let go.
_LOCK_WAIT_SECONDS = 2


class RunFolder:
    def __init__(
        self, path: Path, check_model: Callable[[ModelFile], object] = ModelFile.check_finite
    ) -> None:
        self.path, self._check_model = path, check_model
        self.metrics = path / "metrics.jsonl"
        self.events = path / "tensorboard"
        self.report = path / "report.html"
        self._model, self._previous = path / MODEL_NAME, path / PREVIOUS_NAME
        self._record_file, self._config = path / RECORD_NAME, path / "config.toml"
        self._checkpoints = path / "checkpoints"
        self.record: dict[str, Any] = {}  # of run.json, once the run has begun
        self._best: float | None = None
        self._has_written_model = False

    @property
    def model(self) -> Path:
        """Where to read this run's model. It has none while an earlier run's is still in its place."""
        return Path(os.devnull) if self.record.get("outgoing") else self._model

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file; name a folder")
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = take_lock(self.path / ".lock", _LOCK_WAIT_SECONDS)
            except TimeoutError:
                raise RunError(
                    f"another process is training in {self.path}; wait for it, or use another --out"
                ) from None
        with lock:
            yield

    def read_record(self) -> dict[str, Any] | None:
        """What the run was started with; None if there is no run here."""
        if not self._record_file.exists():
            return None
        if not self._stored_record() and not self._checkpoint_headers():
            raise self._not_a_run([self._record_file])
        try:
            record = parse_object(self._record_file.read_bytes())
            has_checksum = record.get("checksum") is not None
            unseal(record, RECORD_VERSION)
            if not has_checksum:  # nothing else can show that no setting is wrong or missing
                raise ValueError("it has no checksum")
            _migrate(record, self._checkpoint_headers())
            rules_of(record["rules"])
        except NewerFormatError as error:
            raise RunError(f"cannot go on with {self._record_file}: {error}") from error
        except (OSError, ValueError) as error:
            raise RunError(f"{self._record_file} is damaged ({error}); {REMEDY}") from error
        return record

    def _stored_record(self) -> dict[str, Any]:
        """Unchecked; empty unless a run wrote it."""
        with suppress(OSError, ValueError):
            record = parse_object(self._record_file.read_bytes())
            if "format_version" in record and all(
                isinstance(record.get(key), dict) for key in ("given", "settings")
            ):
                return record
        return {}

    def _checkpoint_headers(self) -> list[dict[str, Any]]:
        headers = (peek_at_header(path) or {} for _, path in reversed(self._numbered()))
        return [header for header in headers if TRAINING in header]

    def _not_a_run(self, taken: list[Path]) -> RunError:
        names = ", ".join(path.name for path in taken)
        return RunError(f"{self.path} is not a run folder, but holds {names}; use another --out")

    def begin(self, record: Mapping[str, Any], *, fresh: bool) -> None:
        """A fresh start removes an earlier run's checkpoints and logs. Its model stays until `offer`."""
        old = self._stored_record()
        with writing(self.path):
            if fresh:
                self._clear(is_run=bool(old or (record["restart"] and self._checkpoint_headers())))
            for path in (*self.path.glob(".*"), *self._checkpoints.glob(".*")):
                if _LEFTOVER.fullmatch(path.name):
                    path.unlink()
            self._write_config(record, old)
            if not old:
                _keep_copy(self._record_file)
            # The record goes last, so that whatever a kill leaves still belongs to the run that it describes.
            outgoing = self._model.exists() if fresh else bool(old.get("outgoing"))
            self._note(**record, outgoing=outgoing, previous=old.get("previous"))
            self._checkpoints.mkdir(exist_ok=True)
            self._drop_damaged_log_lines()

    def _note(self, **changes: Any) -> None:
        self.record |= changes
        write_atomically(
            self._record_file, json.dumps(sealed(self.record, RECORD_VERSION), indent=2).encode()
        )

    def _clear(self, *, is_run: bool) -> None:
        needed = [self._record_file, self._checkpoints, self._model, self.metrics, self.events]
        if not is_run and (taken := list(filter(os.path.lexists, needed))):
            raise self._not_a_run(taken)
        saved = [*(path for _, path in reversed(self._numbered())), *self._checkpoints.glob(_BEFORE_DECAY)]
        foreign = [path for path in (self._model, *saved) if os.path.lexists(path) and not _is_saved(path)]
        whole_lines = (line for line in self._log_lines() if line.endswith(b"\n"))
        if self.metrics.is_symlink() or not all(map(_is_log_line, whole_lines)):
            foreign.append(self.metrics)
        if foreign:
            raise RunError(f"{foreign[0]} is not as Seqsmith wrote it; move it away, or use another --out")
        for path in (*saved, *(path for path in self.events.glob("*") if _EVENTS.fullmatch(path.name))):
            path.unlink()
        # These are emptied, so that they keep their permissions.
        if self.metrics.exists():
            self._drop_damaged_log_lines()
            write_atomically(self.metrics, b"")
        clear_report(self.report)

    def _write_config(self, record: Mapping[str, Any], old: Mapping[str, Any]) -> None:
        content = _as_config(_portable(record))
        written = [content, _as_config(_portable(old)), _as_config(old["settings"])] if old else [content]
        if self._config.is_symlink() or (self._config.exists() and self._config.read_bytes() not in written):
            warn(f"{self._config} is not as Seqsmith wrote it, so it stays; run.json has the settings")
        else:
            write_atomically(self._config, content)

    def _log_lines(self) -> list[bytes]:
        return self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []

    def _drop_damaged_log_lines(self) -> None:
        lines = self._log_lines()
        sound = list(map(_is_log_line, lines))
        # A kill can cut the last line short, which is no damage: the run writes that record again.
        if damaged := sum(
            not ok and (line.endswith(b"\n") or line[:8] != b'{"step":'[: len(line)])
            for ok, line in zip(sound, lines, strict=True)
        ):
            warn(f"dropped {counted(damaged, 'damaged line')} of {self.metrics}")
            _keep_copy(self.metrics)
        if not all(sound):
            write_atomically(self.metrics, b"".join(compress(lines, sound)))

    def log_records(self) -> list[dict[str, float]]:
        return [json.loads(line) for line in self._log_lines() if _is_log_line(line)]

    def best_metrics(self, task: object) -> dict[str, float] | None:
        """None if the model is missing, damaged or of another task."""
        with suppress(ModelError):
            best = _read(self.model)
            if best.header.get("task") == task and self.is_sound(best):
                return dict(best.header["metrics"])
        return None

    def is_sound(self, model: ModelFile) -> bool:
        metrics: Any = model.header.get("metrics")
        with suppress(ModelError):
            self._check_model(model)
            return (
                TRAINING not in model.header
                and is_measurement(metrics)
                and not math.isnan(criterion(metrics))
            )
        return False

    def offer(self, model: ModelFile, complete: Callable[[ModelFile], ModelFile] = lambda own: own) -> bool:
        """Completes and writes it unless the one on disk is better: after a kill, that may be a later one."""
        if self._best is None:
            self._best = criterion(self.best_metrics(model.header.get("task")) or {})
        # Of models that have no loss the latest is the best, but none of them beats one that has.
        own = criterion(model.header["metrics"])
        if not (own < self._best or own == self._best == math.inf):
            return False
        model = complete(model)
        if not self._has_written_model:
            with writing(self._previous):
                self._keep_earlier_model()
        ModelFile({**model.header, UNFINISHED: True}, model.tensors).write(self._model)
        if self.record.get("outgoing"):
            self._note(outgoing=False)
        self._best, self._has_written_model = own, True
        return True

    def _keep_earlier_model(self) -> None:
        """A finished model becomes the previous one, and only a later finished one displaces it."""
        try:
            finished = UNFINISHED not in read_file(self._model).header
        except ModelError:
            _keep_copy(self._model)
            return
        content = self._model.read_bytes()
        if self._previous.exists():
            there = self._previous.read_bytes()
            is_ours = zlib.crc32(there) == self.record.get("previous")
            if not finished and (not is_ours or UNFINISHED not in (peek_at_header(self._previous) or {})):
                return
            if not is_ours and there != content:
                _keep_copy(self._previous)
        if finished or self.record.get("outgoing"):
            write_atomically(self._previous, content, self._model)
            self._note(previous=zlib.crc32(content))

    def finish(self) -> None:
        """Follows the last checkpoint. After a kill in between, the same command comes here again."""
        if UNFINISHED in (peek_at_header(self.model) or {}):
            read_file(self.model).as_finished().write(self.model)
        self.end_restart()

    def end_restart(self) -> None:
        """From now on, the --restart command that began this run starts over."""
        if self.record.get("restart"):
            self._note(restart=False)

    def save(self, checkpoint: ModelFile, keep: int) -> None:
        """Keeps the newest `keep` up to this one, and those to which a diverging run would return."""
        progress = progress_of(checkpoint)
        self._write_checkpoint(checkpoint, f"step-{progress.step:09d}.safetensors")
        with writing(self._checkpoints):
            for step, path in self._numbered(progress.step)[keep:]:
                if step not in (progress.good_step, progress.trial_step) and _is_saved(path):
                    path.unlink()

    def save_before_decay(self, checkpoint: ModelFile) -> None:
        self._write_checkpoint(checkpoint, _BEFORE_DECAY)

    def _write_checkpoint(self, checkpoint: ModelFile, name: str) -> None:
        path = self._checkpoints / name
        with writing(path):
            if not _is_saved(path):
                _keep_copy(path)
        # Whoever has made the model private means its checkpoints too.
        checkpoint.write(path, self._model if self._model.exists() else None)

    def newest(self, at_most: float = math.inf, *, undecayed: bool = False) -> ModelFile | None:
        """The latest whole checkpoint up to step `at_most`; if `undecayed`, from before the rate fell."""
        found = []
        before_decay = [(None, path) for path in self._checkpoints.glob(_BEFORE_DECAY)]
        for candidates in (self._numbered(at_most), before_decay):
            for checkpoint in filter(None, (_read_checkpoint(path, step) for step, path in candidates)):
                progress = progress_of(checkpoint)
                if progress.step <= at_most and not (undecayed and progress.decaying):
                    found.append((progress.step, checkpoint))
                    break
        return max(found, key=lambda pair: pair[0])[1] if found else None

    def has_checkpoints(self) -> bool:
        return bool(self._numbered())

    def forget_after(self, step: int) -> None:
        """Removes checkpoints that training has turned back from, or that were found damaged."""
        with writing(self._checkpoints):
            for number, path in self._numbered():
                if number > step and _is_saved(path):
                    path.unlink()
            before_decay = self._checkpoints / _BEFORE_DECAY
            if _is_saved(before_decay):
                checkpoint = _read_checkpoint(before_decay)
                if checkpoint is None or progress_of(checkpoint).step > step:
                    before_decay.unlink()

    def _numbered(self, at_most: float = math.inf) -> list[tuple[int, Path]]:
        """Newest first."""
        matches = (
            (re.fullmatch(r"step-([0-9]{9,18})\.safetensors", path.name), path)
            for path in self._checkpoints.glob("step-*")
        )
        numbered = ((int(match[1]), path) for match, path in matches if match)
        return sorted((pair for pair in numbered if pair[0] <= at_most), reverse=True)


def _migrate(record: dict[str, Any], checkpoint_headers: list[dict[str, Any]]) -> None:
    """Gives an earlier release's run.json the rules that it lacks. No other code knows of those versions."""
    if "rules" not in record:
        labels: Any = next((header["labels"] for header in checkpoint_headers if "labels" in header), [])
        record["rules"] = {"split": "position", "min_count": 1, "labels": labels, "guards_parent": False}
        # It left more encodings undetected, and --unit byte read those raw. Only the vocabulary shows that.
        symbols = str([header.get("vocabulary") for header in checkpoint_headers[:1]])
        record["rules"]["raw_bytes"] = "".join(re.findall("<0x([89A-F][0-9A-F])>", symbols))
    if isinstance(record["rules"], dict):
        later = "finds_conditions", "decomposes_targets", "counts_ngrams", "finds_label_sets", "long_affixes"
        record["rules"] = dict.fromkeys(later, False) | record["rules"]


def _read(path: Path) -> ModelFile:
    try:
        return read_file(path)
    except NewerFormatError as error:
        raise RunError(str(error)) from error


def _read_checkpoint(path: Path, step: int | None = None) -> ModelFile | None:
    """`step` is the one in its name. Its weights need not be finite: the run may have been diverging."""
    with suppress(ModelError):
        checkpoint = _read(path)
        if step in (None, progress_of(checkpoint).step) and _has_sound_state(checkpoint):
            return checkpoint
    warn(f"the checkpoint {path} is damaged; an earlier one is used instead")
    return None


def _has_sound_state(checkpoint: ModelFile) -> bool:
    """The counters become Python's numbers, whose arithmetic raises where PyTorch's would give a NaN."""
    steps, sums = (checkpoint.tensors.get(f"{TRAINING}/{name}") for name in ("optimizer/steps", "interval"))
    if steps is None or sums is None or steps.ndim or sums.ndim != 1 or len(sums) < INTERVAL_SUMS:
        return False
    interval = Interval.of(sums.tolist())
    counters = np.array([steps, interval.count, interval.updates, interval.steps, interval.skipped_examples])
    return (
        isinstance(checkpoint.header[TRAINING].get("setup"), dict)
        and not np.iscomplexobj(counters)
        and bool((np.isfinite(counters) & (counters >= 0)).all())
        and bool(interval.count) <= interval.updates <= interval.steps
    )


def _is_log_line(line: bytes) -> bool:
    with suppress(ValueError):
        record = parse_object(line)
        return is_measurement(record) and {"epoch", "elapsed"} <= record.keys()
    return False


def _is_saved(path: Path) -> bool:
    """A model or checkpoint of ours, even if damaged or emptied by a power cut."""
    return path.is_file() and not path.is_symlink() and (is_model_file(path) or not path.stat().st_size)


def _keep_copy(path: Path) -> None:
    """Of a file that is about to be replaced, and may be the user's rather than a damaged one of ours."""
    if path.is_file() and (content := path.read_bytes()):
        write_atomically(path.with_name(f"{path.name}.{zlib.crc32(content):08x}.kept"), content, path)


def _portable(record: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, without a precision that only suits the first machine."""
    asked = record["given"].get("precision") in ("fp32", "bf16")
    return {name: value for name, value in record["settings"].items() if name != "precision" or asked}


def _as_config(settings: Mapping[str, Any]) -> bytes:
    return format_config(settings).encode(errors="replace")
