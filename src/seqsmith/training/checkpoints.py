"""Saves a run's state, and returns to it: after a stop, for a larger budget, or when training diverges."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.errors import RunError, TrainingError, warn
from seqsmith.machine import release_memory
from seqsmith.modelfile import TRAINING, ModelFile
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.progress import Progress, progress_of
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.step import Stepper
from seqsmith.training.task import Task

_ROLLBACK_RATE_FACTOR = 0.25


@dataclasses.dataclass
class Checkpointer:
    """Every process must make the same calls, in the same order; the main one alone touches the folder.

    To turn back, it saves the earlier state first and removes the later ones after. A kill in between
    leaves a later state as the newest, from which the run comes to the same decision again.
    """

    task: Task
    settings: TrainingSettings
    device: Device
    group: ProcessGroup
    stepper: Stepper
    folder: RunFolder

    def __post_init__(self) -> None:
        self._header = self.task.header()

    def save(self, progress: Progress) -> None:
        checkpoint = self.capture(progress)
        self.group.on_main(lambda: self.folder.save(checkpoint, self.settings.keep))

    def save_before_decay(self, progress: Progress) -> None:
        if not progress.decaying:
            checkpoint = self.capture(progress)
            self.group.on_main(lambda: self.folder.save_before_decay(checkpoint))

    def resume(self, budget: float | None, say: Callable[[str], None]) -> Progress | None:
        """Restores the state from which to head for `budget`. None if nothing has been saved yet."""
        newest = self.group.model_from_main(self.folder.newest)
        if newest is None and self.group.on_main(self.folder.has_checkpoints):
            raise RunError(
                f"every checkpoint in {self.folder.path} is damaged; restore one, or add --restart"
            )
        if newest is None:
            return None
        self.group.on_main(lambda: self._mend_model(newest))
        checkpoint = newest
        progress = latest = progress_of(newest)
        if latest.budget == budget and latest.finished:
            return latest

        if latest.budget != budget:
            if latest.decaying:
                checkpoint = self.group.model_from_main(lambda: self.folder.newest(undecayed=True)) or newest
                say("the budget has grown, so the run goes back to before its rate decayed")
            progress = _as_new_start(checkpoint, latest)
            progress.budget, progress.stale_validations = budget, 0
            progress.decay_from = progress.last_step = None
        if differences := self.restore(checkpoint):
            warn(f"resuming with {', '.join(differences)}, so the result will differ from an unbroken run's")
        if latest.budget != budget:
            self.save(progress)
        self.group.on_main(lambda: self.folder.forget_after(progress.step))
        return progress

    def at_good_checkpoint(self, progress: Progress, measure: Callable[[], float | None]) -> float | None:
        """Measures the weights that a rollback would return to, and leaves the run as it was."""
        good = self.group.model_from_main(lambda: self.folder.newest(progress.good_step))
        if good is None:
            return None
        present = copy.deepcopy(self.capture(progress))
        self.restore(good)
        measured = measure()
        self.restore(present)
        return measured

    def roll_back(self, failed: Progress, trouble: str) -> Progress:
        """Restores the last good state at a lower rate, or raises TrainingError."""
        rate = self.settings.rate * failed.rate_scale
        checkpoint = self.group.model_from_main(lambda: self.folder.newest(failed.good_step))
        if checkpoint is None or failed.rollbacks >= self.settings.rollbacks:
            raise TrainingError(
                f"at step {failed.step:,} {trouble}, after {failed.rollbacks} return(s) to a checkpoint at a "
                "lower rate. The best model so far is untouched. Start again with --restart and a --rate "
                f"well under {rate:.3g}, or a tighter --clip"
            )
        progress = _as_new_start(checkpoint, failed)
        progress.rollbacks = failed.rollbacks + 1
        progress.rate_scale = failed.rate_scale * _ROLLBACK_RATE_FACTOR
        self.restore(checkpoint)
        self.save(progress)
        self.group.on_main(lambda: self.folder.forget_after(progress.step))
        warn(
            f"at step {failed.step:,} {trouble}; returning to step {progress.step:,} "
            f"with the rate lowered to {rate * _ROLLBACK_RATE_FACTOR:.3g}"
        )
        return progress

    def _mend_model(self, checkpoint: ModelFile) -> None:
        progress = progress_of(checkpoint)
        if self.folder.best_metrics(self._header.get("task")) is not None or not progress.history:
            return
        self.restore(checkpoint)
        model = self.model(progress.history[-1])
        if progress.validated and not progress.strikes and self.folder.is_sound(model):
            warn(f"{self.folder.model} was missing or damaged; the last checkpoint's weights replace it")
            self.folder.offer(model, self.task.calibrated)
        elif progress.finished:
            raise RunError(
                f"{self.folder.model} and the last checkpoint are damaged; restore one, or add --restart"
            )
        else:
            warn(f"{self.folder.model} is missing or damaged; the next validation replaces it")

    def model(self, metrics: Mapping[str, float]) -> ModelFile:
        with self.stepper.shipped_weights():
            tensors = {**_to_arrays(self.task.network.state_dict()), **self.task.constants}
        return ModelFile(self._header | {"metrics": dict(metrics)}, tensors)

    def capture(self, progress: Progress) -> ModelFile:
        """On a CPU, the optimiser's state is not copied, and changes with the next step."""
        release_memory()  # the copies below set a run's peak
        self.stepper.gather_carry()
        model = self.model({"step": progress.step})
        tensors = dict(model.tensors) | {
            f"{TRAINING}/{name}": own.numpy(force=True) for name, own in self.stepper.state().items()
        }
        for kind, state in self.device.generator_states().items():
            for rank in range(self.group.size):
                content = self.group.broadcast_bytes(state.numpy().tobytes(), rank)
                tensors[f"{TRAINING}/generators/{rank}/{kind}"] = np.frombuffer(content, np.uint8)
        training = {"progress": dataclasses.asdict(progress), "setup": self._setup()}
        return ModelFile({**model.header, TRAINING: training}, tensors)

    def restore(self, checkpoint: ModelFile) -> list[str]:
        """Returns how this process's setup differs from the one that wrote the checkpoint."""
        with self.stepper.shipped_weights():
            _copy_into(self.task.network.state_dict(), checkpoint, "")
        _copy_into(self.stepper.state(), checkpoint, f"{TRAINING}/")

        then, now = checkpoint.header[TRAINING]["setup"], self._setup()
        if all(then.get(key) == now[key] for key in ("processes", "device")):
            states = self.device.generator_states()
            prefix = f"{TRAINING}/generators/{self.group.rank}/"
            _copy_into(states, checkpoint, prefix)
            try:
                self.device.set_generator_states(states)
            except RuntimeError as error:
                raise _misfit(prefix) from error
        else:
            self.seed_generators(progress_of(checkpoint).step)
        return [
            f"{key} {now[key]} instead of {then[key]}" for key in now if then.get(key, now[key]) != now[key]
        ]

    def seed_generators(self, step: int) -> None:
        """Each process draws its own dropout."""
        entropy = np.random.SeedSequence([self.settings.seed, self.group.rank, step])
        self.device.seed(int(entropy.generate_state(1)[0]))

    def _setup(self) -> dict[str, Any]:
        """What may change when a run resumes, and changes its rounding or its dropout."""
        return {
            "processes": self.group.size,
            "device": self.device.target.type,
            "threads": torch.get_num_threads(),
            "precision": self.device.precision,
            "accumulate": self.settings.accumulate,
            "native": self.settings.native,
        }


def _as_new_start(checkpoint: ModelFile, abandoned: Progress) -> Progress:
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


def _to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


@torch.no_grad()
def _copy_into(live: Mapping[str, Tensor], checkpoint: ModelFile, prefix: str) -> None:
    # One tensor at a time from the host, so that resuming needs no more device memory than starting.
    for name, tensor in live.items():
        saved = checkpoint.tensors.get(prefix + name)
        dtype = torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype
        if saved is None or saved.shape != tensor.shape or saved.dtype != dtype:
            raise _misfit(prefix + name)
        tensor.copy_(torch.tensor(saved))


def _misfit(name: str) -> RunError:
    return RunError(
        f"the checkpoint does not fit this run at {name!r}; remove it to go on from an earlier one, or add "
        "--restart to start over"
    )
