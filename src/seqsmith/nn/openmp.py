"""PyTorch's OpenMP workers, which the native kernels borrow, and which must not spin on a busy machine."""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_FIRST_LOOK, _LOOK_EVERY = 0.02, 0.25  # seconds
# The machine is busy if our threads, together, spend this share of the time in the queue for a core.
_MOST_QUEUED = 0.15


@functools.cache
def entry_address() -> int:
    """Of GOMP_parallel; 0 if PyTorch has no OpenMP."""
    try:
        # A look-up in a loaded library also searches those that it links to.
        entry = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


@contextmanager
def sharing_cores(threads: int) -> Iterator[None]:
    """Within this, waiting workers sleep while other programs want the cores, and else spin.

    Spinning is faster on an idle machine. On a busy one, it makes each meeting of the threads last a whole
    time slice. No result depends on the choice.
    """
    if threads == 1 or not entry_address() or not _queued_seconds():
        yield
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch(threads: int, ended: threading.Event) -> None:
    looks = _looks(ended)
    for is_busy in looks:
        if is_busy:
            holder = threading.Thread(target=_hold_idle_team, args=(threads, looks), daemon=True)
            holder.start()
            holder.join()


def _hold_idle_team(threads: int, looks: Iterator[bool]) -> None:
    """Until the machine is idle. The team ends with the thread that started it.

    GNU OpenMP reads its settings only once, but it stops spinning while its threads outnumber the cores.
    """
    start = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)(
        entry_address()
    )
    nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
    start(nothing, None, max(len(os.sched_getaffinity(0)) - threads, 0) + 2, 0)
    while next(looks, False):
        pass


def _looks(ended: threading.Event) -> Iterator[bool]:
    """Whether the machine is busy, every so often."""
    pause, then, before = _FIRST_LOOK, time.monotonic(), _queued_seconds()
    while not ended.wait(pause):
        now, queued = time.monotonic(), _queued_seconds()
        waited = sum(seconds - before.get(thread, 0) for thread, seconds in queued.items())
        yield waited > _MOST_QUEUED * (now - then)
        pause, then, before = min(2 * pause, _LOOK_EVERY), now, queued


def _queued_seconds() -> dict[Path, float]:
    """How long each thread has waited for a core. Only Linux tells."""
    seconds = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            seconds[path] = int(path.read_bytes().split()[1]) / 1e9
    return seconds
