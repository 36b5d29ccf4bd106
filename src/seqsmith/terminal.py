"""Messages for a person, on standard error."""

import re
import sys
import warnings
from contextlib import suppress
from typing import Any

from seqsmith.errors import SeqsmithWarning

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spells out control characters: users' text must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def tell(text: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose a run
        print(printable(text), file=sys.stderr, flush=True)


def show_warnings_plainly() -> None:
    """For programs that own the process: Seqsmith's warnings lose their file and line."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, SeqsmithWarning):
            tell(f"warning: {message}")
        else:
            usual(message, category, *place, **more)

    warnings.showwarning = show
    warnings.simplefilter("default", SeqsmithWarning)
