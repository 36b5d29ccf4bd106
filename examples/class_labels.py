"""What the two classifiers, ladder.py and probe.py, share: labels, features and the held-out rows."""

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith import DataError

Indices = NDArray[np.int64]

_LABEL_NAMES = ("label", "labels", "class", "target", "category", "intent")
_WHOLE = re.compile(r"-?\d+([.,]0+|\.\d+e\+\d\d)")
_LARGEST = 1e15  # squares of larger numbers could not be summed in 32 bits


def add_flags(flags: argparse.ArgumentParser) -> None:
    flags.add_argument("--label-column", help="a name, or a number from 1; by default `label`, or the last")
    flags.add_argument(
        "--holdout",
        type=common.positive(float),
        default=0.2,
        help="a share of the labelled rows, or a number",
    )


def read_labelled(path: Path, chosen: str | None, names: Collection[str] = ()) -> tuple[common.Table, int]:
    """The table and its column of labels. `names` are further ones that betray a header."""
    named = [chosen.casefold()] if chosen and not chosen.isdecimal() else []
    table = common.read_table(path, [*_LABEL_NAMES, *named, *names])
    column = table.column(chosen) if chosen else table.find(_LABEL_NAMES)
    column = table.width - 1 if column is None else column
    common.say(f"{path}: the labels are in column {column + 1}, which begins {table.rows[0][column]!r:.40}")
    return table, column


def encode_labels(labels: list[str], source: str) -> tuple[list[str], Indices]:
    """The classes, and each row's: -1 if its label is empty."""
    # Pandas saves whole numbers with gaps as 3.0, and NumPy all of them as 3.000e+00.
    labels = [
        f"{float(label.replace(',', '.')):.15g}" if _WHOLE.fullmatch(label) else label for label in labels
    ]
    known = [label for label in labels if label]
    classes = sorted(set(known), key=lambda label: label.zfill(20) if label.isdecimal() else label)
    if not 2 <= len(classes) <= len(known) / 2 + 10:
        raise DataError(
            f"{source} has {len(classes):,} different label(s) in {len(known):,} labelled row(s). Give at "
            "least two classes, with several rows each, or choose another column with --label-column"
        )
    if "-1" in classes and classes != ["-1", "1"]:
        common.say(f"warning: {source}: -1 is read as a class; leave the cell empty for no label")
    places = {label: place for place, label in enumerate(classes)}
    return classes, np.array([places.get(label, -1) for label in labels], dtype=np.int64)


def as_features(array: NDArray[Any], source: Path) -> Tensor:
    """[rows, columns]; further dimensions are flattened."""
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise DataError(f"{source} has no numbers to learn from. Give a row of them for each label")
    array = array.reshape(len(array), -1)
    for row, column in np.argwhere(~(np.abs(array) < np.float32(_LARGEST)))[:1]:
        raise DataError(
            f"{source}, row {row + 1:,}: feature {column + 1:,} is {array[row, column]}. "
            f"Give finite numbers below {_LARGEST:g}"
        )
    return torch.from_numpy(array.astype(np.float32))


def error(guesses: Indices, truth: Indices | np.integer[Any]) -> float:
    """In per cent."""
    return 100 * int((guesses != truth).sum()) / len(guesses)


def ranks_within_class(y: Indices) -> Indices:
    """How many earlier rows have each row's class."""
    order, ranks = np.argsort(y, kind="stable"), np.empty_like(y)
    ranks[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return ranks


def hold_out(y: Indices, size: float) -> NDArray[np.bool_]:
    """Marks a share or a number of the rows whose class is not -1, with the classes in proportion.

    They are the same under every seed, so that runs compare. Each class keeps a row to learn from.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
    count, most = round(size if size >= 1 else size * len(rows)), len(rows) - len(set(y[rows]))
    if not 1 <= count <= most:
        raise DataError(
            f"cannot hold out {count:,} of {len(rows):,} labelled rows and keep one of each class. "
            "Label more rows, or change --holdout"
        )
    shares = (ranks_within_class(y[rows]) + 1) / np.bincount(y[rows])[y[rows]]
    return np.isin(np.arange(len(y)), rows[np.argsort(shares, kind="stable")[:count]])
