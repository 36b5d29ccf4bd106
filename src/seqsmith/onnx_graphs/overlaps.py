"""A ranker's word-overlap features, as native/labelling/matching.h defines them."""

from typing import NamedTuple

from seqsmith.onnx_graphs.graph import Value

_SATURATION, _LENGTH_SHARE = 1.2, 0.75  # BM25's k1 and b


class Words(NamedTuple):
    """Each is [batch, steps]."""

    keys: Value
    real: Value


def overlaps(query: Words, rarity: Value, candidate: Words, usual_length: float) -> list[Value]:
    """Six of [batch, 1]. `rarity` is that of each of the query's tokens."""
    shared, within_query = _matches(query, candidate), _matches(query, query)
    words, pairs = _distinct(within_query), _distinct(_with_next(within_query))
    weights, counts = words * rarity, _count(shared)
    found, found_pairs = counts.op("Min", 1.0), _count(_with_next(shared)).op("Min", 1.0)
    length = _total(candidate.real.to_float()) / float(usual_length)
    damping = (length * _LENGTH_SHARE + (1 - _LENGTH_SHARE)) * _SATURATION
    return [
        _share(words * found, words),
        _share(weights * found, weights),
        _share(pairs * found_pairs, pairs),
        _share(weights * counts / (counts + damping), weights),
        _share(words * found, _distinct(_matches(candidate, candidate))),
        length / (length + 1.0),
    ]


def _matches(first: Words, second: Words) -> Value:
    """[batch, first's steps, second's steps]: 1 where both hold the same word."""
    same = first.keys.unsqueeze(2).op("Equal", second.keys.unsqueeze(1))
    return (same & first.real.unsqueeze(2) & second.real.unsqueeze(1)).to_float()


def _with_next(matches: Value) -> Value:
    """Where the words that follow match too."""
    return matches * matches.op("Pad", [0, 0, 0, 0, 1, 1]).op("Slice", [1, 1], [2**31 - 1] * 2, [1, 2])


def _count(matches: Value) -> Value:
    return matches.sum(2)


def _distinct(own_matches: Value) -> Value:
    """Each of n equal terms counts 1/n, so that a sum over the steps is one over the distinct terms."""
    counts = _count(own_matches)
    return counts.op("Min", 1.0) / counts.op("Max", 1.0)


def _total(values: Value) -> Value:
    return values.sum(1, keep=True)


def _share(part: Value, whole: Value) -> Value:
    total = _total(whole)
    return (_total(part) / total).where(total.op("Greater", 0.0), 0.0)
