"""Gives freed memory back to the system. Glibc would keep all that the busiest moment needed."""

import ctypes
import functools
import threading
from contextlib import suppress

_DELAY_SECONDS = 1


def release() -> None:
    with suppress(OSError, AttributeError, TypeError):  # another C library
        _c_library().malloc_trim(0)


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
