"""The processes that train together. With one process, every method here costs nothing."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from seqsmith import errors
from seqsmith.errors import SeqsmithError, TrainingError
from seqsmith.modelfile import ModelFile
from seqsmith.terminal import tell
from seqsmith.training.job import Rank
from seqsmith.training.task import cut

T = TypeVar("T")
_stores: Any = dist  # its types leave them out

# A process that gives no sign of life for this long is taken for dead.
SILENCE_SECONDS = 30
_GRACE_SECONDS = 5
# The processes start together, but PyTorch may load slowly from a network disk.
_MEETING_TIME = timedelta(minutes=2)
_LOST = "another training process has died or stopped answering. Give the same command again to resume"


@contextmanager
def _contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError(_LOST) from error


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    # Gradients travel by NCCL between GPUs. All else goes by gloo, so that it never waits for a device.
    host_group: Any = None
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
                dist.all_reduce(tensor, group=self.gpu_group if tensor.is_cuda else self.host_group)

    def follow_leader(self, tensor: Tensor) -> None:
        if self.size > 1:
            with _contact():
                dist.broadcast(tensor, 0, self.gpu_group if tensor.is_cuda else self.host_group)

    def largest(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        with _contact():
            dist.all_reduce(tensor, dist.ReduceOp.MAX, self.host_group)
        return tensor.tolist()

    def bytes_from(self, rank: int, content: bytes) -> bytes:
        if self.size == 1:
            return content
        size = int(self.largest(len(content) if rank == self.rank else 0)[0])
        buffer = bytearray(content) if rank == self.rank else bytearray(size)
        if size:
            with _contact():
                dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank, self.host_group)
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

    def model_from_leader(self, find: Callable[[], ModelFile | None]) -> ModelFile | None:
        """The file that the leader finds, in every process: the others may have no sight of its disk."""
        found = self.together(find if self.leads else lambda: None)
        if self.size == 1:
            return found
        content = self.bytes_from(0, found.to_bytes() if found else b"")
        return ModelFile.from_bytes(content) if content else None


def _fresh_store(place: Rank) -> Any:
    """Torchrun's store keeps the addresses of earlier attempts, so the leader hands out a new prefix.

    Torchrun's count of restarts would not do: it differs between machines, and not between calls of `fit`.
    """
    if place.meeting:
        return _stores.FileStore(place.meeting, place.size)
    store, _, _ = next(_stores.rendezvous("env://", place.rank, place.size, timeout=_MEETING_TIME))
    store = _stores.PrefixStore("seqsmith", store)
    ticket, deadline = store.add("tickets", 1), time.monotonic() + _MEETING_TIME.total_seconds()
    prefix = store.get(f"answer/{ticket}").decode() if place.rank else str(ticket)
    store.add(f"{prefix}/present", 1)
    while not place.rank and store.add(f"{prefix}/present", 0) < place.size:
        if time.monotonic() > deadline:
            raise RuntimeError("one has not started")
        for waiting in range(max(ticket - place.size, 1), store.add("tickets", 0) + 1):
            store.set(f"answer/{waiting}", prefix)
        time.sleep(0.05)
    return _stores.PrefixStore(prefix, store)


@contextmanager
def join_group(place: Rank, device: torch.device) -> Iterator[ProcessGroup]:
    if place.size == 1:
        yield ProcessGroup()
        return
    try:
        dist.init_process_group("gloo", None, _MEETING_TIME, place.size, place.rank, _fresh_store(place))
        heartbeat = _Heartbeat(dist.new_group(backend="gloo", timeout=timedelta(seconds=SILENCE_SECONDS)))
        # The long timeout allows for one process encoding a corpus; the heartbeat finds the dead.
        world = ProcessGroup(
            place.rank, place.size, dist.new_group(backend="gloo", timeout=timedelta(hours=12))
        )
    except (RuntimeError, ValueError) as error:
        raise TrainingError(f"the training processes could not meet: {error}") from error
    failed = True
    try:
        kinds = set(world.gather(device.type))
        if len(kinds) > 1:
            raise errors.DeviceError(
                f"the processes chose {' and '.join(sorted(kinds))}; give all the same --device"
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
            world = replace(world, gpu_group=dist.new_group(backend="nccl"))
        yield world
        failed = False
    finally:
        heartbeat.stop(failed=failed)
        if not failed or world.gpu_group is None:  # NCCL would wait for sums that will never be complete
            dist.destroy_process_group()


class _Heartbeat:
    """Ends this process when another is lost, even if training is stuck in a call that never returns."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self._leaving = threading.Event()
        self._failed = False
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self, *, failed: bool) -> None:
        self._failed = failed
        self._leaving.set()
        self._thread.join()

    def _beat(self) -> None:
        # Training usually sees the trouble by itself, and raises an error that callers can handle.
        if not self._ends_well() and not self._leaving.wait(_GRACE_SECONDS):
            tell(f"error: {_LOST}")
            os._exit(1)

    def _ends_well(self) -> bool:
        """Waits until any process leaves or is lost."""
        while True:
            news = torch.tensor([self._leaving.wait(0.2), self._failed], dtype=torch.int32)
            try:
                dist.all_reduce(news, group=self._group)
            except RuntimeError:
                return False
            leaving, failed = news.tolist()
            if leaving or failed:
                return not failed
