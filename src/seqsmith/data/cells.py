"""What a cell holds, as text or as a list. Cells are strings or, from JSON, Arrow and frames, any value."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from seqsmith import _core
from seqsmith.errors import DataError

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d+)?")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")
_SURROGATE = re.compile("[\ud800-\udfff]")

one_line = _core.one_line  # normalised, with no white space or padding at its ends and no line break inside


def as_string(cell: Any) -> str:
    """Numbers and truth values as JSON writes them; nothing for a missing value."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # pandas writes a missing text as NaN
        return ""
    is_json = isinstance(cell, bool | list | dict)
    return json.dumps(cell, ensure_ascii=False, default=str) if is_json else str(cell)


def cell_text(cell: Any, place: str) -> str:
    """A list of tokens is joined by spaces. Nothing else is changed."""
    if isinstance(cell, list | dict | bytes):
        items = as_list(cell)
        if items is None or (len(items) > 1 and any(" " in item.strip() for item in items)):
            raise DataError(
                f"{place}: {cell!s:.80} is neither a text nor a list of tokens. Choose another column, or "
                "give each text a record of its own"
            )
        cell = " ".join(items)
    text = as_string(cell)
    if not text.isascii() and (surrogate := _SURROGATE.search(text)):  # no model file can hold one
        raise DataError(
            f"{place} holds the lone surrogate {surrogate[0]!r}, which is not a character. Remove it"
        )
    return text


def as_list(cell: Any) -> list[str] | None:
    """The items of a flat list, also as JSON, pandas or NumPy writes one into a cell."""
    if isinstance(cell, list):
        return None if any(isinstance(own, list | dict) for own in cell) else list(map(as_string, cell))
    if isinstance(cell, str) and "[" in cell and _LIST.fullmatch(cell.strip()):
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


def width_of(cells: Sequence[Any]) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(cells)
    while width and not (own if type(own := cells[width - 1]) is str else as_string(own)).strip():
        width -= 1
    return width
