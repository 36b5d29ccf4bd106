"""`--processes N`: PyTorch starts the workers on this machine, and stops them all if one dies."""

import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from types import ModuleType
from typing import NoReturn

import psutil
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from seqsmith import errors
from seqsmith.errors import SeqsmithError, TrainingError
from seqsmith.terminal import show_warnings_plainly
from seqsmith.training.job import Interrupts, Rank

# Once one worker has failed, the others get this long before SIGTERM, and as long again before SIGKILL.
_GRACE_SECONDS = 5
_OURS = "seqsmith"  # any value turns PYTHONSAFEPATH on
_parent: Connection  # in a worker


def run_in_processes(train: Callable[[Rank], object], count: int) -> None:
    """`train` reaches each worker through a pipe."""
    ours, theirs = zip(*(Pipe() for _ in range(count)), strict=True)

    def forward(number: int) -> None:
        for pipe in ours:  # Windows cannot send a signal to one process
            pipe.send(number)

    with tempfile.TemporaryDirectory(prefix="seqsmith-") as folder, Interrupts(forward) as interrupts:
        with _clean_start():
            workers = start_processes(_work, (train, theirs, f"{folder}/meeting"), count, join=False)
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
        if "PYTHONSAFEPATH" not in os.environ:
            stack.callback(os.environ.pop, "PYTHONSAFEPATH")
            os.environ["PYTHONSAFEPATH"] = _OURS
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _work(rank: int, train: Callable[[Rank], object], pipes: list[Connection], meeting: str) -> None:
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
        train(Rank(rank, len(pipes), rank, len(pipes), meeting))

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
