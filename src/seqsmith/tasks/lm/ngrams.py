"""A language model's n-grams: a trie of counts, whose terms the network weighs and adds to its logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core

# native/models/lm/ngrams.cpp has the same constants.
TERM_SCALE, LOG_COUNT_SCALE = 0.3, 0.25
# The count that each code stands for: exact up to 64, and then eight codes to an octave.
COUNTS = np.append(np.arange(64), 64 * 2 ** (np.arange(192) / 8))
ROOT, FIRST_NODE = 1, 2  # node 0 is a context that the table lacks

TENSORS = ("ngrams.symbols", "ngrams.children", "ngrams.counts")


@dataclass(frozen=True, eq=False)
class NgramTable:
    """The arrays have a value for each n-gram: the shortest first, and then in the order of their ids."""

    orders: int  # the longest context
    vocabulary: int
    symbols: NDArray[Any]  # its last
    children: NDArray[Any]  # how many n-grams go on from it
    codes: NDArray[np.uint8]
    own: NDArray[np.bool_]  # whether its count is that of the training text, rather than a parent model's

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]], orders: int, vocabulary: int) -> Self:
        symbols, children, codes = (tensors[name] for name in TENSORS)
        return cls(orders, vocabulary, symbols, children, codes, np.zeros(len(symbols), bool))

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        narrow = (own.astype(np.min_scalar_type(own.max(initial=0))) for own in (self.symbols, self.children))
        return dict(zip(TENSORS, (*narrow, self.codes), strict=True))

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def native(self) -> _core.Ngrams:
        symbols, children = self.symbols.astype(np.uint32), self.children.astype(np.uint32)
        return _core.Ngrams(
            symbols, children, self.codes, self.own.view(np.uint8), self.orders, self.vocabulary
        )

    @cached_property
    def first_children(self) -> NDArray[np.int64]:
        """By node, with an end: each one's children are the nodes from its value up to the next."""
        roots = len(self) - int(self.children.sum())
        return np.concatenate([[FIRST_NODE, 0, roots], self.children], dtype=np.int64).cumsum()

    @property
    def parents(self) -> NDArray[np.int64]:
        """Each n-gram's node without its last symbol."""
        return np.arange(len(self) + FIRST_NODE).repeat(np.diff(self.first_children))

    def levels(self) -> list[slice]:
        """The nodes of 1, 2 and up to `orders` + 1 symbols."""
        bounds = [FIRST_NODE]
        for _ in range(self.orders + 1):
            bounds.append(int(self.first_children[bounds[-1]]))
        return list(map(slice, bounds, bounds[1:]))

    def widths(self) -> list[int]:
        """For each length of context, the most symbols that follow one. At least 1."""
        sizes = np.diff(self.first_children)
        return [int(sizes[level].max(initial=1)) for level in self.levels()[:-1]]

    def features(self) -> NDArray[np.float32]:
        """[512, 2]: by code, 1 and the log count, or zeros for none. Then for one occurrence fewer."""
        counts = np.concatenate([COUNTS, COUNTS - 1])
        least = self.codes.min() if len(self) else 2  # what falls under it would not have been stored
        known = np.concatenate([np.arange(256) >= least, np.arange(256) > least])
        return np.stack([known, known * np.log(counts.clip(min=1))], axis=1).astype(np.float32)
