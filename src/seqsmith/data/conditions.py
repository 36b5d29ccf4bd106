"""What an output depends on besides its source. native/text/conditions.h has the form of a condition."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.headers import Column
from seqsmith.errors import DataError

Symbol = tuple[int, str]  # a column, from 0, and a value in it

USUAL_NAMES = "condition language lang lang_code language_code locale dialect features feats msd"
MOST_COLUMNS, MOST_SYMBOLS = 16, 4096


def condition_columns(count: int) -> list[Column]:
    return [Column(f"condition{number if number > 1 else ''}", USUAL_NAMES) for number in range(1, count + 1)]


def symbols_of(condition: str) -> set[Symbol]:
    """An empty cell is the symbol ""."""
    return {
        (column, symbol)
        for column, cell in enumerate(condition.split("\t"))
        for symbol in set(map(str.strip, cell.split(";"))) - {""} or {""}
    }


def columns_of(symbols: Iterable[Symbol]) -> int:
    return max((column + 1 for column, _ in symbols), default=0)


def learn_conditions(conditions: Iterable[str], known: Sequence[Symbol] = ()) -> tuple[Symbol, ...]:
    """Those that are `known` keep their ids."""
    found: set[Symbol] = set()
    for condition in conditions:
        found |= symbols_of(condition)
        if len(found) > MOST_SYMBOLS:
            raise DataError(
                f"the conditions have over {MOST_SYMBOLS:,} values, such as {condition!r:.60}. "
                "A condition is one of a few values, or several with ; between. "
                "Join any other text to the source"
            )
    return (*known, *sorted(found.difference(known)))


def as_marks(conditions: Sequence[Any] | NDArray[Any], size: int) -> NDArray[np.float32]:
    """Each one's ids -> [conditions, size] of 0 and 1"""
    marks = np.zeros((len(conditions), size), np.float32)
    for row, ids in zip(marks, conditions, strict=True):
        row[ids] = 1
    return marks
