"""Encoded examples."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqsmith.runtime.seq2seq_engine import Longs, Sequences
from seqsmith.tasks.batching import Arrays, Padder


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
