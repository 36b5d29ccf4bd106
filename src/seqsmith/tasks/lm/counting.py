"""Counts a corpus's n-grams into a table, in level memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import SettingError
from seqsmith.tasks.lm.data import Corpus, Split
from seqsmith.tasks.lm.ngrams import COUNTS, FIRST_NODE, ROOT, NgramTable
from seqsmith.tasks.model import Longs

# A context's number, a symbol and a place share one 64-bit key, so that a plain sort groups them.
_PLACE_BITS = 22
MOST_SYMBOLS = 1 << 20
# Of a larger corpus, so many evenly spread stretches are counted.
_STRETCH, _STRETCHES = 1 << 13, 320
_MOST_NGRAMS = 1 << 20  # beyond this, the rarest go
_PASSAGE = 32  # symbols that do not come twice by chance; a power of two
_GAP = -1  # no n-gram spans it
_ODD = np.uint64(0x9E3779B97F4A7C15)


def frequencies(corpus: Corpus) -> NDArray[np.float64]:
    """Each symbol's share of the training text's beginning; never 0."""
    counts = np.bincount(corpus.train.ids[: _STRETCH << 8], minlength=len(corpus.vocabulary)) + 0.5
    shares: NDArray[np.float64] = counts / counts.sum()
    return shares


def is_counted(places: Longs, size: int) -> NDArray[np.bool_]:
    """Whether the table has seen the text at these places of a corpus."""
    return places % _spacing(size) < _STRETCH


def _spacing(size: int) -> int:
    return max(-(-size // _STRETCHES), _STRETCH)


def count_ngrams(split: Split, orders: int, vocabulary: int, parent: NgramTable | None = None) -> NgramTable:
    """Those seen twice or more. An n-gram that `parent` has too keeps the larger count.

    A sum would count twice the text that the parent was trained on, and training could not leave it out.
    """
    if vocabulary > MOST_SYMBOLS:
        raise SettingError(f"--ngrams takes at most {MOST_SYMBOLS:,} symbols; lower --vocabulary-size")
    text = _sample(split.ids)
    text = _without_repeats(text) if split.starts is None else _distinct_items(text, int(split.ids[0]))
    levels = list(_levels(np.append(text, _GAP), orders, vocabulary, parent))
    parents, symbols, codes, own = map(np.concatenate, zip(*levels, strict=True))
    # No n-gram is commoner than its beginning, so what is kept is still a trie.
    commoner = len(codes) - np.bincount(codes).cumsum()
    kept = codes >= np.argmax(commoner <= _MOST_NGRAMS) + 1 if len(codes) > _MOST_NGRAMS else codes > 0
    children = np.bincount(parents[kept], minlength=len(codes) + FIRST_NODE)[FIRST_NODE:]
    return NgramTable(orders, vocabulary, symbols[kept], children[kept], codes[kept], own[kept])


def _levels(
    text: NDArray[np.int32], orders: int, vocabulary: int, parent: NgramTable | None
) -> Iterator[tuple[NDArray[Any], ...]]:
    """For each length, the n-grams' parents, last symbols and codes, and whether those are the text's own."""
    places = np.arange(len(text), dtype=np.int32)  # of the symbol after each occurrence of a context
    contexts = np.zeros(len(text), np.int64)  # numbered within their level, which begins at the node `first`
    first, size = ROOT, 1
    inherited = np.zeros(1, np.int64)  # the same numbers for the parent's contexts
    old_parents = parent.parents if parent is not None else inherited
    for old in parent.levels() if parent is not None else [None] * (orders + 1):
        going = text[places] != _GAP
        places = places[going]
        keys, places = _sorted(contexts[going] * vocabulary + text[places], places)
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        counts = np.diff(starts, append=len(keys))
        places, keys, counts = (
            places[(counts > 1).repeat(counts)] + 1,
            keys[starts[counts > 1]],
            counts[counts > 1],
        )
        codes = (np.searchsorted(COUNTS, counts, "right") - 1).astype(np.uint8)
        numbers, own = np.arange(len(keys)), np.ones(len(keys), bool)
        if parent is not None and old:
            rows = slice(old.start - FIRST_NODE, old.stop - FIRST_NODE)
            old_keys = inherited[old_parents[rows] - (old.start - len(inherited))] * vocabulary
            old_keys += parent.symbols[rows]
            keys, numbers = np.unique(np.concatenate([keys, old_keys]), return_inverse=True)
            numbers, inherited = np.split(numbers, [len(codes)])
            ours, theirs = np.zeros((2, len(keys)), np.uint8)
            ours[numbers], theirs[inherited] = codes, parent.codes[rows]
            codes, own = np.maximum(ours, theirs), ours >= theirs
        yield (keys // vocabulary + first).astype(np.int32), (keys % vocabulary).astype(np.int32), codes, own
        contexts, first, size = numbers.repeat(counts), first + size, len(keys)


def _sorted(keys: Longs, places: NDArray[np.int32]) -> tuple[Longs, NDArray[np.int32]]:
    """Many times faster than argsort. Of each key, only the low bits count."""
    packed = keys.view(np.uint64) << np.uint64(_PLACE_BITS)
    packed |= places.view(np.uint32)
    packed.sort()
    places = (packed & np.uint64((1 << _PLACE_BITS) - 1)).astype(np.int32)
    packed >>= np.uint64(_PLACE_BITS)
    return packed.view(np.int64), places


def _sample(ids: NDArray[Any]) -> NDArray[np.int32]:
    if (spacing := _spacing(len(ids))) == _STRETCH:
        return ids.astype(np.int32)
    stretches = (ids[first : first + _STRETCH] for first in range(0, len(ids), spacing))
    return np.concatenate([part for own in stretches for part in (own, [_GAP])], dtype=np.int32)


# A text's second copy would vouch for all that is in the first, and teach the model to recite.


def _without_repeats(text: NDArray[np.int32]) -> NDArray[np.int32]:
    """With gaps in place of the passages that came before."""
    hashes, size = text.astype(np.uint64), 1
    while size < _PASSAGE:
        hashes = _mixed(hashes[:-size]) + hashes[size:]
        size *= 2
    edges = np.zeros(len(text) + 1, np.int8)
    repeats = _repeats(hashes)
    edges[repeats] = 1
    edges[repeats + _PASSAGE] -= 1
    return np.where(edges[:-1].cumsum(dtype=np.int8) > 0, _GAP, text)


def _distinct_items(text: NDArray[np.int32], newline: int) -> NDArray[np.int32]:
    """Each between newlines of its own, and then a gap."""
    starts = np.union1d(np.flatnonzero(text == newline), 0)
    sizes = np.diff(starts, append=len(text))
    offsets = np.arange(len(text)) - starts.repeat(sizes)
    hashes = np.add.reduceat(_mixed(_mixed(offsets.view(np.uint64)) + text.astype(np.uint64)), starts)
    is_new = np.ones(len(starts), bool)
    is_new[_repeats(hashes)] = False
    ends = sizes[is_new].cumsum()[:-1]
    text = np.insert(text[is_new.repeat(sizes)], ends.repeat(2), np.tile([newline, _GAP], len(ends)))
    return text[: (1 << _PLACE_BITS) - 1]


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = (values + _ODD) * _ODD
    values ^= values >> np.uint64(29)
    values *= _ODD
    return values ^ values >> np.uint64(32)


def _repeats(hashes: NDArray[np.uint64]) -> NDArray[np.int32]:
    """The places of those that came before."""
    keys, places = _sorted(_mixed(hashes).view(np.int64), np.arange(len(hashes), dtype=np.int32))
    return places[1:].compress(keys[1:] == keys[:-1])
