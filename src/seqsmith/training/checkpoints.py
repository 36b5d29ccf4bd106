"""Turns the state of training into a model file with extra content, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.errors import RunError
from seqsmith.modelfile import TRAINING, ModelFile
from seqsmith.settings.training import TrainingSettings
from seqsmith.training.devices import Device
from seqsmith.training.progress import Progress, progress_of
from seqsmith.training.step import Stepper
from seqsmith.training.task import Task
from seqsmith.training.world import World


def _to_arrays(tensors: Mapping[str, Tensor], prefix: str = "") -> dict[str, NDArray[Any]]:
    return {prefix + name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


class Checkpointer:
    """Every process must make the same calls, in the same order."""

    def __init__(
        self, task: Task, stepper: Stepper, device: Device, world: World, settings: TrainingSettings
    ) -> None:
        self._task, self._stepper, self._device, self._world = task, stepper, device, world
        self._settings, self._header = settings, task.header()
        self.task_name = self._header.get("task")

    def model(self, metrics: Mapping[str, float]) -> ModelFile:
        with self._stepper.shipped_weights():
            return ModelFile(
                self._header | {"metrics": dict(metrics)}, _to_arrays(self._task.network.state_dict())
            )

    def capture(self, progress: Progress) -> ModelFile:
        self._stepper.share_carry()
        model = self.model({"step": progress.step})
        tensors = dict(model.tensors) | _to_arrays(self._stepper.state(), f"{TRAINING}/")
        for kind, state in self._device.generator_states().items():
            for rank in range(self._world.size):
                content = self._world.bytes_from(rank, state.numpy().tobytes())
                tensors[f"{TRAINING}/generators/{rank}/{kind}"] = np.frombuffer(content, np.uint8)
        training = {"progress": dataclasses.asdict(progress), "setup": self._setup()}
        return ModelFile({**model.header, TRAINING: training}, tensors)

    def restore(self, checkpoint: ModelFile) -> list[str]:
        """Returns how this process's setup differs from the one that wrote the checkpoint."""
        with self._stepper.shipped_weights():
            _copy_into(self._task.network.state_dict(), checkpoint, "")
        _copy_into(self._stepper.state(), checkpoint, f"{TRAINING}/")

        then, now = checkpoint.header[TRAINING]["setup"], self._setup()
        if all(then.get(key) == now[key] for key in ("processes", "device")):
            states = self._device.generator_states()
            prefix = f"{TRAINING}/generators/{self._world.rank}/"
            _copy_into(states, checkpoint, prefix)
            try:
                self._device.set_generator_states(states)
            except RuntimeError as error:
                raise _misfit(prefix) from error
        else:
            self.seed_generators(progress_of(checkpoint).step)
        return [
            f"{key} {now[key]} instead of {then[key]}" for key in now if then.get(key, now[key]) != now[key]
        ]

    def seed_generators(self, step: int) -> None:
        """Each process draws its own dropout."""
        entropy = np.random.SeedSequence([self._settings.seed, self._world.rank, step])
        self._device.seed(int(entropy.generate_state(1)[0]))

    def _setup(self) -> dict[str, Any]:
        """What may change when a run resumes, and changes its rounding or its dropout."""
        return {
            "processes": self._world.size,
            "device": self._device.target.type,
            "threads": torch.get_num_threads(),
            "precision": self._device.precision,
            "accumulate": self._settings.accumulate,
            "native": self._settings.native,
        }


@torch.no_grad()
def _copy_into(live: Mapping[str, Tensor], checkpoint: ModelFile, prefix: str) -> None:
    # One tensor at a time from the host, so that resuming needs no more device memory than starting.
    for name, tensor in live.items():
        saved = checkpoint.tensors.get(prefix + name)
        if saved is None or saved.shape != tensor.shape or saved.dtype != _numpy_type(tensor):
            raise _misfit(prefix + name)
        tensor.copy_(torch.tensor(saved))


def _numpy_type(tensor: Tensor) -> np.dtype[Any]:
    return torch.empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype


def _misfit(name: str) -> RunError:
    return RunError(
        f"the checkpoint does not fit this run at {name!r}; remove it to go on from an earlier one, or add "
        "--restart to start over"
    )
