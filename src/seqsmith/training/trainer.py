"""The training loop. Every process runs it in step; the leader alone touches the run folder."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import torch

from seqsmith.errors import RunError, TrainingError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.training.checkpoints import Checkpointer, Recovery
from seqsmith.training.devices import Device
from seqsmith.training.display import Display
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.job import Interrupts
from seqsmith.training.logs import Reporter
from seqsmith.training.memory import Splitter
from seqsmith.training.progress import Progress, examine, has_exploded
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.scheduler import Scheduler, training_seconds
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.step import Stepper
from seqsmith.training.task import Batch, Task, evaluating, on_device, row_count, take_rows

_EXIT_SECONDS = 0.5  # PyTorch takes about this long to unload
# However rare the periodic checkpoints, a kill costs no more training than this.
_MOST_UNSAVED_SECONDS = 300
# One batch from a fresh state is a much noisier witness than an interval of training.
_ONE_BATCH_SLACK = 3
_HARMLESS_RISE = 1.0

_Sums = Mapping[str, torch.Tensor | float]


class _Diverged(Exception):
    pass


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        device: Device,
        world: ProcessGroup,
        folder: RunFolder,
        display: Display,
        started: float,
    ) -> None:
        """`started` is the `time.monotonic()` from which this command's share of --time counts."""
        self._settings, self._world, self._folder, self._display = settings, world, folder, display
        self._validates_parent = bool(settings.from_) and task.parent_competes
        self._stepper = Stepper(task, settings, device, world)
        self._validator = Validator(task, device, world)
        self._checkpointer = Checkpointer(task, self._stepper, device, world, settings)
        self._recovery = Recovery(self._checkpointer, settings, world, folder, display)
        self._reporter = Reporter(task, settings, device, folder if world.leads else None, display)
        self._schedule = Scheduler(settings, task.steps_per_epoch)
        # A guess, until a validation has been timed.
        self._schedule.reserve = _EXIT_SECONDS + min(0.02 * (settings.time or 0), 2.0)
        self._progress = Progress(budget=self._schedule.budget)
        self._origin = started  # of the whole run's clock
        self._saved_at = 0.0

    def run(self) -> None:
        with Interrupts() as interrupts:
            try:
                resumed = self._recovery.resume(self._schedule.budget)
            except RunError:
                self._world.ask_leader(self._folder.end_restart)  # which is the error's remedy
                raise
            if resumed is None:
                self._start()
            elif resumed.finished:
                self._world.ask_leader(self._folder.finish)
                larger = "" if resumed.budget is None else "give a larger budget to go on, or "
                self._display.say(f"this run is already finished; {larger}add --restart to start over")
                self._reporter.mend_page(resumed)
                return
            else:
                (start_up,) = self._world.largest(time.monotonic() - self._origin)
                self._origin -= resumed.elapsed
                resumed.began += start_up
                resumed.elapsed += start_up
                self._go_on_from(resumed)
                self._display.say(f"resuming from step {resumed.step:,}")
            try:
                self._train(interrupts)
            except TrainingError as error:
                self._reporter.close_page(self._progress, "failed", str(error))
                raise
            self._reporter.finish(self._progress)

    def _train(self, interrupts: Interrupts) -> None:
        while not self._progress.finished:
            try:
                self._advance(interrupts)
            except _Diverged as trouble:
                self._go_on_from(self._recovery.roll_back(self._progress, str(trouble)))

    def _start(self) -> None:
        progress = self._progress
        self._checkpointer.seed_generators(0)
        self._go_on_from(progress)
        (progress.elapsed,) = self._world.largest(time.monotonic() - self._origin)
        progress.began = progress.elapsed
        self._save()

    def _go_on_from(self, progress: Progress) -> None:
        self._progress, self._saved_at = progress, progress.elapsed
        self._world.together(lambda: self._reporter.rewind(progress))

    def _advance(self, interrupts: Interrupts) -> None:
        """Takes one step and does whatever falls due after it, or finishes the run."""
        progress, schedule = self._progress, self._schedule
        if self._validates_parent and not progress.history:
            self._validate()  # fine-tuning must not ship a model worse than the one it began with
        # The processes agree on the time and on any signal, so that they all decide alike.
        progress.elapsed, signal = self._world.largest(time.monotonic() - self._origin, interrupts.received)
        if signal:
            self._save()
            self._display.close()
            self._reporter.close_page(progress, "stopped", "the same command resumes this run")
            self._display.say(f"stopped and saved at step {progress.step:,}; the same command resumes")
            interrupts.leave(int(signal))
        if schedule.share_done(progress) >= 1:
            self._finish()
            return
        if schedule.closing_is_due(progress):
            self._recovery.save_before_decay(progress)
            schedule.begin_closing(progress)
            self._display.say(f"no more gain: the rate now decays to 0 by step {progress.last_step:,}")
        if schedule.decay_is_due(progress):
            self._recovery.save_before_decay(progress)
            progress.decay_from = schedule.share_done(progress)

        progress.factor = schedule.factor(progress)
        self._stepper.step(progress.step, progress.factor)
        progress.step += 1
        self._do_what_is_due()

    def _do_what_is_due(self) -> None:
        progress, settings, step = self._progress, self._settings, self._progress.step
        validating, saving = step % settings.valid_every == 0, step % settings.checkpoint_every == 0
        # Not at `saving`: how often checkpoints are written must not change what a run decides.
        if validating or step % settings.log_every == 0 or step == 1:
            self._read_interval()
        if validating and not self._deadline_is_near():
            self._validate()
        if self._reporter.sample_is_due(step, validating):
            self._reporter.sample(self._checkpointer.model({}), step)
        if saving or progress.elapsed - self._saved_at > _MOST_UNSAVED_SECONDS:
            if saving and progress.trial_step is None and not progress.strikes:
                progress.trial_step = step
            self._save()
        if not self._deadline_is_near():
            self._reporter.refresh_page(progress)

    def _deadline_is_near(self) -> bool:
        """So near that the last validation would follow at once."""
        limit, progress, reserve = self._settings.time, self._progress, self._schedule.reserve
        if limit is None:
            return False
        return (
            progress.began + training_seconds(limit, progress.began + reserve) - progress.elapsed
            < 2 * reserve
        )

    def _read_interval(self) -> None:
        interval, progress = self._stepper.read_interval(), self._progress
        if not interval.steps:
            return
        nothing_fits = interval.skipped_examples >= interval.steps and not interval.count
        if nothing_fits and (interval.steps > 1 or progress.strikes):
            raise TrainingError(
                "not even one example fits in memory; use shorter ones or a lower --hidden, or free memory"
            )
        trouble = examine(progress, interval, self._weights_are_to_blame)
        row_limit = min(filter(None, self._world.gather(self._stepper.row_limit)), default=None)
        self._world.together(lambda: self._reporter.training(progress, interval, self._schedule, row_limit))
        if trouble:
            raise _Diverged(trouble)

    def _weights_are_to_blame(self) -> bool:
        """For a high loss; the data is, if the last good weights do no better on the latest batch."""
        measure = partial(self._validator.training_loss, max(self._progress.step - 1, 0))
        now, then = measure(), self._recovery.at_good_checkpoint(self._progress, measure)
        return now is None or then is None or not now <= then + _HARMLESS_RISE

    def _validate(self) -> None:
        progress, began = self._progress, time.monotonic()
        with self._stepper.shipped_weights():
            metrics = self._validator.run()
            # With nothing held out, only the training data can show that the last update did harm.
            seen = None if metrics else self._validator.training_loss(progress.step)
        model = self._checkpointer.model(metrics | {"step": progress.step})
        if not _is_finite(model) or not math.isfinite(metrics.get("loss", seen or 0)):
            raise _Diverged("the weights or the validation loss are not finite")
        if (
            seen is not None
            and has_exploded(progress, seen, _ONE_BATCH_SLACK)
            and self._weights_are_to_blame()
        ):
            raise _Diverged(f"the loss has exploded to {seen:.4g}")
        trusted = bool(metrics) or not progress.strikes
        best = self._world.ask_leader(lambda: trusted and self._folder.offer(model))
        progress.history.append(metrics | {"step": progress.step})
        self._world.together(lambda: self._reporter.validation(progress, metrics, best))

        watched = metrics.get("loss", progress.smoothed_loss)
        if watched is not None:
            self._schedule.note_validation(progress, watched)
        seconds = 1.5 * (time.monotonic() - began) + _EXIT_SECONDS
        if self._schedule.share_done(progress) < 1:
            self._reporter.refresh_page(progress)
        (self._schedule.reserve,) = self._world.largest(seconds + self._reporter.page_seconds)

    def _finish(self) -> None:
        progress = self._progress
        self._read_interval()
        if progress.strikes:
            raise _Diverged("the last steps exploded or were not finite")
        if not progress.validated:
            self._validate()
        progress.finished, progress.good_step, progress.trial_step = True, progress.step, None
        self._save()
        self._world.ask_leader(self._folder.finish)
        if self._settings.sample_every is None and self._reporter.shows_samples:
            self._reporter.sample(self._checkpointer.model({}), progress.step)

    def _save(self) -> None:
        self._recovery.save(self._progress)
        self._saved_at = self._progress.elapsed


