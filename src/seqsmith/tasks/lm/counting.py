"""Counts a corpus's n-grams into a table, in level memory."""

from collections.abc import Callable, Iterator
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

_Ints = NDArray[np.int32]
# A text without its repeats, and for each place of the whole whether it is in a third or later copy.
_Distinct = tuple[NDArray[np.int32], NDArray[np.bool_]]


def frequencies(corpus: Corpus) -> NDArray[np.float64]:
    """Each symbol's share of the training text's beginning; never 0."""
    counts = np.bincount(corpus.train.ids[: _STRETCH << 8], minlength=len(corpus.vocabulary)) + 0.5
    shares: NDArray[np.float64] = counts / counts.sum()
    return shares


class Sample:
    """The text that is counted: all of a corpus, or evenly spread stretches, with no passage or item twice.

    A text's second copy would vouch for all that is in the first, and teach the model to recite.
    """

    def __init__(self, split: Split, row_keys: Callable[[_Ints], _Ints]) -> None:
        ids = split.ids
        self._spacing = max(-(-len(ids) // _STRETCHES), _STRETCH)
        gap = [_GAP] * (self._spacing > _STRETCH)
        self._stride = _STRETCH + len(gap)
        stretches = (
            ids[first : first + _STRETCH].astype(np.int32) for first in range(0, len(ids), self._spacing)
        )
        text = np.concatenate([part for own in stretches for part in (own, np.array(gap, np.int32))])
        if split.starts is None:
            distinct, self._is_stock = _without_repeats(text)
        else:
            distinct, self._is_stock = _distinct_items(text, newline := int(ids[0]))
            text = np.where(distinct == _GAP, newline, distinct)
        self.text, self.rows = np.append(distinct, np.int32(_GAP)), row_keys(text.clip(min=0))

    def leaves_out(self, places: Longs) -> NDArray[np.bool_]:
        """Whether what follows these places must be predicted without its own part in the counts.

        Not so for a third or later copy: new text will have such stock passages too, and find them counted.
        """
        stretch, offset = np.divmod(places, self._spacing)
        is_stock = self._is_stock.take(stretch * self._stride + offset, mode="clip")
        return np.where(is_stock, False, offset < _STRETCH)


def count_ngrams(
    sample: Sample, orders: int, vocabulary: int, parent: NgramTable | None = None
) -> NgramTable:
    """Those that two different rows hold. An n-gram that `parent` has too keeps the larger count.

    A sum would count twice the text that the parent was trained on, and training could not leave it out.
    """
    if vocabulary > MOST_SYMBOLS:
        raise SettingError(f"--ngrams takes at most {MOST_SYMBOLS:,} symbols; lower --vocabulary-size")
    levels = list(_levels(sample, orders, vocabulary, parent))
    parents, symbols, codes, own = map(np.concatenate, zip(*levels, strict=True))
    # No n-gram is commoner than its beginning, so what is kept is still a trie.
    commoner = len(codes) - np.bincount(codes).cumsum()
    kept = codes >= np.argmax(commoner <= _MOST_NGRAMS) + 1 if len(codes) > _MOST_NGRAMS else codes > 0
    children = np.bincount(parents[kept], minlength=len(codes) + FIRST_NODE)[FIRST_NODE:]
    return NgramTable(orders, vocabulary, symbols[kept], children[kept], codes[kept], own[kept])


def _levels(
    sample: Sample, orders: int, vocabulary: int, parent: NgramTable | None
) -> Iterator[tuple[NDArray[Any], ...]]:
    """For each length, the n-grams' parents, last symbols and codes, and whether those are the text's own."""
    text = sample.text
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
        holders = sample.rows[places]
        kept = np.minimum.reduceat(holders, starts) != np.maximum.reduceat(holders, starts)
        places, keys, counts = places[kept.repeat(counts)] + 1, keys[starts[kept]], counts[kept]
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


def _sorted(keys: Longs, places: _Ints) -> tuple[Longs, _Ints]:
    """Many times faster than argsort. Of each key, only the low bits count."""
    packed = keys.view(np.uint64) << np.uint64(_PLACE_BITS)
    packed |= places.view(np.uint32)
    packed.sort()
    places = (packed & np.uint64((1 << _PLACE_BITS) - 1)).astype(np.int32)
    packed >>= np.uint64(_PLACE_BITS)
    return packed.view(np.int64), places


def _without_repeats(text: _Ints) -> _Distinct:
    """With gaps in place of the passages that came before."""
    hashes, size = text.astype(np.uint64), 1
    while size < _PASSAGE:
        hashes = _mixed(hashes[:-size]) + hashes[size:]
        size *= 2

    def covered(firsts: _Ints) -> NDArray[np.bool_]:
        edges = np.zeros(len(text) + 1, np.int8)
        edges[firsts] = 1
        edges[firsts + _PASSAGE] -= 1
        return edges[:-1].cumsum(dtype=np.int8) > 0

    is_repeat, is_stock = map(covered, _repeats(hashes))
    return np.where(is_repeat, _GAP, text), is_stock


def _distinct_items(text: _Ints, newline: int) -> _Distinct:
    """Each between newlines of its own, and then a gap."""
    starts = np.union1d(np.flatnonzero(text == newline), 0)
    sizes = np.diff(starts, append=len(text))
    offsets = np.arange(len(text)) - starts.repeat(sizes)
    hashes = np.add.reduceat(_mixed(_mixed(offsets.view(np.uint64)) + text.astype(np.uint64)), starts)
    is_repeat, is_stock = (np.bincount(own, minlength=len(starts)) > 0 for own in _repeats(hashes))
    ends = sizes[~is_repeat].cumsum()[:-1]
    text = np.insert(text[~is_repeat.repeat(sizes)], ends.repeat(2), np.tile([newline, _GAP], len(ends)))
    return text[: (1 << _PLACE_BITS) - 1], is_stock.repeat(sizes)


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = (values + _ODD) * _ODD
    values ^= values >> np.uint64(29)
    values *= _ODD
    return values ^ values >> np.uint64(32)


def _repeats(hashes: NDArray[np.uint64]) -> list[_Ints]:
    """The places of those that came before, and of those that came twice before."""
    keys, places = _sorted(_mixed(hashes).view(np.int64), np.arange(len(hashes), dtype=np.int32))
    return [places[times:].compress(keys[times:] == keys[:-times]) for times in (1, 2)]
