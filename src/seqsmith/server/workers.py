"""Shares the cores among requests, in favour of those that have used the least.

A request's work is a generator that yields often. It runs a turn at a time, so no thread waits for a client.
Within a turn the native core pauses every few milliseconds: there it makes way, or stops for good.
"""

import asyncio
import ctypes
import functools
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from starlette.requests import ClientDisconnect, Request

from seqsmith import _core
from seqsmith.errors import collect_warnings
from seqsmith.machine import while_waiting
from seqsmith.settings import spelling

Work = Iterator[bytes]  # the parts of an answer's body; an empty part only offers a place to pause

_TURN_SECONDS = 0.02
_LONG_SECONDS = 0.05
_LOOK_SECONDS = 0.1  # between looks at whether the client is still there
# A request falls a rank each time that its seconds double. Those of the last rank wait for the end of each
# other's turns: a search that has paused keeps its memory, so only a few may get far.
_RANK_SECONDS, _LAST_RANK = 0.01, 6
_DELAY_SECONDS = 1
_M_ARENA_MAX = -8  # from malloc.h


class _Job:
    def __init__(self) -> None:
        self.seconds = self.thread_time = 0.0  # of processor time: in all, and its thread's when last counted
        self.turn_began = self.paused = 0.0
        self.may_run, self.abandoned = threading.Event(), False

    def place(self) -> tuple[int, float]:
        return min(int(self.seconds / _RANK_SECONDS).bit_length(), _LAST_RANK), self.turn_began


class Workers:
    """Each of up to `places` turns has a thread, and `count` of them run."""

    def __init__(self, count: int, places: int) -> None:
        self._count, self._new_pool = count, partial(ThreadPoolExecutor, places, "seqsmith-worker")
        self._pool, self._lock = self._new_pool(), threading.Lock()
        self._ready: set[_Job] = set()
        self._spare_until = 0.0

    async def turns(
        self, request: Request, work: Work, warnings: list[str], *, eager: bool = False
    ) -> AsyncIterator[bytes]:
        """What each turn wrote. With `eager`, the first part ends its turn: a stream shows at once."""
        loop, job, ended = asyncio.get_running_loop(), _Job(), False
        try:
            while not ended:
                turn = loop.run_in_executor(self._pool, self._take_turn, job, work, warnings, eager)
                while not (await asyncio.wait([turn], timeout=_LOOK_SECONDS))[0]:
                    await _require_client(request)
                written, ended = turn.result()
                if written:
                    eager = False
                    yield written
                if not ended:
                    await _require_client(request)
            if job.seconds < _LONG_SECONDS:
                self._spare_until = time.monotonic() + 1
        finally:
            turn.cancel()
            with self._lock:
                job.abandoned = True
                job.may_run.set()
            if job.seconds >= _LONG_SECONDS:
                self._pool = self._new_pool()  # the old threads end, and free their native buffers

    async def finish(self, request: Request, work: Work, warnings: list[str]) -> bytes:
        return b"".join([part async for part in self.turns(request, work, warnings)])

    def _take_turn(self, job: _Job, work: Work, warnings: list[str], eager: bool) -> tuple[bytes, bool]:
        def write() -> tuple[bytes, bool]:
            written, deadline = [], time.monotonic() + _TURN_SECONDS
            for part in work:
                written.append(part)
                if (eager and part) or time.monotonic() > deadline:
                    return b"".join(written), False
            return b"".join(written), True

        job.turn_began, job.thread_time = time.monotonic(), time.thread_time()
        spelling.set(lambda name: "max_tokens" if name == "length" else name)
        while_waiting.set(partial(self._pause, job, ready=False))
        try:
            self._pause(job)
            with collect_warnings(warnings):
                return _core.call_with_pauses(write, partial(self._pause, job))
        finally:
            self._arrange(job, ready=False)

    def _pause(self, job: _Job, ready: bool = True) -> None:
        self._arrange(job, ready)
        if ready:
            job.may_run.wait()
        if job.abandoned:
            raise ClientDisconnect

    def _arrange(self, job: _Job, ready: bool) -> None:
        """A newcomer starts at once, and the one that it displaces stops at its next pause."""
        now, used = time.monotonic(), time.thread_time()
        with self._lock:
            job.seconds, job.thread_time, job.paused = job.seconds + used - job.thread_time, used, now
            (self._ready.add if ready else self._ready.discard)(job)
            # While short requests keep coming, long ones leave them a core: a busy one is slow to get.
            for_long = max(self._count - (now < self._spare_until), 1)
            jobs = sorted(self._ready, key=_Job.place)
            first_long = next((each for each in jobs if each.seconds >= _LONG_SECONDS), None)
            for number, each in enumerate(jobs):
                starved = each is first_long and now - each.paused > _TURN_SECONDS
                cores = self._count if each.seconds < _LONG_SECONDS else for_long
                if number < cores or starved or each.abandoned:
                    each.may_run.set()
                else:
                    each.may_run.clear()


async def _require_client(request: Request) -> None:
    if await request.is_disconnected():
        raise ClientDisconnect


def release() -> None:
    with suppress(OSError, AttributeError, TypeError):  # another C library
        _c_library().malloc_trim(0)


def share_arenas() -> None:
    """Glibc would give each thread a heap of its own, whose end `release` cannot return."""
    with suppress(OSError, AttributeError, TypeError):
        _c_library().mallopt(_M_ARENA_MAX, 2)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class Releaser:
    def __init__(self) -> None:
        self._is_due = False

    def release_soon(self) -> None:
        """Many calls share one release, which follows them all."""
        if not self._is_due:
            self._is_due = True
            timer = threading.Timer(_DELAY_SECONDS, self._release)
            timer.daemon = True
            timer.start()

    def _release(self) -> None:
        self._is_due = False
        release()
