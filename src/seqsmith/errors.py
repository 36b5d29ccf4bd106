"""The errors that a user can mend. Each message names the cause and the remedy."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
# The server spells settings as the fields of its requests.
spelling: ContextVar[Callable[[str], str]] = ContextVar(
    "spelling", default=lambda name: "--" + name.rstrip("_").replace("_", "-")
)


class SeqsmithError(Exception):
    """Base of every error that Seqsmith raises on purpose."""

    def __init__(self, message: str = "", setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting  # the name of the one at fault, if there is one


class DataError(SeqsmithError):
    """An input file or text cannot be used."""


class SettingError(SeqsmithError):
    """A setting is unknown, out of range or at odds with another."""


class ModelError(SeqsmithError):
    """A model file is missing, damaged or of the wrong kind."""


class NewerFormatError(ModelError):
    """Unlike a damaged file, one from a later release must never be passed over or replaced."""


class DeviceError(SeqsmithError):
    """The device or instruction set that was asked for is not there."""


class StorageError(SeqsmithError):
    """A file could not be written. What was saved before is intact."""


class RunError(SeqsmithError):
    """The run folder is in use, or belongs to other settings or data."""


class TrainingError(SeqsmithError):
    """Training began but cannot go on."""


class TaskError(SeqsmithError):
    """A custom task does not keep to the protocol."""


class SeqsmithWarning(UserWarning):
    """Something was skipped, guessed or repaired, and the work went on."""


def flag(name: str) -> str:
    """How messages name a setting."""
    return spelling.get()(name)


def with_flags(message: str) -> str:
    """A message of the native core, which marks the names of settings."""
    return "".join(flag(part) if place % 2 else part for place, part in enumerate(message.split("\x01")))


def from_core(fault: int, message: str, setting: str) -> SeqsmithError:
    """Called by the native core, with a `Fault` of native/runtime/error.h."""
    return (DataError, SettingError, ModelError, NewerFormatError)[fault](
        with_flags(message), setting or None
    )


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """This thread's warnings go to the list instead. `warnings.catch_warnings` would take all threads'."""
    token = _collected.set(messages)
    try:
        yield
    finally:
        _collected.reset(token)


def warn(message: str) -> None:
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    # Not warnings.warn, which remembers every distinct message: a service's memory would grow for ever.
    caller = sys._getframe(1)
    warnings.warn_explicit(message, SeqsmithWarning, caller.f_code.co_filename, caller.f_lineno, "seqsmith")


def rebuild(kind: str, message: str) -> SeqsmithError:
    """The error that another process reported by its class's name."""
    kinds: list[type[SeqsmithError]] = [*SeqsmithError.__subclasses__(), NewerFormatError]
    # The other errors further down are kinds of DataError.
    return next((error for error in kinds if error.__name__ == kind), DataError)(message)
