"""The training loss: cross-entropy against targets smoothed by token or by sequence, and CTC for images."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.data.word_lists import vectors_of
from seqsmith.errors import DataError, warn
from seqsmith.nn.attention import Memory, Ragged
from seqsmith.nn.ops import Soft, soft_output_loss
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.settings import Ramp, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import Side
from seqsmith.training.task import Batch, Loss

SCHEDULED = ("token_weight", "sequence_weight", "sampling_probability")

_WINDOW = 5
_CONTEXTS = 2000  # the commonest symbols, whose company describes all
_MOST_DIMENSIONS = 100
_SYMBOLS_COUNTED = 5_000_000
_ROWS_AT_ONCE = 1024


def ramped(peak: float, schedule: Ramp, stepped: float, step: int, k: float | None) -> float:
    """`stepped` is the step schedule's value before it is capped."""
    if peak == 0 or schedule == "constant":
        return peak
    if schedule == "step":
        return min(stepped, peak)
    assert k is not None
    return peak / (1 + k * math.exp(-step / k))


class Objective:
    def __init__(
        self, network: Seq2SeqNetwork, settings: Seq2SeqSettings, neighbours: tuple[Tensor, Tensor] | None
    ) -> None:
        self.network, self._settings, self._neighbours = network, settings, neighbours

    def weights(self, step: int, epoch: float) -> list[float]:
        """Those of SCHEDULED."""
        settings = self._settings
        smoothing = [
            ramped(peak, settings.smoothing_schedule, 0.1 * (epoch // 2), step, settings.smoothing_ramp)
            for peak in (settings.token_smoothing, settings.sequence_smoothing)
        ]
        since = epoch - settings.sampling_from
        peak = settings.scheduled_sampling if since >= 0 else 0.0
        return [
            *smoothing,
            ramped(peak, settings.sampling_schedule, 0.05 * (since // 5), step, settings.sampling_ramp),
        ]

    def additions(self, batch: Arrays, step: int, epoch: float, generator: np.random.Generator) -> Arrays:
        """What changes from step to step travels in the batch, so that a CUDA graph can replay the loss."""
        settings, targets = self._settings, batch["target"]
        weights = self.weights(step, epoch)
        added: Arrays = {"weights": np.tile(np.array(weights, np.float32), (len(targets), 1))}
        if settings.sequence_smoothing:
            symbols = len(self.network.target.weight)
            samples, shares = draw_samples(targets, symbols, self.network.end, settings, generator)
            added |= {"samples": samples, "sample_shares": shares.astype(np.float32)}
        if settings.scheduled_sampling:
            chances, levels = generator.random((2, *targets.shape), np.float32)
            added["draws"] = np.where(chances < weights[2], levels, np.float32(-1))
        return added

    def loss(self, batch: Batch) -> Loss:
        network, targets = self.network, batch["target"]
        memory, ragged = (
            network.encode(batch["source"], batch["lengths"], batch.get("conditions")),
            network.ragged(targets),
        )
        token_weight, sequence_weight, _ = batch["weights"].unbind(1)

        def measured(symbols: Tensor, softs: list[Soft]) -> tuple[Tensor, Tensor]:
            inputs = network.shifted(symbols)
            if "draws" in batch:
                inputs = network.with_own_draws(inputs, batch["draws"], memory)
            features = network.decode(inputs, ragged, memory)
            ids, weights, uniform = zip(*softs, strict=True)
            soft = Soft(torch.cat(ids, dim=1), torch.cat(weights, dim=1), torch.stack(uniform).sum(dim=0))
            return soft_output_loss(features, *network.output_weights, ragged.flatten(symbols), soft)

        own = [self._soft(targets, ragged, 1 - sequence_weight, token_weight)]
        others = []
        if "samples" in batch:
            for sample, share in zip(
                batch["samples"].unbind(1), batch["sample_shares"].unbind(1), strict=True
            ):
                soft = self._soft(sample, ragged, sequence_weight * share, token_weight)
                if self._settings.lazy:
                    own.append(soft)
                else:
                    others.append(measured(sample, [soft])[0])
        total, plain = measured(targets, own)
        if self._settings.ctc:
            others.append(self._settings.ctc * self._ctc(memory, targets, ragged))
        scheduled = (batch["weights"] * ragged.lengths[:, None]).sum(dim=0)
        return Loss(sum(others, total), ragged.lengths.sum(), {}, (plain, *scheduled))

    def _soft(self, symbols: Tensor, ragged: Ragged, weight: Tensor, token_weight: Tensor) -> Soft:
        """`weight` and `token_weight` are [sequences]."""
        ids, smoothing = ragged.flatten(symbols).clamp(min=0), self._settings.label_smoothing
        whole = ragged.flatten(weight[:, None] * ragged.mask)
        similar = whole * ragged.each_position(token_weight)
        exact = whole - similar
        soft = Soft(ids[:, None], (exact * (1 - smoothing))[:, None], exact * smoothing)
        if self._neighbours is None:
            return soft
        neighbours, probabilities = (table.index_select(0, ids) for table in self._neighbours)
        return soft._replace(
            ids=torch.cat([soft.ids, neighbours], dim=1),
            weights=torch.cat([soft.weights, probabilities * similar[:, None]], dim=1),
        )

    def _ctc(self, memory: Memory, targets: Tensor, ragged: Ragged) -> Tensor:
        """The encoder's first units go through the output layer, and the end symbol serves as the blank."""
        network = self.network
        features = F.pad(memory.values, (0, network.shape.embedding - network.shape.hidden))
        logits = memory.ragged.pad(network.target(features)).to(network.target.weight.dtype)
        # On the host, because a GPU's CTC is not deterministic.
        logprobs = logits.log_softmax(dim=2).transpose(0, 1).cpu()
        lengths = memory.ragged.lengths.cpu(), ragged.lengths.cpu() - 1
        total = F.ctc_loss(
            logprobs, targets.clamp(min=0).cpu(), *lengths, network.end, "sum", zero_infinity=True
        )
        return total.to(logits.device)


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
        indices = np.searchsorted(pool, originals[replaced])
        samples[replaced] = pool[(indices + generator.integers(1, len(pool), len(indices))) % len(pool)]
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


def read_vectors(path: Path, side: Side, encoding: str | None) -> Tensor:
    """[symbols, width] from GloVe's or word2vec's text format. Symbols that it lacks share one vector."""
    words = [symbol.strip() for symbol in side.vocabulary.symbols]
    wanted = {*words, *map(str.lower, words)}
    found = {word: vector.tolist() for word, vector in vectors_of(wanted, path, encoding).items()}
    vectors = [found.get(word) or found.get(word.lower()) for word in words]
    if not any(vectors):
        raise DataError(
            f"{path} has a vector for none of the target's symbols. Give another, or drop --vectors"
        )
    if lacking := sum(
        vector is None for symbol, vector in enumerate(vectors) if symbol not in (UNKNOWN, side.end)
    ):
        warn(f"{path} has no vector for {lacking:,} of the {len(side) - 2:,} target symbols; those share one")
    shared = [1.0] * len(next(iter(found.values())))
    return torch.tensor([vector or shared for vector in vectors])


def learn_vectors(targets: Sequences, symbols: int) -> Tensor:
    """The main components of each symbol's positive mutual information with its neighbours."""
    ids = targets.values[:_SYMBOLS_COUNTED].astype(np.int64)
    line = np.searchsorted(np.cumsum(targets.lengths), np.arange(len(ids)), "right")
    contexts = min(symbols, _CONTEXTS)
    rank = np.argsort(np.argsort(-np.bincount(ids, minlength=symbols), kind="stable"))
    counts = np.zeros(symbols * contexts, np.float32)
    for distance in range(1, _WINDOW + 1):
        together = line[distance:] == line[:-distance]
        left, right = ids[:-distance][together], ids[distance:][together]
        for symbol, company in ((left, rank[right]), (right, rank[left])):
            np.add.at(counts, (symbol * contexts + company)[company < contexts], 1 / distance)
    together_counts = torch.from_numpy(counts).view(symbols, contexts)
    company_shares = together_counts.sum(dim=0) ** 0.75  # flattened, or rare company would count too much
    expected = together_counts.sum(dim=1, keepdim=True) * company_shares / company_shares.sum()
    information = (together_counts / expected).log().nan_to_num(0.0).clamp(min=0)
    _, directions = torch.linalg.eigh(information.T @ information)
    vectors: Tensor = information @ directions[:, -min(_MOST_DIMENSIONS, contexts) :]
    return vectors


def neighbour_table(
    vectors: Tensor, counts: NDArray[np.int64], end: int, settings: Seq2SeqSettings
) -> tuple[Tensor, Tensor]:
    """For each symbol, its likeliest stand-ins and their probabilities: both [symbols, neighbours].

    The end and the unknown symbol stand for themselves alone.
    """
    unit = F.normalize(vectors.double(), dim=1)
    frequency = torch.from_numpy(counts).double().clamp(min=1)
    symbols = torch.arange(len(unit))
    special = (symbols == end) | (symbols == UNKNOWN)
    ids, probabilities = [], []
    for rows in symbols.split(_ROWS_AT_ONCE):
        itself = rows[:, None] == symbols
        cosine = (unit[rows] @ unit.T).masked_fill(itself, 1)
        ratio = frequency[rows, None] / frequency
        likeness = ratio.minimum(1 / ratio)
        logits = (cosine - 1) / 2 / settings.token_temperature - settings.rare_promotion * likeness
        logits = logits.masked_fill((special[rows, None] | special) & ~itself, -math.inf)
        best = logits.topk(min(settings.neighbours, len(unit)), dim=1)
        ids.append(best.indices)
        probabilities.append(best.values.softmax(dim=1).float())
    return torch.cat(ids), torch.cat(probabilities)
