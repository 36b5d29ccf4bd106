"""Encoded examples, and the choice of those to hold out."""

import hashlib
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from seqsmith.runtime.seq2seq_engine import Longs, Sequences
from seqsmith.tasks.batching import Arrays, Padder
from seqsmith.text.holdout import is_held

Item = TypeVar("Item")

_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_TO_HOLD_OUT_FROM = 0.05, 2000, 100
_FEWEST_TO_SPARE_ONE = 5


class Examples:
    """`texts` are feature ids [tokens, slots], `tags` has one id a token, and `columns` one value a row.

    `items` are the rows as the model's `tallies` takes them, or None for one that another row covers.
    """

    def __init__(
        self,
        items: Sequence[Any],
        texts: dict[str, Sequences],
        columns: Arrays,
        tags: Sequences | None = None,
    ) -> None:
        self.items, self.texts, self.columns = items, texts, columns
        self._sequences = texts | ({"tags": tags} if tags else {})
        self._padders = {name: Padder(sequences, 0) for name, sequences in self._sequences.items()}
        self.sizes: Longs = np.maximum(np.sum([text.lengths for text in texts.values()], axis=0), 1)

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`. Each text comes with NAME_lengths."""
        arrays = {name: column[rows] for name, column in self.columns.items()}
        arrays |= {f"{name}_lengths": text.lengths[rows] for name, text in self.texts.items()}
        for name, padder in self._padders.items():
            steps = max(int(self._sequences[name].lengths[pad_as].max()), 1)
            arrays[name] = padder.take(rows, steps).astype(np.int64)
        return arrays

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (*self.columns.values(), *(array for own in self._sequences.values() for array in own)):
            digest.update(array.tobytes())
        return digest.hexdigest()


def hold_out(
    items: Sequence[Item], share: float | None, strata: Sequence[Hashable] | None = None
) -> tuple[list[Item], list[Item]]:
    """Those to train on, and the rest. Each stratum gives its share, but never all that it has."""
    if share is None:
        share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(items)) * (len(items) >= _FEWEST_TO_HOLD_OUT_FROM)
    groups: dict[Hashable, list[int]] = {}
    for row, stratum in enumerate(strata or [None] * len(items)):
        groups.setdefault(stratum, []).append(row)
    held, owed = np.zeros(len(items), bool), 0.0
    for rows in groups.values():
        owed += share * len(rows)  # carried on, so that many small strata give their share too
        # A model that ignores a rare label must not look perfect. With very many labels, that costs too much.
        least = len(rows) >= _FEWEST_TO_SPARE_ONE and len(groups) <= share * len(items)
        if (count := min(max(round(owed), least), len(rows) - 1)) > 0:
            held[rows] = is_held(np.arange(len(rows)), len(rows), count)
        owed = min(owed - count, 0.5)
    if share and not held.any() and len(rows := max(groups.values(), key=len)) > 1:
        held[rows] = is_held(np.arange(len(rows)), len(rows), 1)
    return list(compress(items, ~held)), list(compress(items, held))
