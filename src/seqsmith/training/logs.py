"""Turns what happens in training into metrics.jsonl, TensorBoard events, warnings and the report."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from seqsmith.data.sources import counted
from seqsmith.errors import ModelError, warn
from seqsmith.files import write_atomically, writing
from seqsmith.modelfile import ModelFile
from seqsmith.report.page import ReportPage, State
from seqsmith.training.devices import Device
from seqsmith.training.display import Display, clock, describe_validation, remark_on
from seqsmith.training.progress import Interval, Progress
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.scheduler import Scheduler
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Task

_SECONDS_BETWEEN_SAMPLES = 15
_SKIPPED_STEPS = "step(s) whose loss or gradient was not finite"
_SKIPPED_EXAMPLES = "example(s) that do not fit in memory"


class Logs:
    """Appends are not atomic: a line that a kill cut short is dropped when the run resumes."""

    def __init__(self, folder: RunFolder) -> None:
        self._metrics = folder.metrics
        self._events = folder.events / f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        # A run's first and last steps are logged after their checkpoint, and so again when it resumes.
        self._kept: set[tuple[float, str]] = set()

    def rewind(self, step: int) -> None:
        """Forgets the records after `step`, which are about to be written again."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        with writing(self._metrics):
            lines = self._metrics.read_bytes().splitlines() if self._metrics.exists() else []
            steps = list(zip(map(_step_of, lines), lines, strict=True))
            write_atomically(self._metrics, b"".join(line + b"\n" for at, line in steps if at <= step))
            self._kept = {(step, name) for at, line in steps if at == step for name in json.loads(line)}
            self._events.parent.mkdir(exist_ok=True)
        if not self._events.exists():
            self._add_event(file_version="brain.Event:2")
        # TensorBoard hides what earlier sessions logged from this step on.
        self._add_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def records(self) -> Iterator[dict[str, float]]:
        """Those that can be read."""
        with suppress(OSError), self._metrics.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError, OverflowError):
                    record = json.loads(line)
                    yield record | {"step": int(record["step"])}

    def add(self, record: Mapping[str, float]) -> bool:
        """Whether it is new."""
        from tensorboard.compat.proto.summary_pb2 import Summary

        finite = {name: value for name, value in record.items() if math.isfinite(value)}
        if self._kept.issuperset((record["step"], name) for name in finite):
            return False
        with writing(self._metrics), self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")
        values = [
            Summary.Value(tag=name, simple_value=value) for name, value in finite.items() if name != "step"
        ]
        self._add_event(step=record["step"], summary=Summary(value=values))
        return True

    def _add_event(self, **fields: Any) -> None:
        # Not SummaryWriter: its thread would hide a full disk from us.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with writing(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return math.inf


