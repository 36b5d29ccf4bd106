"""The training loop. Every process runs it in step; the leader alone touches the run folder."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from seqsmith.errors import RunError, TrainingError, warn
from seqsmith.interrupts import Interrupts
from seqsmith.modelfile import ModelFile
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.checkpoints import Checkpointer, progress_of
from seqsmith.training.devices import Device
from seqsmith.training.display import Display, clock
from seqsmith.training.health import examine
from seqsmith.training.progress import Progress
from seqsmith.training.reports import Reporter
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.schedule import Schedule
from seqsmith.training.step import Stepper
from seqsmith.training.task import Task
from seqsmith.training.validation import Validator
from seqsmith.training.world import World

_ROLLBACK_RATE_FACTOR = 0.25
_EXIT_SECONDS = 0.5  # PyTorch takes about this long to unload
# However rare the periodic checkpoints, a kill costs no more training than this.
_MOST_UNSAVED_SECONDS = 300


class _Diverged(Exception):
    pass


class Trainer:
    def __init__(
        self,
        task: Task,
        settings: TrainingSettings,
        device: Device,
        world: World,
        folder: RunFolder,
        display: Display,
        started: float,
    ) -> None:
        """`started` is the `time.monotonic()` from which this command's share of --time counts."""
        self._task, self._settings, self._world, self._folder, self._display = (
            task,
            settings,
            world,
            folder,
            display,
        )
        self._stepper = Stepper(task, settings, device, world)
        self._validator = Validator(task, device, world)
        self._checkpointer = Checkpointer(task, self._stepper, device, world, settings.seed)
        self._schedule = Schedule(settings, task.steps_per_epoch)
        self._reporter = Reporter(task, settings, folder if world.leads else None, display)
        self._progress = Progress(budget=self._schedule.budget)
        self._origin = started  # of the whole run's clock
        self._saved_at = 0.0
        self._factor = 0.0

    def run(self) -> None:
        with Interrupts() as interrupts:
            if not self._resume():
                return
            while not self._progress.finished:
                try:
                    self._advance(interrupts)
                except _Diverged as trouble:
                    self._roll_back(str(trouble))
        self._display.close()
        self._display.say(f"finished after {self._progress.step:,} steps and {clock(self._progress.elapsed)}")

    def _advance(self, interrupts: Interrupts) -> None:
        """Takes one step and does whatever falls due after it, or finishes the run."""
        progress, settings, schedule = self._progress, self._settings, self._schedule
        # The processes agree on the time and on any signal, so that they all decide alike.
        progress.elapsed, signal = self._world.largest(time.monotonic() - self._origin, interrupts.received)
        if signal:
            self._save()
            self._display.close()
            self._display.say(f"stopped and saved at step {progress.step:,}; the same command resumes")
            interrupts.leave(int(signal))
        if schedule.share_done(progress) >= 1:
            return self._finish()
        if schedule.decay_is_due(progress):
            self._save_before_decay()
            progress.decay_from = schedule.share_done(progress)

        self._factor = schedule.factor(progress)
        self._stepper.step(progress.step, self._factor)
        progress.step += 1

        step = progress.step
        validating, saving = step % settings.valid_every == 0, step % settings.checkpoint_every == 0
        # Not at `saving`: how often checkpoints are written must not change what a run decides.
        if validating or step % settings.log_every == 0 or step == 1:
            self._read_interval()
        if validating and not self._deadline_is_near():
            self._validate()
        if self._reporter.sample_is_due(step, validating):
            self._reporter.sample(self._checkpointer.model({}), step)
        if saving and not progress.strikes and self._weights_are_finite():
            progress.good_step = step
        if saving or progress.elapsed - self._saved_at > _MOST_UNSAVED_SECONDS:
            self._save()
        return None

    def _deadline_is_near(self) -> bool:
        """So near that the last validation would follow at once."""
        limit = self._settings.time
        return limit is not None and limit - self._progress.elapsed < 3 * self._schedule.reserve

    def _read_interval(self) -> None:
        interval, progress = self._stepper.read_interval(), self._progress
        if not interval.steps:
            return
        if interval.skipped_examples and not interval.count and interval.steps > 1:
            raise TrainingError(
                "not even one example fits in memory; lower --window or --hidden, or free some memory"
            )
        trouble = examine(progress, interval)
        self._world.together(
            lambda: self._reporter.training(
                progress, interval, self._factor, self._schedule, self._stepper.row_limit
            )
        )
        if trouble:
            raise _Diverged(trouble)

    def _validate(self) -> None:
        progress, began = self._progress, time.monotonic()
        with self._stepper.shipped_weights():
            metrics = self._validator.run()
        if not self._weights_are_finite() or not math.isfinite(metrics.get("loss", 0)):
            raise _Diverged("the weights or the validation loss are not finite")
        model = self._checkpointer.model(metrics | {"step": progress.step})
        # With nothing held out there is no telling a bad model, except by the training loss.
        trusted = bool(metrics) or not progress.strikes
        best = self._world.ask_leader(lambda: trusted and self._folder.offer(model))
        progress.history.append(metrics | {"step": progress.step})
        self._world.together(lambda: self._reporter.validation(progress, metrics, best))

        watched = metrics.get("loss", progress.smoothed_loss)
        if (
            watched is not None
            and self._schedule.note_validation(progress, watched)
            and not progress.finished
        ):
            self._schedule.begin_closing(progress)
            self._display.say(f"no more gain: the rate now decays to 0 by step {progress.last_step:,}")
        self._schedule.reserve = self._world.largest(1.5 * (time.monotonic() - began) + _EXIT_SECONDS)[0]

    def _finish(self) -> None:
        progress = self._progress
        self._read_interval()
        if progress.strikes:
            raise _Diverged("the last steps exploded or were not finite")
        progress.finished = True
        if not progress.history or progress.history[-1]["step"] != progress.step:
            self._validate()
        progress.good_step = progress.step
        self._save()
        if self._settings.sample_every is None and self._reporter.shows_samples:
            self._reporter.sample(self._checkpointer.model({}), progress.step)

    def _weights_are_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self._checkpointer.model({}).tensors.values())

    def _save(self) -> None:
        checkpoint = self._checkpointer.capture(self._progress)
        self._world.ask_leader(lambda: self._folder.save(checkpoint, self._settings.keep))
        self._saved_at = self._progress.elapsed

    def _save_before_decay(self) -> None:
        checkpoint = self._checkpointer.capture(self._progress)
        self._world.ask_leader(lambda: self._folder.save_before_decay(checkpoint))

    def _fetch(self, find: Callable[[], ModelFile | None]) -> ModelFile | None:
        """The leader's checkpoint, in every process: the others may have no sight of its disk."""
        found = self._world.together(find if self._world.leads else lambda: None)
        if self._world.size == 1:
            return found
        content = self._world.bytes_from(0, found.to_bytes() if found else b"")
        return ModelFile.from_bytes(content) if content else None

    def _resume(self) -> bool:
        """Restores the latest state, or saves the first. Returns whether there is work to do."""
        checkpoint, budget = self._fetch(self._folder.newest), self._schedule.budget
        if checkpoint is None:
            self._start()
            return True
        latest = progress_of(checkpoint)
        if latest.finished and latest.budget == budget:
            self._world.ask_leader(lambda: self._mend_model(checkpoint))
            self._display.say("this run is already finished; give a larger budget to go on, or --restart")
            return False
        if latest.budget != budget and latest.decay_from is not None:
            checkpoint = self._fetch(lambda: self._folder.newest(undecayed=True)) or checkpoint
        self._origin -= latest.elapsed
        differences = self._return_to(checkpoint, budget=budget, finished=False, elapsed=latest.elapsed)
        if latest.budget != budget:
            self._progress.decay_from = self._progress.last_step = None
            self._progress.stale_validations, self._progress.good_step = 0, self._progress.step
            self._save()
        self._rewind_folder()
        self._display.say(f"resuming from step {self._progress.step:,}")
        if differences and self._world.leads:
            warn(f"resuming with {', '.join(differences)}, so the result will differ from an unbroken run's")
        return True

    def _start(self) -> None:
        if self._world.ask_leader(self._folder.has_checkpoints):
            raise RunError(
                f"every checkpoint in {self._folder.path} is damaged; restore one, or add --restart"
            )
        self._checkpointer.seed_generators(0)
        self._rewind_folder()
        if self._settings.from_:  # fine-tuning must not ship a model worse than the one it began with
            self._validate()
        self._progress.began = self._progress.elapsed = self._world.largest(time.monotonic() - self._origin)[
            0
        ]
        self._save()

    def _mend_model(self, final: ModelFile) -> None:
        if self._folder.best_metrics() is None:
            warn(f"{self._folder.model} was missing or damaged; the last checkpoint's weights replace it")
            model = final.model_only()
            self._folder.offer(
                ModelFile({**model.header, "metrics": progress_of(final).history[-1]}, model.tensors)
            )

    def _return_to(self, checkpoint: ModelFile, **changes: object) -> list[str]:
        self._progress = dataclasses.replace(progress_of(checkpoint), **changes)  # type: ignore[arg-type]
        self._saved_at = self._progress.elapsed
        return self._checkpointer.restore(checkpoint)

    def _rewind_folder(self) -> None:
        self._schedule.reserve = self._schedule.reserve or _EXIT_SECONDS + min(
            0.02 * (self._settings.time or 0), 2.0
        )
        self._world.ask_leader(lambda: self._folder.forget_after(self._progress.step))
        self._world.together(lambda: self._reporter.rewind(self._progress))

    def _roll_back(self, trouble: str) -> None:
        failed = self._progress
        checkpoint = self._fetch(lambda: self._folder.newest(failed.good_step))
        if checkpoint is None or failed.rollbacks >= self._settings.rollbacks:
            raise TrainingError(
                f"at step {failed.step:,} {trouble}, after {failed.rollbacks} return(s) to a checkpoint at a lower rate. "
                f"The best model so far is untouched. Start again with --restart and a --rate well under "
                f"{self._settings.rate * failed.rate_scale:.3g}, or a tighter --clip"
            )
        self._return_to(
            checkpoint,
            budget=failed.budget,
            elapsed=failed.elapsed,
            rollbacks=failed.rollbacks + 1,
            rate_scale=failed.rate_scale * _ROLLBACK_RATE_FACTOR,
            finished=False,
        )
        self._save()
        self._rewind_folder()
        if self._world.leads:
            warn(
                f"at step {failed.step:,} {trouble}; returning to step {self._progress.step:,} "
                f"with the rate lowered to {self._settings.rate * self._progress.rate_scale:.3g}"
            )
