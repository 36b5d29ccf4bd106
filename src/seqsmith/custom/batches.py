"""Shuffled batches of tensors in memory, as a function of the step."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from seqsmith.errors import DataError
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Batch, row_count, take_rows


class Batches:
    """`batches[step]` has `settings.batch` rows of each column, or all if there are fewer.

    An epoch has each row once, in a new order. A few come twice, so that every batch has the same shape.
    """

    def __init__(self, settings: TrainingSettings, /, **columns: Tensor | ArrayLike) -> None:
        self._columns = {name: _as_tensor(name, column) for name, column in columns.items()}
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            raise DataError(f"Batches needs columns of the same length, and not empty; they have {lengths}")
        self._rows, self._seed = row_count(self._columns), settings.seed
        self._size = min(settings.batch, self._rows)
        self._epoch, self._order = -1, torch.empty(0)

    def __len__(self) -> int:
        """Steps in an epoch."""
        return math.ceil(self._rows / self._size)

    def __getitem__(self, step: int) -> Batch:
        epoch, number = divmod(step, len(self))
        if epoch != self._epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(self._rows)
            self._epoch, self._order = epoch, torch.from_numpy(np.resize(order, (len(self), self._size)))
        return {name: column[self._order[number]] for name, column in self._columns.items()}

    def __iter__(self) -> Iterator[Batch]:
        """Each row once, in the order given: for validation."""
        for first in range(0, self._rows, self._size):
            yield take_rows(self._columns, range(first, first + self._size))


def _as_tensor(name: str, column: Tensor | ArrayLike) -> Tensor:
    """NumPy's float64 becomes float32, which is what a network expects. A tensor stays as it is."""
    try:
        tensor = column.detach() if isinstance(column, Tensor) else torch.tensor(np.ascontiguousarray(column))
    except (TypeError, ValueError) as error:
        raise DataError(f"the column {name!r} is not an array of numbers; encode and pad it first") from error
    if not tensor.dim():
        raise DataError(f"the column {name!r} is a single number; give one row for each example")
    return tensor.float() if tensor.dtype == torch.float64 and not isinstance(column, Tensor) else tensor
