"""Saves a run's state, and returns to it: after a stop, for a larger budget, or when training diverges."""

import dataclasses
from collections.abc import Callable

from seqsmith.errors import RunError, TrainingError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.checkpoints import Checkpointer
from seqsmith.training.display import Display
from seqsmith.training.inspection import is_sound_model
from seqsmith.training.progress import Progress, progress_of
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.world import World

_ROLLBACK_RATE_FACTOR = 0.25


class Recovery:
    """Every process must make the same calls, in the same order; the leader alone touches the folder.

    To turn back, it saves the earlier state first and removes the later ones after. A kill in between
    leaves a later state as the newest, from which the run comes to the same decision again.
    """

    def __init__(
        self,
        checkpointer: Checkpointer,
        settings: TrainingSettings,
        world: World,
        folder: RunFolder,
        display: Display,
    ) -> None:
        self._display = display
        self._checkpointer, self._settings, self._world, self._folder = checkpointer, settings, world, folder

    def save(self, progress: Progress) -> None:
        checkpoint = self._checkpointer.capture(progress)
        self._world.ask_leader(lambda: self._folder.save(checkpoint, self._settings.keep))

    def save_before_decay(self, progress: Progress) -> None:
        if not progress.decaying:
            checkpoint = self._checkpointer.capture(progress)
            self._world.ask_leader(lambda: self._folder.save_before_decay(checkpoint))

    def resume(self, budget: float | None) -> Progress | None:
        """Restores the state from which to head for `budget`. None if nothing has been saved yet."""
        newest = self._world.model_from_leader(self._folder.newest)
        if newest is None:
            if self._world.ask_leader(self._folder.has_checkpoints):
                raise RunError(
                    f"every checkpoint in {self._folder.path} is damaged; restore one, or add --restart"
                )
            return None
        self._world.ask_leader(lambda: self._mend_model(newest))
        checkpoint = newest
        progress = latest = progress_of(newest)
        if latest.budget == budget and latest.finished:
            return latest

        if latest.budget != budget:
            if latest.decaying:
                checkpoint = (
                    self._world.model_from_leader(lambda: self._folder.newest(undecayed=True)) or newest
                )
                self._display.say("the budget has grown, so the run goes back to before its rate decayed")
            progress = _taken_up(checkpoint, latest)
            progress.budget, progress.stale_validations = budget, 0
            progress.decay_from = progress.last_step = None
        if differences := self._checkpointer.restore(checkpoint):
            warn(f"resuming with {', '.join(differences)}, so the result will differ from an unbroken run's")
        if latest.budget != budget:
            self.save(progress)
        self._world.ask_leader(lambda: self._folder.forget_after(progress.step))
        return progress

    def at_good_checkpoint(self, progress: Progress, measure: Callable[[], float | None]) -> float | None:
        """Measures the weights that a rollback would return to, and leaves the run as it was."""
        good = self._world.model_from_leader(lambda: self._folder.newest(progress.good_step))
        if good is None:
            return None
        present = self._checkpointer.capture(progress)
        self._checkpointer.restore(good)
        measured = measure()
        self._checkpointer.restore(present)
        return measured

    def roll_back(self, failed: Progress, trouble: str) -> Progress:
        """Restores the last good state at a lower rate, or raises TrainingError."""
        rate = self._settings.rate * failed.rate_scale
        checkpoint = self._world.model_from_leader(lambda: self._folder.newest(failed.good_step))
        if checkpoint is None or failed.rollbacks >= self._settings.rollbacks:
            raise TrainingError(
                f"at step {failed.step:,} {trouble}, after {failed.rollbacks} return(s) to a checkpoint at a "
                "lower rate. The best model so far is untouched. Start again with --restart and a --rate "
                f"well under {rate:.3g}, or a tighter --clip"
            )
        progress = _taken_up(checkpoint, failed)
        progress.rollbacks = failed.rollbacks + 1
        progress.rate_scale = failed.rate_scale * _ROLLBACK_RATE_FACTOR
        self._checkpointer.restore(checkpoint)
        self.save(progress)
        self._world.ask_leader(lambda: self._folder.forget_after(progress.step))
        warn(
            f"at step {failed.step:,} {trouble}; returning to step {progress.step:,} "
            f"with the rate lowered to {rate * _ROLLBACK_RATE_FACTOR:.3g}"
        )
        return progress

    def _mend_model(self, checkpoint: ModelFile) -> None:
        progress = progress_of(checkpoint)
        if self._folder.best_metrics(self._checkpointer.task_name) is not None or not progress.history:
            return
        self._checkpointer.restore(checkpoint)
        model = self._checkpointer.model(progress.history[-1])
        if progress.validated and not progress.strikes and is_sound_model(model):
            warn(f"{self._folder.model} was missing or damaged; the last checkpoint's weights replace it")
            self._folder.offer(model)
        elif progress.finished:
            raise RunError(
                f"{self._folder.model} and the last checkpoint are damaged; restore one, or add --restart"
            )
        else:
            warn(f"{self._folder.model} is missing or damaged; the next validation replaces it")


def _taken_up(checkpoint: ModelFile, abandoned: Progress) -> Progress:
    """An earlier state as the run's new starting point. The time spent since then stays spent."""
    progress = progress_of(checkpoint)
    return dataclasses.replace(
        progress,
        budget=abandoned.budget,
        elapsed=abandoned.elapsed,
        began=abandoned.began,
        finished=False,
        good_step=progress.step,
        trial_step=None,
    )
