"""The run folder: who may use it, what it was started with, its best model and its checkpoints."""

import json
import math
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import filelock

from seqsmith.errors import RunError, warn
from seqsmith.files import PARTIAL_SUFFIX, write_atomically, writing
from seqsmith.modelfile import MODEL_NAME, UNFINISHED, ModelFile, peek_at_header, read_file
from seqsmith.settings.config import format_config
from seqsmith.stored import sealed
from seqsmith.text.sources import counted
from seqsmith.training.inspection import RECORD_VERSION, is_log_line, read_best, read_checkpoint, read_record
from seqsmith.training.progress import progress_of
from seqsmith.training.task import criterion

REPORT_MARK = "Seqsmith training report"
_RECORD, _CONFIG, _BEFORE_DECAY = "run.json", "config.toml", "before-decay.safetensors"
# Long enough for the processes of a command that was just killed to let go.
_LOCK_WAIT_SECONDS = 2


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_NAME
        self.metrics = path / "metrics.jsonl"
        self.events = path / "tensorboard"
        self.report = path / "report.html"
        self._checkpoints = path / "checkpoints"
        self._best: float | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its holder dies, so it is never stale."""
        lock = filelock.FileLock(self.path / ".lock", timeout=_LOCK_WAIT_SECONDS)
        if self.path.exists() and not self.path.is_dir():
            raise RunError(f"--out {self.path} is a file; name a folder")
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunError(
                    f"another process is training in {self.path}; wait for it, or use another --out"
                ) from None
        try:
            yield
        finally:
            lock.release()

    def read_record(self) -> dict[str, Any] | None:
        """What the run was started with; None if there is no run here."""
        path = self.path / _RECORD
        if not path.exists():
            return None
        # Step 0 has the shortest history, and so the shortest header.
        saved = [path for _, path in reversed(self._numbered())]
        return read_record(path, list(filter(None, map(peek_at_header, saved))))

    def begin(self, record: Mapping[str, Any], *, fresh: bool) -> None:
        """A fresh start removes an earlier run's files, and nothing else."""
        # The record goes last, so that whatever a kill leaves still belongs to the run that it describes.
        ours = [self._checkpoints, self.model, self.metrics, self.events, self.path / _CONFIG]
        with writing(self.path):
            if fresh:
                taken = [path.name for path in ours if path.exists()]
                if taken and not (self.path / _RECORD).exists():
                    raise RunError(
                        f"{self.path} is not a run folder, but holds {', '.join(taken)}; use another --out"
                    )
                for path in [self.report] * self.has_report() + ours:
                    if path.is_dir():
                        shutil.rmtree(path)
                    path.unlink(missing_ok=True)
            for folder in (self.path, self._checkpoints):
                for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            write_atomically(
                self.path / _RECORD, json.dumps(sealed(record, RECORD_VERSION), indent=2).encode()
            )
            write_atomically(self.path / _CONFIG, format_config(record["settings"]).encode(errors="replace"))
            self._checkpoints.mkdir(exist_ok=True)
            self._drop_damaged_log_lines()

    def _drop_damaged_log_lines(self) -> None:
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        sound = list(map(is_log_line, lines))
        # A kill can cut the last line short, which is no damage: the run writes that record again.
        if damaged := sum(not ok and line.endswith(b"\n") for ok, line in zip(sound, lines, strict=True)):
            warn(f"dropped {counted(damaged, 'damaged line')} of {self.metrics}")
        if not all(sound):
            write_atomically(self.metrics, b"".join(compress(lines, sound)))

    def report_opening(self) -> bytes:
        with suppress(OSError), self.report.open("rb") as file:
            return file.read(256)
        return b""

    def has_report(self) -> bool:
        """One of ours. The name is a common one, and a user's own file must not be lost."""
        return REPORT_MARK.encode() in self.report_opening()

    def best_metrics(self, task: object) -> dict[str, float] | None:
        """None if the model is missing or damaged."""
        best = read_best(self.model, task)
        return dict(best.header["metrics"]) if best else None

    def offer(self, model: ModelFile) -> bool:
        """Writes the model unless the one on disk is better: after a kill, that may be a later one."""
        if self._best is None:
            self._best = criterion(self.best_metrics(model.header.get("task")) or {})
        # Of models that have no loss the latest is the best, but none of them beats one that has.
        own = criterion(model.header["metrics"])
        if not (own < self._best or own == self._best == math.inf):
            return False
        ModelFile({**model.header, UNFINISHED: True}, model.tensors).write(self.model)
        self._best = own
        return True

    def finish(self) -> None:
        """Follows the last checkpoint. After a kill in between, the same command comes here again."""
        if UNFINISHED in (peek_at_header(self.model) or {}):
            read_file(self.model).as_finished().write(self.model)

    def save(self, checkpoint: ModelFile, keep: int) -> None:
        """Keeps the newest `keep` up to this one, and those to which a diverging run would return."""
        progress = progress_of(checkpoint)
        checkpoint.write(self._checkpoints / f"step-{progress.step:09d}.safetensors")
        with writing(self._checkpoints):
            for step, path in self._numbered(progress.step)[keep:]:
                if step not in (progress.good_step, progress.trial_step):
                    path.unlink()

    def save_before_decay(self, checkpoint: ModelFile) -> None:
        checkpoint.write(self._checkpoints / _BEFORE_DECAY)

    def newest(self, at_most: float = math.inf, *, undecayed: bool = False) -> ModelFile | None:
        """The latest whole checkpoint up to step `at_most`; if `undecayed`, from before the rate fell."""
        found = []
        before_decay = [(None, path) for path in self._checkpoints.glob(_BEFORE_DECAY)]
        for candidates in (self._numbered(at_most), before_decay):
            for checkpoint in filter(None, (read_checkpoint(path, step) for step, path in candidates)):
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
                if number > step:
                    path.unlink()
            before_decay = self._checkpoints / _BEFORE_DECAY
            if before_decay.exists():
                checkpoint = read_checkpoint(before_decay)
                if checkpoint is None or progress_of(checkpoint).step > step:
                    before_decay.unlink()

    def _numbered(self, at_most: float = math.inf) -> list[tuple[int, Path]]:
        """Newest first."""
        matches = (
            (re.fullmatch(r"step-([0-9]{1,18})\.safetensors", path.name), path)
            for path in self._checkpoints.glob("step-*")
        )
        numbered = ((int(match[1]), path) for match, path in matches if match)
        return sorted((pair for pair in numbered if pair[0] <= at_most), reverse=True)
