"""A training command as plain data, a process's rank, and the signals that stop it. None needs PyTorch."""

import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, Self

from seqsmith.data.sources import DataRules, Source
from seqsmith.errors import SettingError
from seqsmith.modelfile import ModelFile
from seqsmith.training.settings import TrainingSettings


@dataclass(frozen=True)
class Job:
    task: str
    data: Source
    valid: Source | None
    out: Path
    given: dict[str, Any]  # only the settings that the user gave
    restart: bool
    started: float  # by time.monotonic(), which all processes on a machine share
    rules: DataRules = field(default_factory=DataRules)
    settings_type: type[TrainingSettings] = TrainingSettings
    check_model: Callable[[ModelFile], object] = ModelFile.check_finite  # raises ModelError


@dataclass(frozen=True)
class Rank:
    """This process among those that train together."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    rendezvous: str | None = None  # a file that all can reach; torchrun has its own store

    def must_start(self, processes: int) -> bool:
        """Whether `--processes` calls for workers, which torchrun has not started already."""
        if self.size > 1 and processes not in (1, self.size, self.local_size):
            raise SettingError(f"torchrun has started {self.size} processes; drop --processes {processes}")
        return processes > 1 and self.size == 1

    @classmethod
    def from_environment(cls) -> Self:
        """As torchrun describes it."""
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls()
        defaults = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        rank, size, local_rank, local_size = (int(os.getenv(*pair)) for pair in defaults.items())
        return cls(rank, size, local_rank, local_size)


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
