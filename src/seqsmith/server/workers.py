"""Runs requests on a few threads, a short turn at a time.

A request's work is a generator that yields often. So a long request lets short ones through, one whose
client has left is simply not continued, and no thread ever waits for a client.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import ClientDisconnect, Request

from seqsmith.errors import collect_warnings

Work = Iterator[bytes]  # the parts of an answer's body; an empty part only offers a place to pause

_TURN_SECONDS = 0.02
# In one call to a model: enough to fill its batches, and soon over.
SYMBOLS_AT_ONCE = 2048


class Workers:
    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, "seqsmith-worker")

    async def turns(
        self, request: Request, work: Work, warnings: list[str], *, eager: bool = False
    ) -> AsyncIterator[bytes]:
        """What each turn wrote. With `eager`, the first part ends its turn: a stream shows at once."""
        loop = asyncio.get_running_loop()
        while True:
            written, ended = await loop.run_in_executor(self._pool, _take_turn, work, warnings, eager)
            if written:
                eager = False
                yield written
            if ended:
                return
            if await request.is_disconnected():
                raise ClientDisconnect

    async def finish(self, request: Request, work: Work, warnings: list[str]) -> bytes:
        return b"".join([part async for part in self.turns(request, work, warnings)])


def parts(costs: Sequence[int]) -> Iterator[slice]:
    """Divides inputs, by their symbols, among calls to a model."""
    first = total = 0
    for end, cost in enumerate(costs, start=1):
        total += cost
        if total >= SYMBOLS_AT_ONCE or end == len(costs):
            yield slice(first, end)
            first, total = end, 0


def _take_turn(work: Work, warnings: list[str], eager: bool) -> tuple[bytes, bool]:
    written, deadline = [], time.monotonic() + _TURN_SECONDS
    with collect_warnings(warnings):
        for part in work:
            written.append(part)
            if (eager and part) or time.monotonic() > deadline:
                return b"".join(written), False
    return b"".join(written), True
