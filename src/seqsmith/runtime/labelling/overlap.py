"""A ranker's word-overlap features; native/labelling/matching.h defines them."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.text.labelling.features import Memo, form_of
from seqsmith.text.units import utf8

Floats = NDArray[np.float32]

# A hash, since words that the model has never seen match too.
_KEYS = Memo(lambda token: hashlib.blake2b(utf8(form_of(token)), digest_size=8).digest())


def keys_of(texts: Sequence[Sequence[str]]) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(_KEYS.of_each(texts)), np.int64)


def terms_of(
    ids: NDArray[np.int32], lengths: NDArray[np.int64], keys: NDArray[np.int64], rarity: Floats
) -> _core.Terms:
    """The first slot of `ids` is each token's own row."""
    return _core.Terms(keys, rarity.take(ids[:, 0]), lengths)


def overlaps(
    queries: _core.Terms, candidates: _core.Terms, pairs: NDArray[np.int64], usual_length: float
) -> Floats:
    """[pairs, OVERLAPS]. Each row of `pairs` numbers a query and a candidate."""
    out = np.empty((len(pairs), _core.OVERLAPS), np.float32)
    queries.overlaps(candidates, pairs, usual_length, out)
    return out


def rarity_of(ids: NDArray[np.int32], lengths: NDArray[np.int64], features: int) -> Floats:
    """BM25's inverse document frequency of each feature of the first slot, among these texts."""
    texts = np.repeat(np.arange(len(lengths)), lengths)
    holders = np.bincount(np.unique(texts * features + ids[:, 0]) % features, minlength=features)
    holders[0] = 0  # unknown words are the rarest
    rarity: Floats = np.log1p((len(lengths) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    return rarity
