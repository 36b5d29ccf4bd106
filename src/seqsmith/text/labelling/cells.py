"""Reads the lists inside a table's cells."""

import ast
import json
import re
import warnings
from contextlib import suppress

from seqsmith.text.json_rows import Listed

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d+)?")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")


def as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, pandas or NumPy writes it into a cell."""
    if isinstance(cell, Listed):
        return cell.items
    if not _LIST.fullmatch(cell.strip()):
        return None
    with suppress(SyntaxError, ValueError):
        return [_unquoted(item) for item in _ITEM.findall(cell)]
    return None


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1] if item[0] in "'\"" else item
    with suppress(ValueError):
        return str(json.loads(item))  # first, because it joins the halves of a surrogate pair
    with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
        return str(ast.literal_eval(item))
