"""What the trainer needs from a task."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith.modelfile import ModelFile

# Tensors with one example a row. The trainer cuts them by rows: between processes, to add up gradients
# part by part, and when memory runs out.
Batch = Mapping[str, Tensor]


class Loss(NamedTuple):
    total: Tensor  # summed, not averaged, so that parts add up
    count: Tensor | int  # type: ignore[assignment]  # what it was summed over: symbols, for one
    carry: Batch  # for the same rows of the next batch; often empty
    extras: Sequence[Tensor] = ()  # further sums to log, one for each of `Task.extras`


class Outcome(NamedTuple):
    """What a model made of one held-out example, in words."""

    given: str
    wanted: str
    found: str
    error: float  # 0 if the answer is right; the report shows the largest
    image: NDArray[np.uint8] | None = None  # of the input: [height, width], grey


# The report looks at the clock after this many outcomes, so it is a good number to work out together.
OUTCOMES_AT_ONCE = 16


class Task(Protocol):
    """A task may also have `outcomes(model: ModelFile) -> Iterator[Outcome]`, over its held-out examples.

    The report then lists the worst errors instead of a sample. It stops asking when its time is up.
    """

    @property
    def network(self) -> nn.Module:
        """Already on the training device."""

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def counted(self) -> str:
        """What `Loss.count` counts, in the plural."""

    @property
    def extras(self) -> Sequence[str]:
        """The names under which `Loss.extras` are logged, each divided by the count."""

    def batch(self, step: int) -> Batch:
        """The whole batch, on the device. It depends on `step` alone, which is what makes resuming exact."""

    def initial_carry(self) -> Batch: ...

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        """Changes nothing and, so that a GPU can replay it, reads no value from the device."""

    def hidden_matrices(self) -> Iterable[Tensor]:
        """The parameters that Muon drives: not embeddings, outputs or vectors."""

    def validation_batches(self) -> Iterable[Batch]:
        """Every held-out example once; none if nothing is held out."""

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        """Sums over a validation batch. The trainer adds them up over batches and processes."""

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        """From those sums, with a "loss". The lowest "criterion", or else loss, makes the best model."""

    def header(self) -> dict[str, Any]:
        """The model file's header. Its tensors are the network's `state_dict`."""

    def sample(self, model: ModelFile, step: int) -> str:
        """Some output to show. It is made from a copy of the weights, so it cannot disturb training."""


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: range) -> Batch:
    return {name: tensor[rows.start : rows.stop] for name, tensor in batch.items()}


def cut(rows: range, parts: int) -> list[range]:
    """Into `parts` ranges as even as can be; some are empty if there are fewer rows."""
    return [rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts)]


def criterion(metrics: Mapping[str, float]) -> float:
    """Lower is better. A model that was not validated beats none."""
    return metrics.get("criterion", metrics.get("loss", math.inf))
