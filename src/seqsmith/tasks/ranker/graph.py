"""A ranker as an ONNX graph, with the word overlaps of native/models/ranker/matching.h."""

from typing import NamedTuple

import numpy as np

from seqsmith.nn.onnx import FLOAT, INT64, Graph, Value, linear
from seqsmith.tasks.encoder.graph import encode
from seqsmith.tasks.ranker.model import JOINT_UNITS, SIMILARITY_TERMS, RankerSpec

_SATURATION, _LENGTH_SHARE = 1.2, 0.75  # BM25's k1 and b


def write(graph: Graph, spec: RankerSpec) -> None:
    texts, words, terms, units = [], [], [], []
    for side in ("query", "candidate"):
        text = encode(graph, spec, f"{side}_")
        own_terms = text.encoded
        if not spec.pretrained:
            own_terms, own_units = linear(text.encoded, f"{side}.").split([SIMILARITY_TERMS, JOINT_UNITS])
            units.append(own_units)
        texts.append(text)
        words.append(Words(graph.input(f"{side}_keys", INT64, ["batch", f"{side}_steps"]), text.real))
        terms.append(own_terms)
    rarity = graph.weight("rarity").op("Gather", texts[0].features.op("Gather", 0, axis=2))
    similarity = (terms[0] * terms[1]).sum(1, keep=True)
    inputs = graph.concat([similarity, *overlaps(words[0], rarity, words[1], spec.usual_length)])
    joint = inputs @ graph.weight("joint", arrange=np.transpose)
    hidden = (units[0] + units[1] + joint if units else joint).op("Tanh")
    verdict = graph.file.tensors["verdict"]
    logits = (graph.concat([hidden, inputs]) * verdict[:-1]).sum(1) + float(verdict[-1])
    graph.output("probabilities", logits.op("Sigmoid"), FLOAT, ["batch"])
    graph.output("logits", logits, FLOAT, ["batch"])


class Words(NamedTuple):
    """Each is [batch, steps]."""

    keys: Value
    real: Value


def overlaps(query: Words, rarity: Value, candidate: Words, usual_length: float) -> list[Value]:
    """Six of [batch, 1]. `rarity` is that of each of the query's tokens."""
    shared, within_query = _matches(query, candidate), _matches(query, query)
    words, pairs = _distinct(within_query), _distinct(_with_next(within_query))
    weights, counts = words * rarity, shared.sum(2)
    found, found_pairs = counts.op("Min", 1.0), _with_next(shared).sum(2).op("Min", 1.0)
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


def _distinct(own_matches: Value) -> Value:
    """Each of n equal terms counts 1/n, so that a sum over the steps is one over the distinct terms."""
    counts = own_matches.sum(2)
    return counts.op("Min", 1.0) / counts.op("Max", 1.0)


def _total(values: Value) -> Value:
    return values.sum(1, keep=True)


def _share(part: Value, whole: Value) -> Value:
    total = _total(whole)
    return (_total(part) / total).where(total.op("Greater", 0.0), 0.0)
