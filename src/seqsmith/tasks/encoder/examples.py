"""An encoder's examples as flat arrays, which are mapped from scratch files if they are large."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.scratch import Scratch, batched, concatenated, in_blocks
from seqsmith.tasks.batching import Arrays, Padder
from seqsmith.tasks.encoder.features import Features, Memo
from seqsmith.tasks.encoder.pretrained.frozen import Pieces
from seqsmith.tasks.model import Longs, Sequences

_TYPES_REMEMBERED = 1 << 19


class Encoded(NamedTuple):
    """Texts end to end. A word is its row in `table` [types, columns], whose first row is for padding.

    Characters have no table, since one of their few ids depends on a neighbour.
    """

    values: NDArray[np.int32]  # [words], or [characters, columns]
    lengths: Longs
    table: NDArray[np.int32] | None = None

    @classmethod
    def of(cls, texts: Iterable[Sequence[str]], features: Features) -> "Encoded":
        if features.unit == "char":
            return cls(*concatenated(map(features.encode, batched(texts))))
        table, row_bytes = Scratch(), 4 * features.columns
        table.write(bytes(row_bytes))

        def add(token: str) -> int:
            table.write(features.encode([[token]])[0].tobytes())
            return table.size // row_bytes - 1

        rows = Memo(add, _TYPES_REMEMBERED)  # a word that it has forgotten only gets a second row
        values, lengths = concatenated(
            (np.fromiter(rows.of_each(part), np.int32), np.fromiter(map(len, part), np.int64))
            for part in batched(texts)
        )
        return cls(values, lengths, table.as_array(np.int32, [features.columns]))

    def ids(self, values: NDArray[Any], columns: slice = slice(None)) -> NDArray[np.int32]:
        """Some of `values` [...] -> their features' ids [..., columns]."""
        return values[..., columns] if self.table is None else self.table[values, columns]

    def counts(self, features: Features) -> Longs:
        """[slots, features]"""
        counts = np.zeros((features.slots, len(features)), np.int64)
        for ids in map(self.ids, in_blocks(self.values)):
            for slot, own in enumerate(counts):
                own += np.bincount(ids[:, slot], minlength=len(own))
        return counts


class Examples:
    """`tags` has one id a token, and `columns` one value a row.

    `items` are as the model's `tallies` takes them. Each is one row, unless `firsts` has their first rows.
    """

    def __init__(
        self,
        items: Sequence[Any],
        texts: dict[str, Encoded],
        columns: Arrays,
        tags: Sequences | None = None,
        firsts: Longs | None = None,
    ) -> None:
        self.items, self.texts, self.columns, self._firsts = items, texts, columns, firsts
        sequences = {name: Sequences(text.values, text.lengths) for name, text in texts.items()}
        self._sequences = sequences | ({"tags": tags} if tags else {})
        self._padders = {name: Padder(own, 0) for name, own in self._sequences.items()}
        self.pieces: dict[str, Pieces] = {}  # of the texts, under a pretrained encoder
        self.sizes: Longs = np.maximum(np.sum([text.lengths for text in texts.values()], axis=0), 1)

    def __len__(self) -> int:
        return len(self.sizes)

    def items_at(self, rows: Sequence[int]) -> list[Any]:
        """Those that begin at these rows."""
        if self._firsts is not None:
            rows = np.searchsorted(self._firsts, rows)[np.isin(rows, self._firsts)].tolist()
        return [self.items[row] for row in rows]

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`. Each text comes with NAME_lengths."""
        arrays = {name: column[rows] for name, column in self.columns.items()}
        arrays |= {f"{name}_lengths": text.lengths[rows] for name, text in self.texts.items()}
        for name, padder in self._padders.items():
            padded = padder.take(rows, max(int(self._sequences[name].lengths[pad_as].max()), 1))
            arrays[name] = self._ids(name, padded).astype(np.int64)
        for name, pieces in self.pieces.items():
            arrays |= {f"{name}_{key}": own for key, own in pieces.take(rows, pad_as).items()}
        return arrays

    def fingerprint(self) -> str:
        """Of all ids as int32, however they are stored."""
        digest = hashlib.sha256()
        for column in self.columns.values():
            digest.update(column.data)
        for name, (values, lengths) in self._sequences.items():
            for block in in_blocks(values):
                digest.update(self._ids(name, block).astype(np.int32, copy=False).data)
            digest.update(lengths.data)
        return digest.hexdigest()

    def _ids(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        return self.texts[name].ids(values) if name in self.texts else values
