"""Turns what happens in training into log records, display lines, warnings and the report."""

import time

from seqsmith.errors import ModelError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.settings.training import TrainingSettings
from seqsmith.text.sources import counted
from seqsmith.training.devices import Device
from seqsmith.training.display import Display, clock
from seqsmith.training.health import Interval
from seqsmith.training.logs import Logs
from seqsmith.training.page.writer import ReportPage, State
from seqsmith.training.progress import Progress
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.schedule import Schedule
from seqsmith.training.summary import describe_validation, remark_on
from seqsmith.training.task import Task

_SECONDS_BETWEEN_SAMPLES = 15
_SKIPPED_STEPS = "step(s) whose loss or gradient was not finite"
_SKIPPED_EXAMPLES = "example(s) that do not fit in memory"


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
        self, progress: Progress, interval: Interval, schedule: Schedule, row_limit: int | None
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
