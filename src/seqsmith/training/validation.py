"""Validation, shared between processes so that each example counts once."""

from collections import defaultdict
from functools import partial

import torch

from seqsmith.errors import warn
from seqsmith.training.devices import Device
from seqsmith.training.memory import Splitter
from seqsmith.training.task import Batch, Task, row_count, take_rows
from seqsmith.training.world import World


class Validator:
    def __init__(self, task: Task, device: Device, world: World) -> None:
        self._task, self._device, self._world = task, device, world
        self._splitter = Splitter()

    @torch.no_grad()
    def run(self) -> dict[str, float]:
        """The task's metrics; none if nothing is held out."""
        own: defaultdict[str, float] = defaultdict(float)

        def add_part(batch: Batch, rows: range) -> None:
            with self._device.autocast():
                measured = {
                    name: float(value) for name, value in self._task.measure(take_rows(batch, rows)).items()
                }
            for name, value in measured.items():
                own[name] += value

        self._task.network.eval()
        try:
            skipped = sum(
                self._splitter.run(self._world.own_rows(row_count(batch)), partial(add_part, batch))
                for batch in self._task.validation_batches()
            )
        finally:
            self._task.network.train()

        sums: defaultdict[str, float] = defaultdict(float)
        for share in self._world.gather(dict(own)):
            for name, value in share.items():
                sums[name] += value
        if skipped := sum(self._world.gather(skipped)):
            warn(f"validation skipped {skipped:,} example(s) that do not fit in memory")
        return self._task.metrics(sums) if sums else {}
