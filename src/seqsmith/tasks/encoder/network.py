"""The encoder and its CRF in PyTorch, and the engine that runs the encoder on a GPU."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith import _core
from seqsmith._core import pooled_matrix
from seqsmith.nn.attention import Bidirectional, Linear, Ragged
from seqsmith.nn.ops import array, as_gradients, backend, dropout, is_native, require_room, rows_of
from seqsmith.tasks.batching import Padder, longest_first
from seqsmith.tasks.encoder.model import EncoderModel, Floats
from seqsmith.tasks.encoder.pretrained.network import Engine, Stack, TunedLayers, pool
from seqsmith.tasks.encoder.spec import ChainSpec, EncoderSpec
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.training import full_precision, loaded_network
from seqsmith.training.task import Batch

_EMBEDDING_SPREAD = 0.1
# Whole features are dropped already. And under a max pool, noise raises the maxima that training sees.
_INPUT_DROPOUT_SHARE = 0.3
# Stands for -infinity, whose gradients would be NaN.
_FORBIDDEN = -1e9
# A longer text is left to the native core: cuDNN takes at most 65,535 steps.
_POSITIONS_AT_ONCE = 1 << 15


class Encoder(nn.Module):
    """A text is ids [sequences, steps, slots] and their lengths. What the padding holds has no effect."""

    vectors: Tensor

    def __init__(self, spec: EncoderSpec, rate: float = 0.0, weight_dropout: float | None = None) -> None:
        super().__init__()
        require_room(spec.shapes())
        self.spec, self.rate = spec, rate
        self.convolutions, self.layers = nn.ModuleList(), nn.ModuleList()
        if spec.pretrained:
            self.pretrained = TunedLayers(spec.pretrained, rate)
            if "embedding" in spec.shapes():  # what a token's features add to its scores
                self.embedding = nn.Parameter(torch.zeros(spec.shapes()["embedding"]))
        else:
            self._add_body(weight_dropout or 0.0)
        for name, outputs in spec.heads.items():
            self.add_module(name, Linear(spec.outputs, outputs, gain=0.3))

    def _add_body(self, weight_dropout: float) -> None:
        spec, shape = self.spec, self.spec.architecture
        self.embedding = nn.Parameter(torch.randn(len(spec.features), shape.embedding) * _EMBEDDING_SPREAD)
        if spec.vector_width:
            self.register_buffer("vectors", torch.zeros(spec.shapes()["vectors"]))
        inputs = shape.embedding + spec.vector_width
        self.convolutions.extend(Linear(width * inputs, shape.hidden) for width in shape.widths)
        if shape.arch in ("lstm", "gru"):
            for below in [inputs] + [shape.hidden] * (shape.layers - 1):
                self.layers.append(Bidirectional(shape.arch, below, shape.hidden, weight_dropout))

    @property
    def any_weight(self) -> Tensor:
        """For its device and its type."""
        return next(self.parameters())

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The sum, and what it was summed over."""
        raise NotImplementedError

    def ragged(self, ids: Tensor, lengths: Tensor) -> Ragged:
        return Ragged.of_lengths(lengths, ids.shape[1], native=is_native(self.any_weight))

    def encode(self, batch: Batch, text: str = "ids", head: str = "output") -> Tensor:
        """[sequences, outputs], of a pool. With no such head, a pretrained encoder gives its own vector."""
        if not self.spec.pretrained:
            outputs: Tensor = self(batch[text], self.ragged(batch[text], batch[f"{text}_lengths"]), head)
        else:
            outputs = pool(self.spec.pretrained, self._tuned(batch, text), batch[f"{text}_pieces"])
            outputs = self.get_submodule(head)(outputs) if head in self.spec.heads else outputs
        return outputs.to(self.any_weight.dtype)

    def pretrained_scores(self, batch: Batch, ragged: Ragged) -> Tensor:
        """[positions, tags]"""
        states = self._tuned(batch, "ids")
        states = ragged.flatten(
            states.gather(1, batch["ids_firsts"][..., None].expand(-1, -1, states.shape[2]))
        )
        scores: Tensor = self.get_submodule("output")(dropout(states, self.rate, self.training))
        return scores + self._embed(ragged.flatten(batch["ids"]))

    def _tuned(self, batch: Batch, text: str) -> Tensor:
        states: Tensor = self.pretrained(
            batch[f"{text}_states"].to(self.any_weight.dtype), batch[f"{text}_pieces"]
        )
        return states

    def forward(self, ids: Tensor, ragged: Ragged, head: str = "output") -> Tensor:
        """[positions, outputs] or, with a pool, [sequences, outputs]"""
        return self.from_first_layer(self.first_layer(ids, ragged), ragged, head)

    def first_layer(self, ids: Tensor, ragged: Ragged) -> Tensor:
        """The embeddings, if there is no recurrent layer."""
        values = dropout(self._embed(ragged.flatten(ids)), _INPUT_DROPOUT_SHARE * self.rate, self.training)
        return self.layers[0](values, ragged) if self.layers else values

    def from_first_layer(self, values: Tensor, ragged: Ragged, head: str = "output") -> Tensor:
        for layer in list(self.layers)[1:]:
            values = layer(dropout(values, self.rate, self.training), ragged)
        if self.convolutions:
            values = self._convolve(values, ragged)
        if self.spec.architecture.pool:
            values = self._pool(values, ragged)
        output: Tensor = self.get_submodule(head)(dropout(values, self.rate, self.training))
        return output

    def _embed(self, ids: Tensor) -> Tensor:
        own = ids[:, : self.spec.features.slots]
        if is_native(self.embedding):
            values: Tensor = _SummedRows.apply(self.embedding, own)
        else:
            values = F.embedding(own, self.embedding).sum(dim=1)
        return torch.cat([values, self.vectors[ids[:, -1]]], dim=1) if self.spec.vector_width else values

    def _convolve(self, values: Tensor, ragged: Ragged) -> Tensor:
        """A window of width w at position t begins at t - (w - 1) // 2, and finds zeros beyond the ends."""
        widths, steps = self.spec.architecture.widths, ragged.step_numbers()[:, None]
        before, after = (max(widths) - 1) // 2, max(widths) // 2
        lengths, padded = ragged.each_position(ragged.lengths)[:, None], F.pad(values, (0, 0, before, after))
        # Sequences lie end to end, so a neighbour is a shifted row, unless it is another sequence's.
        windows = torch.cat(
            [
                padded[before + shift :][: len(values)] * ((steps + shift >= 0) & (steps + shift < lengths))
                for shift in range(-before, after + 1)
            ],
            dim=1,
        )  # [positions, widest × inputs]
        size = values.shape[1]
        parts = (windows.narrow(1, (before - (width - 1) // 2) * size, width * size) for width in widths)
        return torch.cat(
            [layer(part) for layer, part in zip(self.convolutions, parts, strict=True)], dim=1
        ).relu()

    def _pool(self, values: Tensor, ragged: Ragged) -> Tensor:
        """An empty sequence gives zeros."""
        padded, mask = ragged.pad(values), ragged.mask[..., None]
        if self.spec.architecture.pool == "average":
            return padded.where(mask, 0).sum(dim=1) / ragged.lengths.clamp(min=1)[:, None]
        if self.convolutions and ragged.native:  # nothing is below the padding's zeros, so spare two copies
            return padded.max(dim=1).values
        return padded.where(mask, -math.inf).max(dim=1).values.where(mask[:, 0], 0)


class _SummedRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.ids, ctx.shape = np.ascontiguousarray(array(ids)), table.shape
        out = pooled_matrix(len(ids), table.shape[1])
        backend().gather_sums(array(table), ctx.ids, out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        d_table = pooled_matrix(*ctx.shape)
        torch.from_numpy(d_table).zero_()  # on all threads
        backend().scatter_sums(rows_of(d_output), ctx.ids, d_table)
        return as_gradients(d_table, None)


class ChainNetwork(Encoder):
    legal: Tensor

    def __init__(self, spec: ChainSpec, rate: float = 0.0, weight_dropout: float | None = None) -> None:
        super().__init__(spec, rate, weight_dropout)
        self.transitions = nn.Parameter(torch.zeros(spec.shapes()["transitions"]))
        self.register_buffer("legal", torch.from_numpy(spec.legal_transitions()), persistent=False)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A sentence of weight 0 is left out."""
        ragged = self.ragged(batch["ids"], batch["ids_lengths"] * (batch["weight"] > 0))
        total = crf_loss(self(batch["ids"], ragged), self.transitions, self.legal, batch["tags"], ragged)
        return total, ragged.lengths.sum()


def crf_loss(scores: Tensor, transitions: Tensor, legal: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
    """The negative log-probability of `tags` [sequences, steps] under `scores` [positions, tags], summed.

    `transitions` and `legal` are [tags + 1, tags + 1]; index 0 is a sequence's start or end.
    """
    if ragged.native:
        masked = transitions.masked_fill(~legal, -math.inf)
        total: Tensor = _NativeLoss.apply(scores, masked, ragged.flatten(tags), ragged.lengths)
        return total
    transitions = transitions.masked_fill(~legal, _FORBIDDEN)
    padded, mask = ragged.pad(scores).to(transitions.dtype), ragged.mask  # [sequences, steps, tags]
    forward = transitions[0, 1:] + padded[:, 0]
    for step in range(1, ragged.steps):
        moved = (forward[:, :, None] + transitions[1:, 1:]).logsumexp(dim=1) + padded[:, step]
        forward = torch.where(mask[:, step, None], moved, forward)
    partition = (forward + transitions[1:, 0]).logsumexp(dim=1)

    states = F.pad((tags + 1) * mask, (1, 1))  # 0 before, after and in the padding
    moves = transitions[states[:, :-1], states[:, 1:]].where(states[:, :-1] + states[:, 1:] > 0, 0)
    emitted = padded.gather(2, tags[..., None])[..., 0].where(mask, 0)
    return (partition - moves.sum(dim=1) - emitted.sum(dim=1)).where(mask[:, 0], 0).sum()


class _NativeLoss(torch.autograd.Function):
    """Works out the gradients in the forward pass, which has found the marginals anyway."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, transitions: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        losses = np.empty(len(lengths), np.float32)
        ctx.gradients = pooled_matrix(*scores.shape), pooled_matrix(*transitions.shape)
        crf = _core.Crf(array(transitions))
        backend().crf_loss(crf, rows_of(scores), array(tags), array(lengths), losses, *ctx.gradients)
        return torch.from_numpy(np.array(losses.sum(dtype=np.float64), np.float32))

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return as_gradients(*(gradient * d_total.item() for gradient in ctx.gradients), None, None)


def engine(model: EncoderModel[Any, Any], device: torch.device) -> "EncoderEngine | Engine":
    if not (spec := model.spec.pretrained):
        return EncoderEngine(model, device)
    stack = Stack(spec, model.file.in_fp32, range(spec.layers), device)
    return Engine(full_precision()(stack.computed))


class EncoderEngine:
    """Computes a model's encoder in PyTorch; what follows the encoder stays in the native core."""

    def __init__(self, model: EncoderModel[Any, Any], device: torch.device) -> None:
        self._spec, self._native, self._device = model.spec, model.native, device
        self._network = loaded_network(lambda: Encoder(model.spec), model.file, device)

    def encode(self, ids: NDArray[np.int32], lengths: Longs, head: int, out: Floats, threads: int) -> None:
        padder = Padder(Sequences(ids, lengths), 0)
        starts, pools = lengths.cumsum() - lengths, self._spec.architecture.pool
        for rows in longest_first(lengths, _POSITIONS_AT_ONCE):
            if lengths[row := rows[0]] > _POSITIONS_AT_ONCE:
                text = slice(starts[row], starts[row] + lengths[row])
                own_out = out[row : row + 1] if pools else out[text]
                self._native.encode(ids[text], lengths[rows], head, own_out, threads)
                continue
            steps = np.arange(max(lengths[row], 1))
            padded, own = (
                torch.from_numpy(values).to(self._device, torch.int64)
                for values in (padder.take(rows, len(steps)), lengths[rows])
            )
            ragged = self._network.ragged(padded, own)
            with full_precision():
                results = self._network(padded, ragged, list(self._spec.heads)[head])
            if pools:
                out[rows] = results.cpu().numpy()
            else:
                real = steps < lengths[rows, None]
                out[(starts[rows, None] + steps)[real]] = ragged.pad(results).cpu().numpy()[real]
