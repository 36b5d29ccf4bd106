"""Turns a classifier's or a ranker's raw texts into ids, with little work in Python for each word."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.runtime.labelling.overlap import keys_of
from seqsmith.runtime.labelling.spec import LabellingSpec
from seqsmith.text.labelling.features import Memo
from seqsmith.text.labelling.tokens import Reader


class Tokens(NamedTuple):
    """Of texts that lie end to end."""

    ids: NDArray[np.int32]  # [tokens, slots]
    lengths: NDArray[np.int64]
    keys: NDArray[np.int64]  # a ranker's, which are equal for equal words


class Packer:
    def __init__(self, spec: LabellingSpec) -> None:
        self._features, self._tokens = spec.features, Reader(spec.features.unit, spec.phrases)
        self._has_keys = spec.task == "ranker"
        self._columns = spec.features.columns
        # Unless stop words or pairs of characters span them, what stands between spaces can be remembered.
        self._runs = Memo(self._pack_whole) if spec.features.unit == "word" and not spec.phrases else None

    def __call__(self, texts: Iterable[str]) -> Tokens:
        return self.unpack(list(map(self.pack, texts)))

    def pack(self, text: str) -> bytes:
        """Each token's ids, and then its key."""
        if self._runs is None:
            return self._pack_whole(text)
        return b"".join(map(self._runs.__getitem__, text.split()))

    def unpack(self, packed: Sequence[bytes]) -> Tokens:
        width = self._columns + 2 * self._has_keys
        lengths = np.array([len(text) // (4 * width) for text in packed], np.int64)
        rows = np.frombuffer(b"".join(packed), np.int32).reshape(-1, width)
        keys = rows[:, self._columns :].flatten().view(np.int64)
        return Tokens(np.ascontiguousarray(rows[:, : self._columns]), lengths, keys)

    def _pack_whole(self, text: str) -> bytes:
        tokens = [self._tokens(text)]
        rows = self._features.encode(tokens)[0]
        if self._has_keys:
            rows = np.concatenate([rows, keys_of(tokens).view(np.int32).reshape(-1, 2)], axis=1)
        return rows.tobytes()
