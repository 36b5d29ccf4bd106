"""A tagger's losses, and what held-out sentences decide: how readily it finds entities, and how surely."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqsmith import _core
from seqsmith.data.tags import OUTSIDE, Chunk, chunks
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import linear
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.calibration import fit_logistic, log_odds
from seqsmith.tasks.encoder.network import ChainNetwork, crf_loss
from seqsmith.tasks.encoder.spec import ChainSpec, EncoderSpec
from seqsmith.tasks.encoder.task import EncoderTask, Fit
from seqsmith.tasks.model import Longs
from seqsmith.tasks.tagger.interface import TaggerSettings
from seqsmith.tasks.tagger.model import Tagger
from seqsmith.training.task import Batch

_COMMON_WORDS = 256  # that are guessed as neighbours; the first stands for all others
_IGNORED = -100
_SENTENCES_FITTED, _ENOUGH_ENTITIES = 2000, 100
_OFFSETS = 0, 0.5, 1, 1.5, 2, 2.5, 3  # that are taken from the score of O
_PRIOR = [1.0, 0.0], [0.3, 1.0]  # of the slope and the bias


def _common_rows(spec: EncoderSpec) -> list[int]:
    rows = (row for row, name in enumerate(spec.features.names, spec.features.slots) if name[0] == "w")
    return [0, *islice(rows, _COMMON_WORDS - 1)]


class TaggerNetwork(ChainNetwork):
    """Two further losses add to the gradient, and not to the loss that is shown."""

    common_rows: Tensor

    def __init__(self, spec: ChainSpec, settings: TaggerSettings) -> None:
        super().__init__(spec, settings.dropout, settings.weight_dropout)
        self.label_smoothing, self.lm_weight = settings.label_smoothing, settings.lm_weight
        self.register_buffer("common_rows", torch.tensor(_common_rows(spec)), persistent=False)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        ragged = self.ragged(batch["ids"], batch["ids_lengths"] * (batch["weight"] > 0))
        if self.spec.pretrained:
            scores = self.pretrained_scores(batch, ragged)
        else:
            scores = self.from_first_layer(states := self.first_layer(batch["ids"], ragged), ragged)
        total, extra = (
            crf_loss(scores, self.transitions, self.legal, batch["tags"], ragged),
            scores.new_zeros(()),
        )
        if self.training and self.label_smoothing:
            real = ragged.flatten(ragged.mask)
            extra = extra - self.label_smoothing * scores.log_softmax(dim=1).mean(dim=1).where(real, 0).sum()
        if self.training and self.lm_weight:
            # Each direction guesses the word that it reads next (Rei, 2017), by the embedding's own rows.
            ahead, back = states.chunk(2, dim=1)
            width, words = min(ahead.shape[1], self.embedding.shape[1]), self.embedding[self.common_rows]
            for own, rows, name in ((ahead, words[:, :width], "next"), (back, words[:, -width:], "previous")):
                guesses = linear(own[:, :width].contiguous(), rows.contiguous(), None)
                extra = extra + self.lm_weight * F.cross_entropy(
                    guesses, ragged.flatten(batch[name]), reduction="sum"
                )
        return total + (extra - extra.detach()), ragged.lengths.sum()


class TaggerTask(EncoderTask):
    network: TaggerNetwork

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._word_numbers = np.zeros(len(self.network.embedding), np.int64)
        rows = _common_rows(self.network.spec)
        self._word_numbers[rows] = range(len(rows))

    def _arrays(self, rows: Longs, pad_as: Longs, generator: np.random.Generator) -> Arrays:
        arrays = self._data.train.take(rows, pad_as)
        if self.network.lm_weight:
            words = self._word_numbers[arrays["ids"][..., 0]]
            steps, lengths = np.arange(words.shape[1]), arrays["ids_lengths"][:, None]
            arrays["next"] = np.where(steps + 1 < lengths, np.roll(words, -1, axis=1), _IGNORED)
            arrays["previous"] = np.where(
                (steps > 0) & (steps < lengths), np.roll(words, 1, axis=1), _IGNORED
            )
        self._drop_features(arrays, self._data.train.texts, generator)
        return arrays

    def remark(self, header: Mapping[str, Any]) -> str | None:
        return ". Also, ".join(filter(None, (self._doubt(), self._data.hint))) or None

    def _doubt(self) -> str | None:
        spec, valid = self.network.spec, self._data.valid
        if not valid or spec.scheme == "plain":
            return None
        if (
            count := sum(len(chunks(own.tags)) for own in valid.items[:_SENTENCES_FITTED])
        ) >= _ENOUGH_ENTITIES:
            return None
        return (
            f"the score is the best of several, on only {count} of the data's entities, so expect less "
            "on new text. Measure it with `seqsmith eval`, on other documents"
        )

    def _fitted(self, model: ModelFile) -> Fit:
        spec, valid = self.network.spec, self._data.valid
        if not valid or spec.scheme == "plain":
            return Fit()
        tokens, tags, _ = zip(*valid.items[:: len(valid) // _SENTENCES_FITTED + 1], strict=True)
        wanted, fit = [set(chunks(own)) for own in tags], Fit()
        if OUTSIDE in spec.labels and (offset := _best_offset(self._opened(model), tokens, wanted)):
            bias = model.tensors["output.bias"].copy()
            bias[spec.labels.index(OUTSIDE)] -= offset
            fit = Fit(tensors={"output.bias": bias})
        odds, right = [], []
        for own, result in zip(wanted, self._opened(fit.applied(model)).predict(tokens), strict=True):
            odds += [entity.probability for entity in result.entities]
            right += [chunk in own for chunk in chunks(result.output)]
        slope, bias = (
            fit_logistic(np.stack([log_odds(odds), np.ones(len(odds))], axis=1), right, *_PRIOR)
            .round(4)
            .tolist()
        )
        return fit._replace(header={"calibration": {"slope": max(slope, 0.01), "bias": bias}})


def _best_offset(model: Tagger, tokens: Sequence[list[str]], wanted: Sequence[set[Chunk]]) -> float:
    """A model finds too few entities that are unlike those of training. An offset must beat chance."""
    spec = model.spec
    scores, lengths = model.native.scores(list(tokens), model.threads), np.array(list(map(len, tokens)))
    crf = _core.Crf(
        np.where(spec.legal_transitions(), model.file.tensors["transitions"], np.float32(-np.inf))
    )
    is_outside, count = np.array(spec.labels) == OUTSIDE, sum(map(len, wanted))

    def f1(offset: float) -> float:
        path = iter(
            (
                crf.decode(scores - np.float32(offset) * is_outside, lengths, model.threads)
                or [[0] * len(scores)]
            )[0]
        )
        found = [chunks(map(spec.labels.__getitem__, islice(path, length))) for length in lengths.tolist()]
        right = sum(map(len, map(set.intersection, wanted, found)))
        return 2 * right / max(count + sum(map(len, found)), 1)

    found = [f1(0)]
    for offset in _OFFSETS[1:]:
        found.append(f1(offset))
        if found[-1] < max(found) - 0.01 or found[0] > 0.9:
            break
    smooth = np.convolve(np.pad(found, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return _OFFSETS[smooth.argmax()] if max(found) - found[0] > 0.4 / math.sqrt(count + 1) else 0
