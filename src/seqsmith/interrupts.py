"""Holds back Ctrl-C and SIGTERM until it is safe to stop."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, Self


class Interrupts:
    """Within the block, the signals only set `received` and call `forward`."""

    def __init__(self, forward: Callable[[int], None] = lambda number: None) -> None:
        self.received = 0
        self._forward = forward
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            self._handlers = {
                number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        self._forward(number)

    @staticmethod
    def leave(number: int) -> NoReturn:
        """Stops the way that the signal would have."""
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
