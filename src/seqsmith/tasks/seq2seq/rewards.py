"""Sequence-level smoothing: targets with some symbols replaced, drawn in proportion to a reward."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqsmith.runtime.seq2seq_engine import Longs
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.text.units import UNKNOWN


def temperature_for(share: float, pool_size: float) -> float:
    """At which this share of the symbols is replaced."""
    return -1 / math.log(share / (1 - share) / max(pool_size - 1, 1))


def draw_samples(
    targets: Longs, symbols: int, end: int, settings: Seq2SeqSettings, generator: np.random.Generator
) -> tuple[Longs, NDArray[np.float64]]:
    """targets [pairs, steps] -> samples [pairs, samples, steps], and weights [pairs, samples].

    A sample's probability is in proportion to exp(-Hamming distance / temperature), which is the same as
    replacing each symbol on its own. Padding, the end and unknown symbols stay.
    """
    originals = np.repeat(targets[:, None], settings.sequence_samples, axis=1)
    replaceable = (originals > UNKNOWN) & (originals != end)
    pool = (
        np.unique(originals[replaceable])
        if settings.pool == "batch"
        else np.setdiff1d(np.arange(symbols), [UNKNOWN, end])
    )
    odds = max(len(pool) - 1, 0) * math.exp(-1 / settings.sequence_temperature)
    replaced = replaceable & (generator.random(originals.shape) < odds / (1 + odds))
    samples = originals.copy()
    if replaced.any():  # any step round the pool but a full one lands on another symbol
        places = np.searchsorted(pool, originals[replaced])
        samples[replaced] = pool[(places + generator.integers(1, len(pool), len(places))) % len(pool)]
    if settings.reward == "hamming":
        return samples, np.full(samples.shape[:2], 1 / settings.sequence_samples)

    # BLEU tilts the Hamming reward. Importance sampling would divide that out and aim at exp(BLEU / t) alone,
    # which is almost all noise: bad sequences are exponentially many, and BLEU costs them at most 1.
    lengths = ((targets >= 0) & (targets != end)).sum(axis=1).tolist()
    bleu = [
        [sentence_bleu(sample[:length], target[:length]) for sample in own]
        for own, target, length in zip(samples.tolist(), targets.tolist(), lengths, strict=True)
    ]
    logits = np.array(bleu) / settings.bleu_temperature
    axis = 1 if settings.sequence_samples > 1 else 0  # a lone sample has only the batch to be compared with
    weights = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return samples, weights / weights.mean(axis=axis, keepdims=True) / settings.sequence_samples


def sentence_bleu(sample: Sequence[int], reference: Sequence[int]) -> float:
    """With one added to every count. The two are equally long, so there is no brevity penalty."""
    product = 1.0
    for order in range(1, 5):
        ours, theirs = (
            Counter(zip(*(ids[first:] for first in range(order)), strict=False))
            for ids in (sample, reference)
        )
        product *= ((ours & theirs).total() + 1) / (ours.total() + 1)
    return math.pow(product, 1 / 4)
