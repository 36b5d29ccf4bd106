"""placeholder"""

import numpy as np

from seqsmith.training.recipe import *


def item_lengths(split):
    for first in range(0, len(split.starts) - 1, 1 << 20):
        yield np.diff(split.starts[first : first + (1 << 20) + 1])


def choose_recipe(corpus, s, resources):
    s = with_defaults(
        s,
        arch="lstm",
        hidden=256,
        layers=1,
        embedding=64,
        tie=False,
        dropout=0.0,
        weight_dropout=0.0,
        window=32,
        batch=64,
        reset=0.05,
        valid_symbols=200000,
    )
    n = s.steps or 1000
    return complete(s, n, n / 2)
