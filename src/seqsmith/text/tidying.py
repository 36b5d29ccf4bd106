"""What only looks empty, or came with copying a text."""

import re

# NUL, DOS's end of file, the soft hyphen, and marks of no width. str.strip knows none of them.
INVISIBLE = "\0\x1a\xad\u200b\u200c\u200d\u200e\u200f\u2060"
_BLANK = re.compile(rf"[\s{INVISIBLE}]*+")


def looks_blank(text: str) -> bool:
    return bool(_BLANK.fullmatch(text))


def without_fence(text: str) -> str:
    """Text that was copied with Markdown's code fence around it. Its lines keep their numbers."""
    opening = re.match(r"(\s*+)```\w*+ *+(?=\n)", text)
    if not opening or not (body := text[opening.end() :].rstrip()).endswith("\n```"):
        return text
    return opening[1] + body.removesuffix("```")
