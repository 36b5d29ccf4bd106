"""The training loop. Every process runs it in step; the main one alone touches the run folder."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

from seqsmith.errors import RunError, TrainingError, warn
from seqsmith.report.page import State
from seqsmith.training.checkpoints import Checkpointer
from seqsmith.training.devices import Device, Splitter
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.job import Interrupts
from seqsmith.training.logs import Display, Logger
from seqsmith.training.progress import Progress, check_divergence, has_exploded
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
        group: ProcessGroup,
        folder: RunFolder,
        display: Display,
        started: float,
    ) -> None:
        """`started` is the `time.monotonic()` from which this command's share of --time counts."""
        self._settings, self._group, self._folder, self._display = settings, group, folder, display
        self._validates_parent = task.starts_trained or (bool(settings.from_) and task.parent_competes)
        self._as_parent = task.as_parent if settings.from_ else nullcontext
        self._calibrated = task.calibrated
        self._stepper = Stepper(task, settings, device, group)
        self._validator = Validator(task, device, group)
        self._checkpointer = Checkpointer(task, settings, device, group, self._stepper, folder)
        self._logger = Logger(task, settings, device, folder, display)
        self._scheduler = Scheduler(settings, task.steps_per_epoch, task.least_share)
        # A guess, until a validation has been timed.
        self._scheduler.reserve = _EXIT_SECONDS + min(0.02 * (settings.time or 0), 2.0)
        self._progress = Progress(budget=self._scheduler.budget)
        self._origin = started  # of the whole run's clock
        self._saved_at = self._saving_seconds = 0.0

    def run(self) -> None:
        with Interrupts() as interrupts:
            try:
                resumed = self._checkpointer.resume(self._scheduler.budget, self._display.say)
            except RunError:
                self._group.on_main(self._folder.end_restart)  # which is the error's remedy
                raise
            if resumed and resumed.finished:
                self._group.on_main(self._folder.finish)
                larger = "" if resumed.budget is None else "give a larger budget to go on, or "
                self._display.say(f"this run is already finished; {larger}add --restart to start over")
                self._group.on_main(lambda: self._logger.mend_report(resumed))
                return
            self._start(resumed or self._progress)
            if resumed:
                self._display.say(f"resuming from step {resumed.step:,}")
            else:
                self._checkpointer.seed_generators(0)
                self._save()
            try:
                self._train(interrupts)
            except TrainingError as error:
                self._report("failed", str(error))
                raise
            if self._group.rank == 0:
                self._logger.finish(self._progress)

    def _start(self, progress: Progress) -> None:
        self._go_on_from(progress)
        (start_up,) = self._group.maximum(time.monotonic() - self._origin)
        self._origin -= progress.elapsed
        progress.began += start_up
        progress.elapsed += start_up

    def _train(self, interrupts: Interrupts) -> None:
        while not self._progress.finished:
            try:
                self._advance(interrupts)
            except _Diverged as trouble:
                self._go_on_from(self._checkpointer.roll_back(self._progress, str(trouble)))

    def _go_on_from(self, progress: Progress) -> None:
        self._progress, self._saved_at = progress, progress.elapsed
        self._group.on_main(lambda: self._logger.rewind(progress.step))

    def _advance(self, interrupts: Interrupts) -> None:
        """Takes one step and does whatever falls due after it, or finishes the run."""
        progress, scheduler = self._progress, self._scheduler
        if self._validates_parent and not progress.history:
            with self._as_parent():  # fine-tuning must not ship a model worse than the one it began with
                self._validate()
        # The processes agree on the time and on any signal, so that they all decide alike.
        progress.elapsed, signal = self._group.maximum(time.monotonic() - self._origin, interrupts.received)
        if signal:
            self._save()
            self._display.close()
            self._report("stopped", "the same command resumes this run")
            self._display.say(f"stopped and saved at step {progress.step:,}; the same command resumes")
            interrupts.leave(int(signal))
        if scheduler.share_done(progress) >= 1:
            self._finish()
            return
        if scheduler.early_stopping_is_due(progress):
            self._checkpointer.save_before_decay(progress)
            scheduler.begin_early_stopping(progress)
            self._display.say(f"early stopping: the rate now decays to 0 by step {progress.last_step:,}")
        if scheduler.decay_is_due(progress):
            self._checkpointer.save_before_decay(progress)
            progress.decay_from = scheduler.share_done(progress)

        progress.factor = scheduler.factor(progress)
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
        if self._logger.sample_is_due(step, validating):
            self._logger.sample(self._checkpointer.model({}), step)
        if saving or progress.elapsed - self._saved_at > _MOST_UNSAVED_SECONDS:
            if saving and progress.trial_step is None and not progress.strikes:
                progress.trial_step = step
            self._save()
        if not self._deadline_is_near():
            self._report("training")

    def _deadline_is_near(self) -> bool:
        """So near that the last validation would follow at once."""
        limit, progress, reserve = self._settings.time, self._progress, self._scheduler.reserve
        if limit is None:
            return False
        allowed = training_seconds(limit, progress.began + reserve, self._scheduler.least_share)
        return progress.began + allowed - progress.elapsed < 2 * reserve

    def _read_interval(self) -> None:
        interval, progress = self._stepper.read_interval(), self._progress
        if not interval.steps:
            return
        nothing_fits = interval.skipped_examples >= interval.steps and not interval.count
        if nothing_fits and (interval.steps > 1 or progress.strikes):
            raise TrainingError(
                "not even one example fits in memory; use shorter ones or a lower --hidden, or free memory"
            )
        trouble = check_divergence(progress, interval, self._weights_are_to_blame)
        row_limit = min(filter(None, self._group.all_gather(self._stepper.row_limit)), default=None)
        share = self._scheduler.share_done(progress)
        self._group.on_main(lambda: self._logger.training(progress, interval, share, row_limit))
        if trouble:
            raise _Diverged(trouble)

    def _weights_are_to_blame(self) -> bool:
        """For a high loss; the data is, if the last good weights do no better on the latest batch."""
        measure = partial(self._validator.training_loss, max(self._progress.step - 1, 0))
        now, then = measure(), self._checkpointer.at_good_checkpoint(self._progress, measure)
        return now is None or then is None or not now <= then + _HARMLESS_RISE

    def _validate(self) -> None:
        progress, began = self._progress, time.monotonic()
        with self._stepper.shipped_weights():
            metrics = self._validator.run()
            # With nothing held out, only the training data can show that the last update did harm.
            seen = None if metrics else self._validator.training_loss(progress.step)
        model = self._checkpointer.model(metrics | {"step": progress.step})
        weights_are_finite = all(np.isfinite(array).all() for array in model.tensors.values())
        if not weights_are_finite or not math.isfinite(metrics.get("loss", seen or 0)):
            raise _Diverged("the weights or the validation loss are not finite")
        if (
            seen is not None
            and has_exploded(progress, seen, _ONE_BATCH_SLACK)
            and self._weights_are_to_blame()
        ):
            raise _Diverged(f"the loss has exploded to {seen:.4g}")
        trusted = bool(metrics) or not progress.strikes
        best = self._group.on_main(lambda: trusted and self._folder.offer(model, self._calibrated))
        progress.history.append(metrics | {"step": progress.step})
        self._group.on_main(lambda: self._logger.validation(progress, metrics, best))

        watched = metrics.get("loss", progress.smoothed_loss)
        if watched is not None:
            self._scheduler.note_validation(progress, watched)
        # At the end, the model is written again as well as a checkpoint.
        seconds = 1.5 * (time.monotonic() - began) + 3 * self._saving_seconds + _EXIT_SECONDS
        if self._scheduler.share_done(progress) < 1:
            self._report("training")
        (self._scheduler.reserve,) = self._group.maximum(seconds + self._logger.page.cost)

    def _finish(self) -> None:
        progress = self._progress
        self._read_interval()
        if progress.strikes:
            raise _Diverged("the last steps exploded or were not finite")
        if not progress.validated:
            self._validate()
        progress.finished, progress.good_step, progress.trial_step = True, progress.step, None
        self._save()
        self._group.on_main(self._folder.finish)
        if self._settings.sample_every is None and self._logger.shows_samples:
            self._logger.sample(self._checkpointer.model({}), progress.step)

    def _save(self) -> None:
        began = time.monotonic()
        self._checkpointer.save(self._progress)
        self._saving_seconds = time.monotonic() - began
        self._saved_at = self._progress.elapsed

    def _report(self, state: State, remark: str | None = None) -> None:
        if self._group.rank == 0:  # not `on_main`: the other processes may be lost
            self._logger.report(self._progress, state, remark)


class Validator:
    """Measures the network in evaluation mode, each process on its own rows."""

    def __init__(self, task: Task, device: Device, group: ProcessGroup) -> None:
        self._task, self._device, self._group = task, device, group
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
                self._splitter.run(self._group.own_rows(row_count(batch)), partial(add_part, batch))
                for batch in (on_device(batch, self._device.target) for batch in batches)
            )

        sums: defaultdict[str, float] = defaultdict(float)
        for share in self._group.all_gather(dict(own)):
            for name, value in share.items():
                sums[name] += value
        return dict(sums), sum(self._group.all_gather(skipped))
