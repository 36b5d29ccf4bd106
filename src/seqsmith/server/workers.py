"""Shares the cores among requests, in favour of those that have used the least.

A request's work is a generator that yields often. It runs a turn at a time, so no thread waits for a client.
Within a turn the native core pauses every few milliseconds: there it makes way, or stops for good.
Requests that wait with the same batch key share a turn, and their steps run as one batch.
"""

import asyncio
import ctypes
import functools
import threading
import time
from collections.abc import AsyncIterator, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial

from starlette.requests import ClientDisconnect, Request

from seqsmith import _core
from seqsmith.errors import collect_warnings, spelling
from seqsmith.machine import while_waiting
from seqsmith.tasks.model import Step

# The parts of an answer's body, where an empty one only offers a place to pause; and steps to run in between.
Work = Iterator[bytes | Step]

_TURN_SECONDS = 0.02
_LONG_SECONDS = 0.05
_LOOK_SECONDS = 0.1  # between looks at whether the client is still there
# A request falls a rank each time that its seconds double. Those of the last rank wait for the end of each
# other's turns: a search that has paused keeps its memory, so only a few may get far.
_RANK_SECONDS, _LAST_RANK = 0.01, 6
_LARGEST_BATCH = 48
_DELAY_SECONDS = 1
_M_ARENA_MAX = -8  # from malloc.h


class _Job:
    """One request's work."""

    def __init__(self, work: Work, warnings: list[str], eager: bool) -> None:
        self._work, self._warnings, self._eager = work, warnings, eager
        self._loop, self._turn_over = asyncio.get_running_loop(), asyncio.Event()
        self._next_look = self._loop.time() + _LOOK_SECONDS
        self._written: list[bytes] = []
        self._error: BaseException | None = None
        self.seconds = 0.0  # of processor time
        self.ended = self.abandoned = False

    def next_step(self, deadline: float) -> Step | None:
        """Works up to its next step. None means that its turn is over."""
        if self.abandoned:
            return None
        try:
            with collect_warnings(self._warnings):
                for part in self._work:
                    if isinstance(part, Step):
                        return part
                    self._written.append(part)
                    if self._eager and part:
                        self._eager = False
                        return None
                    if time.monotonic() > deadline:
                        return None
            self.ended = True
        except Exception as error:
            self._error = error
        return None

    def end_turn(self, error: BaseException | None = None) -> None:
        self._error = self._error or error
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._turn_over.set)

    async def written(self, request: Request) -> bytes:
        """Waits for the end of its turn."""
        while not self._turn_over.is_set():
            try:
                async with asyncio.timeout_at(self._next_look):
                    await self._turn_over.wait()
            except TimeoutError:
                if await request.is_disconnected():
                    raise ClientDisconnect from None
                self._next_look = self._loop.time() + _LOOK_SECONDS
        self._turn_over.clear()
        if self._error:
            raise self._error
        written, self._written = self._written, []
        return b"".join(written)


class _Turn:
    """A spell on one thread, for one job or a batch of them. Each leaves when its own part is over."""

    def __init__(self, job: _Job) -> None:
        self.jobs, self.seconds = [job], job.seconds
        self.began = self.paused = time.monotonic()
        self.thread_time = 0.0  # when last counted
        self.may_run = threading.Event()

    @property
    def abandoned(self) -> bool:
        return all(job.abandoned for job in self.jobs)

    def place(self) -> tuple[int, float]:
        return _rank(self.seconds), self.began

    def count_time(self) -> None:
        """Divides the processor time since the last call among the jobs."""
        before, self.thread_time = self.thread_time, time.thread_time()
        share = (self.thread_time - before) / max(len(self.jobs), 1)
        self.seconds += share
        for job in self.jobs:
            job.seconds += share

    def run(self) -> None:
        deadline = time.monotonic() + _TURN_SECONDS
        while self.jobs:
            steps = {job: job.next_step(deadline) for job in self.jobs}
            self.count_time()
            self.jobs = [job for job, step in steps.items() if step]
            for job, step in steps.items():
                if not step:
                    job.end_turn()
            if batch := list(filter(None, steps.values())):
                batch[0].run([step.part for step in batch])


