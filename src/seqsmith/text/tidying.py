"""What only looks empty, and the switch that reads a file without the tidying that came after format 1."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# NUL, DOS's end of file, the soft hyphen, and marks of no width. str.strip knows none of them.
INVISIBLE = "\0\x1a\xad\u200b\u200c\u200d\u200e\u200f\u2060"
_BLANK = re.compile(rf"[\s{INVISIBLE}]*+")

_is_tidy = ContextVar("is_tidy", default=True)


def is_tidy() -> bool:
    """A rule that changes what a readable file gives must ask this, or runs on such files cannot resume."""
    return _is_tidy.get()


@contextmanager
def untidily() -> Iterator[None]:
    token = _is_tidy.set(False)
    try:
        yield
    finally:
        _is_tidy.reset(token)


def looks_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))


def without_fence(text: str) -> str:
    """Text that was copied with Markdown's code fence around it. Its lines keep their numbers."""
    opening = re.match(r"(\s*+)```\w*+ *+(?=\n)", text)
    if not opening or not (body := text[opening.end() :].rstrip()).endswith("\n```"):
        return text
    return opening[1] + body.removesuffix("```")
