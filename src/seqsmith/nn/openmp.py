"""PyTorch's OpenMP workers, which the native kernels borrow, and which must not spin on a busy machine."""

import ctypes
import functools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

_FIRST_LOOK, _LOOK_EVERY = 0.02, 0.25  # seconds
# The machine is busy if our threads, together, spend this share of the time in the queue for a core.
_MOST_QUEUED = 0.15
_LEAST_IDLE = 0.08  # of one core, before the workers spin again

crowded = threading.Event()  # set while the machine is busy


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


@contextmanager
def elementwise() -> Iterator[None]:
    """For operations that round alike on any threads: on a busy machine, they wait for no worker."""
    threads, is_crowded = torch.get_num_threads(), crowded.is_set()
    if is_crowded:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if is_crowded:
            torch.set_num_threads(threads)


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
    crowded.set()
    while next(looks, False):
        pass
    crowded.clear()


def _looks(ended: threading.Event) -> Iterator[bool]:
    """Whether the machine is busy, every so often."""
    pause, is_busy = _FIRST_LOOK, False
    then, before, idle_before = time.monotonic(), _queued_seconds(), _idle_seconds()
    while not ended.wait(pause):
        now, queued, idle = time.monotonic(), _queued_seconds(), _idle_seconds()
        waited = sum(seconds - before.get(thread, 0) for thread, seconds in queued.items())
        # While the workers sleep, our one thread may have a core to itself though no other is free.
        is_full = is_busy and idle - idle_before < _LEAST_IDLE * (now - then)
        yield (is_busy := is_full or waited > _MOST_QUEUED * (now - then))
        pause, then, before, idle_before = min(2 * pause, _LOOK_EVERY), now, queued, idle


def _idle_seconds() -> float:
    """Of the cores that this process may use."""
    cores = os.sched_getaffinity(0)
    return sum(times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores)


def _queued_seconds() -> dict[Path, float]:
    """How long each thread has waited for a core. Only Linux tells."""
    seconds = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            seconds[path] = int(path.read_bytes().split()[1]) / 1e9
    return seconds