class Reporter:
    """With no folder, as in all processes but the leader, it reports nothing."""

    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        device: Device,
        folder: RunFolder | None,
        display: Display,
    ) -> None:
        self._task, self._settings, self._device, self._display = task, settings, device, display
        self._logs = Logs(folder) if folder else None
        self._page = ReportPage(task, settings, device, folder) if folder else None
        self.shows_samples = not display.quiet and settings.sample_every != 0
        self._latest: dict[str, float] = {}
        self._sampled_at = self._read_at = time.monotonic()
        self._read_step = 0
        self._row_limit: int | None = None

    @property
    def page_seconds(self) -> float:
        """What the last report may be expected to take."""
        return self._page.cost if self._page else 0.0

    def rewind(self, progress: Progress) -> None:
        if self._logs and self._page:
            self._logs.rewind(progress.step)
            self._page.rewind(self._logs.records())
        self._read_at, self._read_step, self._latest = time.monotonic(), progress.step, {}

    def training(
        self, progress: Progress, interval: Interval, schedule: Scheduler, row_limit: int | None
    ) -> None:
        if row_limit and row_limit < (self._row_limit or row_limit + 1):
            self._row_limit = row_limit
            warn(f"out of memory: batches are now worked through {row_limit:,} example(s) at a time")
        if not self._logs:
            return
        self._warn_of_skips(progress, interval)
        now = time.monotonic()
        steps_per_second = (progress.step - self._read_step) / max(now - self._read_at, 1e-9)
        self._read_at, self._read_step = now, progress.step
        record = self._position(progress) | {
            "rate": self._settings.rate * progress.factor,
            "per_second": steps_per_second * interval.count / interval.steps,
            "steps_per_second": steps_per_second,
            "skipped_steps": progress.skipped_steps,
            "skipped_examples": progress.skipped_examples,
        }
        if interval.count and progress.smoothed_loss is not None:
            record["loss"] = interval.loss / interval.count
            record["smoothed_loss"] = progress.smoothed_loss
            record["gradient_norm"] = interval.gradient_norm / interval.updates
            for name, total in zip(self._task.extras, interval.extras, strict=True):
                record[name] = float(f"{total / interval.count:.5g}")  # the sums are fp32
        self._log(record)

        self._latest |= record
        share = schedule.share_done(progress)
        left = (progress.elapsed - progress.began) * (1 - share) / share if share else None
        if progress.step > 1:  # the first step's speed means little
            self._display.training(self._latest, self._task.counted, share, left)

    def validation(self, progress: Progress, metrics: dict[str, float], best: bool) -> None:
        if self._page and best:
            self._page.note_best_model()
        if self._logs and metrics:
            record = {f"valid_{name}": value for name, value in metrics.items()}
            self._log(self._position(progress) | record)
            self._latest |= record
            self._display.say(f"step {progress.step:,}  {describe_validation(metrics)}{'  (best)' * best}")

    def refresh_page(self, progress: Progress) -> None:
        if self._page:
            self._page.refresh_if_due(progress)

    def close_page(self, progress: Progress, state: State, remark: str | None) -> None:
        if self._page:
            self._page.write(progress, state, remark)

    def mend_page(self, progress: Progress) -> None:
        """A finished run may be older than reports, or have been killed just before its last."""
        if self._logs and self._page and not self._page.says_finished():
            self._page.rewind(self._logs.records())
            self._page.write(progress, "finished", remark_on(progress, self._settings))

    def finish(self, progress: Progress) -> None:
        self._display.close()
        remark = remark_on(progress, self._settings)
        self.close_page(progress, "finished", remark)
        self._display.say(f"finished after {counted(progress.step, 'step')} and {clock(progress.elapsed)}")
        if remark:
            self._display.say(f"note: {remark}")
        totals = {_SKIPPED_STEPS: progress.skipped_steps, _SKIPPED_EXAMPLES: progress.skipped_examples}
        if skips := [f"{total:,} {what}" for what, total in totals.items() if total]:
            warn(f"in all, training skipped {' and '.join(skips)}")

    def sample_is_due(self, step: int, validating: bool) -> bool:
        every = self._settings.sample_every
        if not self.shows_samples:
            return False
        return (
            step % every == 0
            if every
            else validating and time.monotonic() - self._sampled_at > _SECONDS_BETWEEN_SAMPLES
        )

    def sample(self, model: ModelFile, step: int) -> None:
        self._sampled_at = time.monotonic()
        try:
            with self._device.generators_kept():
                if text := self._task.sample(model, step):
                    self._display.sample(step, text)
        except ModelError as error:  # weights that are not finite; the trainer deals with those
            self._display.say(f"no sample at step {step:,}: {error}")

    def _log(self, record: dict[str, float]) -> None:
        if self._logs and self._page and self._logs.add(record):
            self._page.add(record)
            with self._device.generators_kept():
                self._task.observe(record)

    def _position(self, progress: Progress) -> dict[str, float]:
        return {
            "step": progress.step,
            "epoch": progress.step / self._task.steps_per_epoch,
            "elapsed": round(progress.elapsed, 3),
        }

    def _warn_of_skips(self, progress: Progress, interval: Interval) -> None:
        for total, added, what in (
            (progress.skipped_steps, interval.steps - interval.updates, _SKIPPED_STEPS),
            (progress.skipped_examples, interval.skipped_examples, _SKIPPED_EXAMPLES),
        ):
            # Each time the count doubles: a steady trickle must not drown the display.
            if total.bit_length() > int(total - added).bit_length():
                warn(f"by step {progress.step:,}, training has skipped {total:,} {what}")
