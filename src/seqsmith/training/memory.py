"""Works through a batch in parts that fit in memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from seqsmith.training.task import cut

# After this many batches without trouble, larger parts are tried again: the cause may have been one
# long example, or another program.
_RETRY_AFTER = 200

_splitting = ContextVar("splitting", default=True)


@contextmanager
def no_splitting() -> Iterator[None]:
    """Within this, running out of memory is an error. A CUDA graph would replay a split or a skip forever."""
    token = _splitting.set(False)
    try:
        yield
    finally:
        _splitting.reset(token)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    signs = (
        "out of memory",
        "can't allocate memory",
        "not enough memory",
        "ALLOC_FAILED",
        "ALLOCATION_FAILED",
    )
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


class Splitter:
    def __init__(self, parts: int = 1) -> None:
        self._parts = parts
        self._calm_batches = 0
        self.row_limit: int | None = None  # set once memory has run out

    def run(self, rows: range, work: Callable[[range], None]) -> int:
        """Calls `work`, which must leave no trace when it fails, on parts that cover `rows`.

        A part that runs out of memory is halved. Returns how many single rows had to be skipped.
        """
        self._calm_batches += 1
        if self.row_limit and self._calm_batches % _RETRY_AFTER == 0:
            self.row_limit = 2 * self.row_limit if 2 * self.row_limit < len(rows) else None
        parts = max(self._parts, math.ceil(len(rows) / self.row_limit) if self.row_limit else 1)
        pending = [part for part in reversed(cut(rows, min(parts, len(rows)))) if part]
        skipped, limit = 0, self.row_limit
        while pending:
            part = pending.pop()
            if _fits(work, part):
                continue
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()
            self._calm_batches = 0
            if len(part) == 1:
                skipped += 1
            else:
                pending += reversed(cut(part, 2))
                limit = min(limit or len(part), math.ceil(len(part) / 2))
        if not skipped:  # an example too large on its own says nothing about the rest
            self.row_limit = limit
        return skipped


def _fits(work: Callable[[range], None], part: range) -> bool:
    # A function of its own: the failed attempt's tensors are freed only when its traceback is.
    try:
        work(part)
    except (RuntimeError, MemoryError) as error:
        if not (is_out_of_memory(error) and _splitting.get()):
            raise
        return False
    return True
