"""Data parallelism: the process group, and the launcher behind `--processes`."""

import json
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing import Pipe, current_process
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, NoReturn, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from seqsmith import errors
from seqsmith.errors import SeqsmithError, TrainingError
from seqsmith.modelfile import ModelFile
from seqsmith.terminal import show_warnings_plainly, tell
from seqsmith.training.job import Interrupts, Rank
from seqsmith.training.task import cut

T = TypeVar("T")
_stores: Any = dist  # its types leave them out

# A process that gives no sign of life for this long is taken for dead.
SILENCE_SECONDS = 30
# Once one process has failed, the others get this long to end by themselves.
_GRACE_SECONDS = 5
# The processes start together, but PyTorch may load slowly from a network disk.
_RENDEZVOUS_TIME = timedelta(minutes=2)
_LOST = "another training process has died or stopped answering. Give the same command again to resume"
_OURS = "seqsmith"  # any value turns PYTHONSAFEPATH on
_parent: Connection  # in a worker


@dataclass(frozen=True)
class ProcessGroup:
    """With one process, every method costs nothing. The main process, rank 0, alone writes and reports."""

    rank: int = 0
    size: int = 1
    # Gradients travel by NCCL between GPUs. All else goes by gloo, so that it never waits for a device.
    host_group: Any = None
    gpu_group: Any = None

    def own_rows(self, rows: int) -> range:
        return cut(range(rows), self.size)[self.rank]

    def all_reduce(self, tensor: Tensor) -> None:
        """Sums it over the processes, in place."""
        self._collective(dist.all_reduce, tensor)

    def broadcast(self, tensor: Tensor, rank: int = 0) -> None:
        self._collective(dist.broadcast, tensor, rank)

    def maximum(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        self._collective(dist.all_reduce, tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def broadcast_bytes(self, content: bytes, rank: int = 0) -> bytes:
        if self.size == 1:
            return content
        size = int(self.maximum(len(content) if rank == self.rank else 0)[0])
        buffer = bytearray(content) if rank == self.rank else bytearray(size)
        if size:
            self.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank)
        return bytes(buffer)

    def all_gather(self, value: T) -> list[T]:
        """Values travel as JSON: PyTorch's `all_gather_object` would unpickle what the network sends."""
        if self.size == 1:
            return [value]
        content = json.dumps(value).encode()
        return [json.loads(self.broadcast_bytes(content, rank)) for rank in range(self.size)]

    def together(self, action: Callable[[], T]) -> T:
        """Runs `action` everywhere. A SeqsmithError in one process is raised in all."""
        if self.size == 1:
            return action()
        try:
            result = action()
        except SeqsmithError as error:
            self.all_gather([type(error).__name__, str(error)])
            raise
        for failure in filter(None, self.all_gather(list[str]())):
            raise errors.rebuild(*failure)
        return result

    def on_main(self, action: Callable[[], T]) -> T:
        """Runs `action` in the main process alone; all get its result, as JSON, or its error."""
        result: Any = self.together(lambda: None if self.rank else action())
        shared: T = (
            result if self.size == 1 else json.loads(self.broadcast_bytes(json.dumps(result).encode()))
        )
        return shared

    def model_from_main(self, find: Callable[[], ModelFile | None]) -> ModelFile | None:
        """The file that the main process finds, in every process: the others may not see its disk."""
        found = self.together(lambda: None if self.rank else find())
        if self.size == 1:
            return found
        content = self.broadcast_bytes(found.to_bytes() if found else b"")
        return ModelFile.from_bytes(content) if content else None

    def _collective(self, operation: Callable[..., object], tensor: Tensor, *arguments: object) -> None:
        if self.size > 1:
            try:
                operation(tensor, *arguments, group=self.gpu_group if tensor.is_cuda else self.host_group)
            except RuntimeError as error:
                raise TrainingError(_LOST) from error


@contextmanager
def join_group(process: Rank, device: torch.device) -> Iterator[ProcessGroup]:
    if process.size == 1:
        yield ProcessGroup()
        return
    try:
        dist.init_process_group(
            "gloo", None, _RENDEZVOUS_TIME, process.size, process.rank, _fresh_store(process)
        )
        heartbeat = _Heartbeat(dist.new_group(backend="gloo", timeout=timedelta(seconds=SILENCE_SECONDS)))
        # The long timeout allows for one process encoding a corpus; the heartbeat finds the dead.
        group = ProcessGroup(
            process.rank, process.size, dist.new_group(backend="gloo", timeout=timedelta(hours=12))
        )
    except (RuntimeError, ValueError) as error:
        raise TrainingError(f"the training processes could not meet: {error}") from error
    failed = True
    try:
        kinds = set(group.all_gather(device.type))
        if len(kinds) > 1:
            raise errors.DeviceError(
                f"the processes chose {' and '.join(sorted(kinds))}; give all the same --device"
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
            group = replace(group, gpu_group=dist.new_group(backend="nccl"))
        yield group
        failed = False
    finally:
        heartbeat.stop(failed=failed)
        if not failed or group.gpu_group is None:  # NCCL would wait for sums that will never be complete
            dist.destroy_process_group()


def _fresh_store(process: Rank) -> Any:
    """Torchrun's store keeps the addresses of earlier attempts, so rank 0 hands out a new prefix.

    Torchrun's count of restarts would not do: it differs between machines, and not between calls of `fit`.
    """
    if process.rendezvous:
        return _stores.FileStore(process.rendezvous, process.size)
    store, _, _ = next(_stores.rendezvous("env://", process.rank, process.size, timeout=_RENDEZVOUS_TIME))
    store = _stores.PrefixStore("seqsmith", store)
    ticket, deadline = store.add("tickets", 1), time.monotonic() + _RENDEZVOUS_TIME.total_seconds()
    prefix = store.get(f"answer/{ticket}").decode() if process.rank else str(ticket)
    store.add(f"{prefix}/present", 1)
    while not process.rank and store.add(f"{prefix}/present", 0) < process.size:
        if time.monotonic() > deadline:
            raise RuntimeError("one has not started")
        for waiting in range(max(ticket - process.size, 1), store.add("tickets", 0) + 1):
            store.set(f"answer/{waiting}", prefix)
        time.sleep(0.05)
    return _stores.PrefixStore(prefix, store)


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


def run_in_processes(train: Callable[[Rank], object], count: int) -> None:
    """PyTorch starts the workers on this machine, and stops them all if one dies. `train` is pickled."""
    ours, theirs = zip(*(Pipe() for _ in range(count)), strict=True)

    def forward(number: int) -> None:
        for pipe in ours:  # Windows cannot send a signal to one process
            pipe.send(number)

    with tempfile.TemporaryDirectory(prefix="seqsmith-") as folder, Interrupts(forward) as interrupts:
        with _clean_start():
            workers = start_processes(_worker, (train, theirs, f"{folder}/rendezvous"), count, join=False)
        try:
            while not workers.join(grace_period=_GRACE_SECONDS):
                pass
            return
        except ProcessExitedException as error:
            rank, status = error.error_index, error.exit_code  # of the first to fail
            statuses = [worker.exitcode for worker in workers.processes]
        finally:
            for worker in workers.processes:
                worker.kill()

    for number in (signal.SIGINT, signal.SIGTERM):
        if interrupts.received == number or status == 128 + number:
            interrupts.leave(number)
    if status < 0:
        cause = f"{rank} was killed by signal {-status}"
    elif reports := [pipe.recv() for pipe in ours if pipe.poll()]:
        raise errors.rebuild(*min(reports)[1:])  # the first error is the cause of the others
    elif min(statuses) < 0:
        cause = f"{statuses.index(min(statuses))} stopped answering"
    else:
        cause = f"{rank} stopped with status {status}"
    raise TrainingError(
        f"training process {cause}, so all have stopped. Give the same command again to resume"
    )


@contextmanager
def _clean_start() -> Iterator[None]:
    """Workers must not run the caller's script, import from its folder, or meet Ctrl-C while they load."""
    with ExitStack() as stack:
        stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = ModuleType("__main__")
        # The worker of a Pool is a daemon, which may have no children lest they outlive it. Ours do not.
        caller = current_process()
        stack.callback(setattr, caller, "daemon", caller.daemon)
        caller.daemon = False
        if "PYTHONSAFEPATH" not in os.environ:
            stack.callback(os.environ.pop, "PYTHONSAFEPATH")
            os.environ["PYTHONSAFEPATH"] = _OURS
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _worker(rank: int, train: Callable[[Rank], object], pipes: list[Connection], rendezvous: str) -> None:
    global _parent
    _parent = pipes[rank]
    if os.environ["PYTHONSAFEPATH"] == _OURS:
        del os.environ["PYTHONSAFEPATH"]
    interfaces = psutil.net_if_addrs().items()
    loopback = next(name for name, found in interfaces if any(each.address == "127.0.0.1" for each in found))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    show_warnings_plainly()

    def listen_and_train() -> None:
        signal.signal(signal.SIGINT, _interrupt_once)
        threading.Thread(target=_listen, daemon=True).start()
        train(Rank(rank, len(pipes), rank, len(pipes), rendezvous))

    end_worker_after(listen_and_train)


def end_worker_after(action: Callable[[], object]) -> NoReturn:
    """Nothing further up the stack runs: in a user's program, that is the parent's to do."""
    status = 1
    try:
        action()
        status = 0
    except SeqsmithError as error:
        _parent.send((time.monotonic(), type(error).__name__, str(error)))
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except SystemExit as stop:  # SIGTERM
        status = stop.code if isinstance(stop.code, int) else 1
    except Exception:
        traceback.print_exc()
    finally:
        with suppress(OSError, AttributeError):  # the output may be closed
            sys.stdout.flush()
        os._exit(status)


def _listen() -> None:
    with suppress(EOFError, OSError):
        while True:
            signal.raise_signal(_parent.recv())
    os._exit(1)  # the parent is gone, however it went; whatever was saved is whole


def _interrupt_once(*_: object) -> None:
    # Ctrl-C comes twice: from the terminal, and from the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