class Workers:
    """Each of up to `places` turns has a thread, and `count` of them run."""

    def __init__(self, count: int, places: int) -> None:
        self._count, self._new_pool = count, partial(ThreadPoolExecutor, places, "seqsmith-worker")
        self._pool, self._lock = self._new_pool(), threading.Lock()
        self._jobs: set[_Job] = set()
        self._ready: set[_Turn] = set()
        self._joinable: dict[Hashable, _Turn] = {}  # turns that have not begun, by batch key and rank
        self._spare_until = 0.0

    async def turns(
        self,
        request: Request,
        work: Work,
        warnings: list[str],
        batch_key: Hashable = None,
        *,
        eager: bool = False,
    ) -> AsyncIterator[bytes]:
        """What each turn wrote. With `eager`, the first part ends its turn: a stream shows at once."""
        job = _Job(work, warnings, eager)
        self._jobs.add(job)
        try:
            while not job.ended:
                turn = self._enter(job, batch_key)
                if written := await job.written(request):
                    yield written
            if job.seconds < _LONG_SECONDS:
                self._spare_until = time.monotonic() + 1
        finally:
            self._jobs.remove(job)
            with self._lock:
                job.abandoned = True
                if turn.abandoned:
                    turn.may_run.set()
            if job.seconds >= _LONG_SECONDS:
                self._pool = self._new_pool()  # the old threads end, and free their native buffers

    async def finish(
        self, request: Request, work: Work, warnings: list[str], batch_key: Hashable = None
    ) -> bytes:
        return b"".join([part async for part in self.turns(request, work, warnings, batch_key)])

    def _enter(self, job: _Job, batch_key: Hashable) -> _Turn:
        """No turn waits to be filled: a batch is whoever has come by the time that a worker is free."""
        key = job if batch_key is None else (batch_key, _rank(job.seconds))
        most = min(len(self._jobs) / self._count, _LARGEST_BATCH)  # so that every worker gets a share
        with self._lock:
            if (turn := self._joinable.get(key)) and len(turn.jobs) < most:
                turn.jobs.append(job)
                return turn
            turn = self._joinable[key] = _Turn(job)
        self._pool.submit(Context().run, self._take, turn, key)  # an idle thread then keeps no model alive
        return turn

    def _take(self, turn: _Turn, key: Hashable) -> None:
        turn.thread_time = time.thread_time()
        spelling.set(lambda name: "max_tokens" if name == "length" else name)
        while_waiting.set(partial(self._pause, turn, ready=False))
        try:
            self._arrange(turn, ready=True)
            turn.may_run.wait()
            with self._lock:
                if self._joinable.get(key) is turn:
                    del self._joinable[key]
            _core.call_with_pauses(turn.run, partial(self._pause, turn))
        except BaseException as error:
            for job in turn.jobs:
                job.end_turn(error)
        finally:
            self._arrange(turn, ready=False)

    def _pause(self, turn: _Turn, ready: bool = True) -> None:
        self._arrange(turn, ready)
        if ready:
            turn.may_run.wait()
        if turn.abandoned:
            raise ClientDisconnect

    def _arrange(self, turn: _Turn, ready: bool) -> None:
        """A newcomer starts at once, and the one that it displaces stops at its next pause."""
        with self._lock:
            turn.count_time()
            turn.paused = now = time.monotonic()
            (self._ready.add if ready else self._ready.discard)(turn)
            # While short requests keep coming, long ones leave them a core: a busy one is slow to get.
            for_long = max(self._count - (now < self._spare_until), 1)
            turns = sorted(self._ready, key=_Turn.place)
            first_long = next((each for each in turns if each.seconds >= _LONG_SECONDS), None)
            for number, each in enumerate(turns):
                starved = each is first_long and now - each.paused > _TURN_SECONDS
                cores = self._count if each.seconds < _LONG_SECONDS else for_long
                if number < cores or starved or each.abandoned:
                    each.may_run.set()
                else:
                    each.may_run.clear()


def _rank(seconds: float) -> int:
    return min(int(seconds / _RANK_SECONDS).bit_length(), _LAST_RANK)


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
