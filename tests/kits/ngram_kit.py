"""N-grams as docs/formats.md describes them, in dictionaries and loops."""

import math
from collections import deque

import numpy as np

from seqsmith.tasks.lm.counting import Sample
from seqsmith.tasks.lm.data import Split


def counts_in(tensors):
    """From each stored n-gram, as a tuple of ids, to its count."""
    symbols, children, codes = (
        tensors[f"ngrams.{name}"].tolist() for name in ("symbols", "children", "counts")
    )
    parents, counts = deque([()] * (len(symbols) - sum(children))), {}
    for symbol, following, code in zip(symbols, children, codes, strict=True):
        ngram = (*parents.popleft(), symbol)
        counts[ngram] = code if code <= 64 else 64 * 2 ** ((code - 64) / 8)
        parents += [ngram] * following
    return counts


def terms(tensors, counts, history, output, following=None):
    """What is added to the logits after the ids `history`, where the last layer gave `output`.

    `following` replaces `counts` for the symbols after a context.
    """
    weight, bias = (tensors[f"ngrams.{name}"].astype(np.float64) for name in ("weight", "bias"))
    contexts = [
        tuple(history[-size:]) if size <= len(history) else () for size in range(1, len(bias) // 2 + 1)
    ]
    described = [(1, math.log(counts[own]) / 4) if own in counts else (0, 0) for own in contexts]
    gates = 0.3 * (weight @ np.concatenate([output, *described]) + bias).reshape(-1, 2)
    added = np.zeros(len(tensors["output_bias"]))
    for context, (offset, slope) in zip(contexts, gates, strict=True):
        for symbol in range(len(added)) if context in counts else ():
            if count := (following or counts).get((*context, symbol)):
                added[symbol] += offset + slope * math.log(count)
    return added


def sample_of(ids, *, items=False):
    """In which each place is a row of its own."""
    split = Split(np.array(ids), np.zeros(1) if items else None)
    return Sample(split, lambda text: np.arange(len(text), dtype=np.int32))
