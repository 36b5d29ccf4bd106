"""The processes that train together. With one process, every method here costs nothing."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from seqsmith import errors
from seqsmith.errors import SeqsmithError, TrainingError
from seqsmith.job import Place
from seqsmith.training.task import cut

T = TypeVar("T")

# A process that gives no sign of life for this long is taken for dead.
SILENCE_SECONDS = 30
_LOST = "another training process has died or stopped answering. Give the same command again to resume"


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError(_LOST) from error


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    # Gradients travel by NCCL between GPUs. All else goes by gloo, so that it never waits for a device.
    gpu_group: Any = None

    @property
    def leads(self) -> bool:
        """The leader alone writes files and reports."""
        return self.rank == 0

    def own_rows(self, rows: int) -> range:
        return cut(range(rows), self.size)[self.rank]

    def add_up(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _contact():
                dist.all_reduce(tensor, group=self.gpu_group if tensor.is_cuda else None)

    def largest(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        with _contact():
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def bytes_from(self, rank: int, content: bytes) -> bytes:
        if self.size == 1:
            return content
        size = int(self.largest(len(content) if rank == self.rank else 0)[0])
        buffer = bytearray(content) if rank == self.rank else bytearray(size)
        if size:
            with _contact():
                dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank)
        return bytes(buffer)

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank. Values travel as JSON."""
        if self.size == 1:
            return [value]
        content = json.dumps(value).encode()
        return [json.loads(self.bytes_from(rank, content)) for rank in range(self.size)]

    def together(self, action: Callable[[], T]) -> T:
        """Runs `action` everywhere. A SeqsmithError in one process is raised in all."""
        if self.size == 1:
            return action()
        try:
            result = action()
        except SeqsmithError as error:
            self.gather([type(error).__name__, str(error)])
            raise
        for failure in filter(None, self.gather(list[str]())):
            raise errors.rebuild(*failure)
        return result

    def ask_leader(self, action: Callable[[], T]) -> T:
        """Runs `action` in the leader alone; all get its result, as JSON, or its error."""
        result: Any = self.together(action if self.leads else lambda: None)
        return result if self.size == 1 else json.loads(self.bytes_from(0, json.dumps(result).encode()))  # type: ignore[no-any-return]


@contextmanager
def join_world(place: Place, device: torch.device) -> Iterator[World]:
    if place.size == 1:
        yield World()
        return
    try:
        # The long timeout allows for one process encoding a corpus; the heartbeat finds the dead.
        dist.init_process_group("gloo", place.meeting, timedelta(hours=12), place.size, place.rank)
        heartbeat = _Heartbeat(dist.new_group(backend="gloo", timeout=timedelta(seconds=SILENCE_SECONDS)))
    except (RuntimeError, ValueError) as error:
        raise TrainingError(f"the training processes could not meet: {error}") from error
    try:
        world = World(place.rank, place.size)
        kinds = set(world.gather(device.type))
        if len(kinds) > 1:
            raise errors.DeviceError(
                f"the processes chose {' and '.join(sorted(kinds))}; give all the same --device"
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
            world = World(place.rank, place.size, dist.new_group(backend="nccl"))
        yield world
    finally:
        heartbeat.stop()
    dist.destroy_process_group()


class _Heartbeat:
    """Ends this process when another is lost, even if training is stuck in a call that never returns."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._leaving.set()
        self._thread.join()

    def _beat(self) -> None:
        try:
            while True:
                anyone_leaving = torch.tensor([float(self._leaving.wait(0.2))])
                dist.all_reduce(anyone_leaving, group=self._group)
                if anyone_leaving.item():
                    return
        except RuntimeError:
            # Training usually sees the loss by itself, and raises an error that callers can handle.
            if not self._leaving.wait(3):
                print(f"error: {_LOST}", file=sys.stderr, flush=True)
                os._exit(1)