def _is_finite(model: ModelFile) -> bool:
    return all(np.isfinite(array).all() for array in model.tensors.values())


class Validator:
    def __init__(self, task: Task, device: Device, world: ProcessGroup) -> None:
        self._task, self._device, self._world = task, device, world
        self._splitter = Splitter()

    def run(self) -> dict[str, float]:
        """The task's metrics; none if nothing is held out."""
        sums, skipped = self._add_up(
            self._task.validation_batches(), lambda batch, rows: self._task.measure(take_rows(batch, rows))
        )
        if skipped:
            warn(f"validation skipped {skipped:,} example(s) that do not fit in memory")
        metrics = {name: float(value) for name, value in (self._task.metrics(sums) if sums else {}).items()}
        if math.isnan(metrics.get("criterion", 0)):  # the worst there is, but a run must end with a model
            metrics["criterion"] = math.inf
        return metrics

    def training_loss(self, step: int) -> float | None:
        """The mean loss on that step's batch, from a fresh state; None if none of it fits in memory."""
        carry = on_device(self._task.initial_carry(), self._device.target)

        def measure(batch: Batch, rows: range) -> _Sums:
            loss = self._task.loss(take_rows(batch, rows), take_rows(carry, rows))
            return {"total": loss.total, "count": loss.count}

        sums, _ = self._add_up([self._task.batch(step)], measure)
        return sums["total"] / sums["count"] if sums.get("count") else None

    @torch.no_grad()
    def _add_up(
        self, batches: Iterable[Batch], measure: Callable[[Batch, range], _Sums]
    ) -> tuple[dict[str, float], int]:
        """The sums over all rows and processes, and how many rows did not fit in memory."""
        own: defaultdict[str, float] = defaultdict(float)

        def add_part(batch: Batch, rows: range) -> None:
            with self._device.autocast():
                measured = {name: float(value) for name, value in measure(batch, rows).items()}
            for name, value in measured.items():
                own[name] += value

        with evaluating(self._task.network):
            skipped = sum(
                self._splitter.run(self._world.own_rows(row_count(batch)), partial(add_part, batch))
                for batch in (on_device(batch, self._device.target) for batch in batches)
            )

        sums: defaultdict[str, float] = defaultdict(float)
        for share in self._world.gather(dict(own)):
            for name, value in share.items():
                sums[name] += value
        return dict(sums), sum(self._world.gather(skipped))
