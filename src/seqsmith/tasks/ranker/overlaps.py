"""The words that a query and a candidate share, for training: see native/models/ranker/matching.h."""

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.tasks.encoder.model import Floats
from seqsmith.tasks.model import Longs

keys_of = _core.keys_of  # one for each token of the texts; equal words have equal keys


def terms_of(ids: NDArray[np.int32], lengths: Longs, keys: Longs, rarity: Floats) -> _core.Terms:
    """The first slot of `ids` is each token's own row."""
    return _core.Terms(keys, rarity.take(ids[:, 0]), lengths)


def overlaps(queries: _core.Terms, candidates: _core.Terms, pairs: Longs, usual_length: float) -> Floats:
    """[pairs, OVERLAPS]. Each row of `pairs` numbers a query and a candidate."""
    out = np.empty((len(pairs), _core.OVERLAPS), np.float32)
    queries.overlaps(candidates, pairs, usual_length, out)
    return out


def rarity_of(ids: NDArray[np.int32], lengths: Longs, features: int) -> Floats:
    """BM25's inverse document frequency of each feature of the first slot, among these texts."""
    texts = np.repeat(np.arange(len(lengths)), lengths)
    holders = np.bincount(np.unique(texts * features + ids[:, 0]) % features, minlength=features)
    holders[0] = 0  # unknown words are the rarest
    rarity: Floats = np.log1p((len(lengths) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    return rarity
