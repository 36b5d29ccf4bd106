"""Validation, shared between processes so that each example counts once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch

from seqsmith.errors import warn
from seqsmith.training.devices import Device
from seqsmith.training.memory import Splitter
from seqsmith.training.task import Batch, Task, evaluating, on_device, row_count, take_rows
from seqsmith.training.world import World

_Sums = Mapping[str, torch.Tensor | float]


class Validator:
    def __init__(self, task: Task, device: Device, world: World) -> None:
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
