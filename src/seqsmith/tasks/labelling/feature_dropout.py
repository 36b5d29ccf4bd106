"""Hides features in training, so that a model learns what to do with unknown ones."""

import numpy as np

from seqsmith.runtime.labelling.spec import LabellingSpec
from seqsmith.runtime.seq2seq_engine import Longs
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.labelling.examples import Examples
from seqsmith.text.labelling.features import SLOTS

# A feature that was seen n times has 1 + this / n chances of being dropped.
_RARE = 3.0
# A ranker counts queries instead: the words of one topic say nothing about the next.
_RARE_AMONG_QUERIES = 100.0
# A factor on the chances. New text has many unknown words and pairs of characters, but few unknown shapes.
_SLOT_FACTORS = {"word": {"w": 3.0, "k": 0.2}, "char": {"k": 0.2, "b": 3.0}}


class FeatureDropout:
    def __init__(self, train: Examples, spec: LabellingSpec, rate: float) -> None:
        features = spec.features
        self._rate, self._slots, self._texts = rate, features.slots, list(train.texts)
        if spec.task == "ranker":
            chances = 1 + _RARE_AMONG_QUERIES / _queries_with(train, len(features)).clip(min=1)
        else:
            ids = train.texts["ids"].values[:, : self._slots]
            chances = 1 + _RARE / np.bincount(ids.ravel(), minlength=len(features)).clip(min=1)
            for slot, factor in _SLOT_FACTORS[features.unit].items():
                chances[np.unique(ids[:, SLOTS[features.unit].index(slot)])] *= factor
        self._rates = (1 - (1 - rate) ** chances).astype(np.float32)

    def apply(self, batch: Arrays, generator: np.random.Generator) -> None:
        slots = self._slots
        for name in self._texts if self._rate else ():
            # Only real positions draw, so that the padding changes nothing.
            real = np.arange(batch[name].shape[1]) < batch[f"{name}_lengths"][:, None]
            ids = batch[name][real]
            draws = generator.random(ids.shape, np.float32)
            dropped = draws[:, :slots] < self._rates[ids[:, :slots]]
            ids[:, :slots] = np.where(dropped, np.arange(slots), ids[:, :slots])
            ids[:, slots:] *= draws[:, slots:] >= self._rate  # a word's vector
            batch[name][real] = ids


def _queries_with(train: Examples, features: int) -> Longs:
    """How many queries have each feature, in their own text or a candidate's."""
    queries = np.cumsum([item is not None for item in train.items])
    sightings = [
        np.unique(queries.repeat(text.lengths)[:, None] * features + text.values)
        for text in train.texts.values()
    ]
    return np.bincount(np.unique(np.concatenate(sightings)) % features, minlength=features)
