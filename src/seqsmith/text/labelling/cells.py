"""What the readers share about a table's cells: lists inside them, and unusual names above them."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from seqsmith.errors import DataError
from seqsmith.text.tables import LONGEST_TITLE, Column, as_name

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d+)?")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")
_STRING_OR_LIST = re.compile(rf"{_STRING}|(?<=:)\s*({_LIST.pattern})")
_PLAINEST = 3  # of a column's usual names
_TOP_CHARACTERS = 4000


def as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, pandas or NumPy writes it into a cell."""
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
    return str(ast.literal_eval(item))


def with_lists_as_cells(json_text: str) -> str:
    """Quotes each list that is a value, for `as_list`. A table would join its items with spaces."""
    return _STRING_OR_LIST.sub(
        lambda found: json.dumps(found[1]) + "\n" * found[0].count("\n") if found[1] else found[0], json_text
    )


def is_name(cell: str) -> bool:
    """Could stand in a header."""
    return bool(re.fullmatch(r"[^\W\d][\w.-]*(?: \w+)?", cell.strip()))


def top_rows(text: str) -> list[list[str]]:
    """The cells of the lines that may be a header, whatever the separator, in lower case."""
    lines = list(filter(str.strip, text[:_TOP_CHARACTERS].casefold().split("\n")))[: LONGEST_TITLE + 1]
    return [list(filter(None, (cell.strip(' "') for cell in re.split("[\t,;|]", line)))) for line in lines]


def with_unusual_name(text: str, columns: Sequence[Column]) -> list[Column]:
    """In a header such as `text,gold`, the one name that is not known is that of the remaining column."""
    first = next((cells for cells in top_rows(text) if len(cells) > 1), [])
    names = list(map(as_name, first))
    odd = [name for name in names if not any(name in column.usual_names for column in columns)]
    # The vaguer names, such as `question` and `review`, are labels as well.
    lacking = [column for column in columns if not set(names) & set(list(column.usual_names)[:_PLAINEST])]
    if len(names) != len(columns) or len(odd) != 1 or len(lacking) != 1 or not is_name(odd[0]):
        return list(columns)
    return [column._replace(usual_names=odd) if column in lacking else column for column in columns]


def refuse_surrogates(place: str, *texts: str) -> None:
    """JSON and Python's strings can hold them, but no model file can."""
    if surrogate := re.search("[\ud800-\udfff]", "".join(texts)):
        raise DataError(
            f"{place} holds the lone surrogate {surrogate[0]!r}, which is not a character. Remove it"
        )
