"""What a person or a script reads: messages on standard error, and results as plain text."""

import re
import sys
import warnings
from contextlib import suppress
from typing import Any

from seqsmith.errors import SeqsmithWarning

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_CONTROL_BUT_LAYOUT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # spares tabs and line feeds
# A number, a lone sign, or a sign before plain words (-LRB-, +ve) names no cell and calls nothing.
_FORMULA = re.compile(
    r"""[\s"]*+(?:=(?!=*$)|[-+@](?!(?:\d*[.,])?\d+(?:e[-+]?\d+)?%?$|(?:[^\W\d]|[-+ .,?<>])*$))""",
    re.IGNORECASE,
)


def printable(text: str) -> str:
    """Spells out control characters: users' text must not steer the terminal."""
    return _CONTROL_BUT_LAYOUT.sub(lambda match: repr(match[0])[1:-1], text)


def tell(text: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose a run
        print(printable(text), file=sys.stderr, flush=True)


def write(text: str) -> None:
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def show_warnings_plainly() -> None:
    """For programs that own the process: Seqsmith's warnings lose their file and line."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *location: Any, **more: Any) -> None:
        if issubclass(category, SeqsmithWarning):
            tell(f"warning: {message}")
        else:
            usual(message, category, *location, **more)

    warnings.showwarning = show
    warnings.simplefilter("default", SeqsmithWarning)


def as_line(text: str) -> str:
    """Spells out tabs, line breaks and other control characters, as \\t, \\n and \\x1b."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def as_cell(text: str) -> str:
    """Also puts an apostrophe before what a spreadsheet would compute."""
    text = as_line(text)
    return f"'{text}" if _FORMULA.match(text) else text
