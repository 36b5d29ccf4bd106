"""The training loss: cross-entropy against smoothed targets, with the schedules of its parts."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqsmith.nn.attention import Memory, Ragged
from seqsmith.nn.ops import Soft, soft_output_loss
from seqsmith.nn.seq2seq import Seq2SeqNetwork
from seqsmith.settings.seq2seq import Ramp, Seq2SeqSettings
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.seq2seq.rewards import draw_samples
from seqsmith.training.task import Batch, Loss

SCHEDULED = ("token_weight", "sequence_weight", "sampling_probability")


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
        self._network, self._settings, self._neighbours = network, settings, neighbours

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
            symbols = len(self._network.target.weight)
            samples, shares = draw_samples(targets, symbols, self._network.end, settings, generator)
            added |= {"samples": samples, "sample_shares": shares.astype(np.float32)}
        if settings.scheduled_sampling:
            chances, levels = generator.random((2, *targets.shape), np.float32)
            added["draws"] = np.where(chances < weights[2], levels, np.float32(-1))
        return added

    def loss(self, batch: Batch) -> Loss:
        network, targets = self._network, batch["target"]
        memory, ragged = network.encode(batch["source"], batch["lengths"]), network.ragged(targets)
        token_weight, sequence_weight, _ = batch["weights"].unbind(1)

        def decoded(symbols: Tensor) -> Tensor:
            inputs = network.shifted(symbols)
            if "draws" in batch:
                inputs = network.with_own_draws(inputs, batch["draws"], memory)
            return network.decode(inputs, ragged, memory)

        def measured(symbols: Tensor, softs: list[Soft]) -> tuple[Tensor, Tensor]:
            ids, weights, uniform = zip(*softs, strict=True)
            soft = Soft(torch.cat(ids, dim=1), torch.cat(weights, dim=1), torch.stack(uniform).sum(dim=0))
            return soft_output_loss(decoded(symbols), *network.output_weights, ragged.flatten(symbols), soft)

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
        network = self._network
        features = F.pad(memory.values, (0, network.shape.embedding - network.shape.hidden))
        logits = memory.ragged.pad(network.target(features)).to(network.target.weight.dtype)
        # On the host, because a GPU's CTC is not deterministic.
        logprobs = logits.log_softmax(dim=2).transpose(0, 1).cpu()
        lengths = memory.ragged.lengths.cpu(), ragged.lengths.cpu() - 1
        total = F.ctc_loss(
            logprobs, targets.clamp(min=0).cpu(), *lengths, network.end, "sum", zero_infinity=True
        )
        return total.to(logits.device)
