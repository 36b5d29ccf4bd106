"""The newsvendor's data: drawn from a known distribution, or read from the user's files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Table, read_table, say
from numpy.typing import NDArray

from seqsmith import DataError

Array = NDArray[np.float64]

LEVELS = np.array([1.0, 2, 5, 10, 20])
_FEATURES, _DRAWN_TO_HOLD_OUT = 20, 1000
_HELD_OUT, _FEWEST_ROWS = 0.2, 25
_MOST_CATEGORIES, _FEWEST_OF_CATEGORY = 100, 3


class Demands(NamedTuple):
    features: Array  # [rows, features]
    items: dict[str, Array]  # each one's demand
    known: int  # so many rows are to learn from; the rest are held out
    truth: Array | None = None  # [rows, levels]: the true distribution over LEVELS


def draw_demands(truth: str, rows: int, seed: int) -> Demands:
    weights = np.random.RandomState(42).randn(_FEATURES, len(LEVELS))  # the same truth under every seed
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(rows + _DRAWN_TO_HOLD_OUT, _FEATURES))
    scores = features @ weights if truth == "linear" else (features @ weights) ** 2
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances = odds / odds.sum(axis=1, keepdims=True)
    return Demands(
        features, {"demand": LEVELS[generator.multinomial(1, chances).argmax(axis=1)]}, rows, chances
    )


def read_demands(paths: Sequence[Path], chosen: Sequence[str]) -> Demands:
    """Features and demands in two files with the same rows, or in one. The last rows are held out."""
    given, wanted = (tables := [read_table(path, ["demand"]) for path in paths])[0], tables[-1]
    if len(given.rows) != len(wanted.rows):
        raise DataError(
            f"{given.path} has {len(given.rows):,} rows and {wanted.path} has {len(wanted.rows):,}. "
            "Give each row of features one row of demands"
        )
    if len(given.rows) < _FEWEST_ROWS:
        raise DataError(f"{given.path} has {len(given.rows)} rows. Give at least {_FEWEST_ROWS}")
    columns = [wanted.column(name) for name in chosen]
    if not columns and given is wanted:
        columns = [wanted.width - 1 if (found := wanted.find(["demand"])) is None else found]
    elif not columns:
        columns = list(range(_names_its_rows(wanted), wanted.width))
    demand = wanted.numbers(columns)
    for row, place in np.argwhere(demand < 0):
        raise DataError(f"{wanted.place(row, columns[place])}: a demand cannot be negative. Correct it")

    known = round((1 - _HELD_OUT) * len(demand))
    # A demand is no feature, though both files may have it.
    answers = [wanted.texts(column) for column in columns]
    sources = [column for column in range(given.width) if given.texts(column) not in answers]
    features = np.hstack(
        [np.empty((len(demand), 0)), *(_encoded(given, column, known) for column in sources)]
    )
    if not features.size:
        raise DataError(f"{given.path} has no feature that varies. Give columns of numbers or categories")
    names = [_name(wanted, column) for column in columns]
    names = [
        name if names.count(name) == 1 else f"{name} ({at + 1})"
        for name, at in zip(names, columns, strict=True)
    ]
    say(f"{len(demand):,} rows; the demand for {', '.join(names)}")
    say(f"taken as known when ordering: {', '.join(_name(given, column) for column in sources):.500}")
    return Demands(features, dict(zip(names, demand.T, strict=True)), known)


def _names_its_rows(table: Table) -> bool:
    """With a first column of text, or of numbers that only rise: dates, for one."""
    return table.width > 1 and (not table.is_numeric(0) or bool((np.diff(table.numbers([0]).T) > 0).all()))


def _encoded(table: Table, column: int, known: int) -> Array:
    """A number is standardised and a category gets a flag, both by the known rows alone."""
    if table.is_numeric(column):
        values = table.numbers([column], gaps=True)
        if len(np.unique(seen := values[:known][~np.isnan(values[:known])])) > 1:
            if empty := int(np.isnan(values).sum()):
                say(f"warning: {table.path}: {_name(table, column)} has {empty:,} gap(s); took the mean")
            return np.nan_to_num((values - seen.mean()) / seen.std())
    else:
        texts = np.array([text.casefold() for text in table.texts(column)])
        counts = Counter(texts[:known]).most_common(_MOST_CATEGORIES)
        if usual := sorted(text for text, count in counts if _FEWEST_OF_CATEGORY <= count < known):
            return (texts[:, None] == np.array(usual)).astype(float)
    say(f"warning: {table.path}: left out {_name(table, column)}, as constant or as text that seldom repeats")
    return np.empty((len(table.rows), 0))


def _name(table: Table, column: int) -> str:
    return (table.header and table.header[column]) or f"column {column + 1}"
