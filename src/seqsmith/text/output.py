"""Results as plain text, which a script, a spreadsheet or a terminal reads."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A number, a lone sign, or a sign before plain words (-LRB-, +ve) names no cell and calls nothing.
_FORMULA = re.compile(
    r"""[\s"]*+(?:=(?!=*$)|[-+@](?!(?:\d*[.,])?\d+(?:e[-+]?\d+)?%?$|(?:[^\W\d]|[-+ .,?<>])*$))""",
    re.IGNORECASE,
)


def as_line(text: str) -> str:
    """Spells out tabs, line breaks and other control characters, as \\t, \\n and \\x1b."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def as_cell(text: str) -> str:
    """Also puts an apostrophe before what a spreadsheet would compute."""
    text = as_line(text)
    return f"'{text}" if _FORMULA.match(text) else text
