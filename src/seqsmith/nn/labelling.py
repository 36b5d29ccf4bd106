"""The networks of taggers, segmenters, classifiers and rankers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith._core import pooled_matrix
from seqsmith.nn.attention import Linear, Ragged
from seqsmith.nn.backend import array, backend, is_native
from seqsmith.nn.crf import crf_loss
from seqsmith.nn.ops import as_gradients, dropout, rows_of
from seqsmith.nn.recurrent_seq2seq import Bidirectional
from seqsmith.nn.room import require_room
from seqsmith.runtime.labelling.spec import JOINT_UNITS, SIMILARITY_TERMS, LabellingSpec

Batch = Mapping[str, Tensor]

_EMBEDDING_SPREAD = 0.1
# Whole features are dropped already. And under a max pool, noise raises the maxima that training sees.
_INPUT_DROPOUT_SHARE = 0.3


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


class Encoder(nn.Module):
    """A text is ids [sequences, steps, slots] and their lengths. What the padding holds has no effect."""

    vectors: Tensor

    def __init__(self, spec: LabellingSpec, rate: float = 0.0, weight_dropout: float = 0.0) -> None:
        super().__init__()
        require_room(spec.shapes())
        self.spec, self.rate = spec, rate
        shape = spec.architecture
        self.embedding = nn.Parameter(torch.randn(len(spec.features), shape.embedding) * _EMBEDDING_SPREAD)
        if spec.vector_width:
            self.register_buffer("vectors", torch.zeros(spec.shapes()["vectors"]))
        inputs = shape.embedding + spec.vector_width
        self.convolutions = nn.ModuleList(Linear(width * inputs, shape.hidden) for width in shape.widths)
        self.layers = nn.ModuleList()
        if shape.arch != "cnn":
            for below in [inputs] + [shape.hidden] * (shape.layers - 1):
                self.layers.append(Bidirectional(shape.arch, below, shape.hidden, weight_dropout))
        for name, outputs in spec.heads.items():
            self.add_module(name, Linear(shape.outputs, outputs, gain=0.3))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The sum, and what it was summed over."""
        raise NotImplementedError

    def ragged(self, ids: Tensor, lengths: Tensor) -> Ragged:
        return Ragged.of_lengths(lengths, ids.shape[1], native=is_native(self.embedding))

    def forward(self, ids: Tensor, ragged: Ragged, head: str = "output") -> Tensor:
        """[positions, outputs] or, with a pool, [sequences, outputs]"""
        values = dropout(self._embed(ragged.flatten(ids)), _INPUT_DROPOUT_SHARE * self.rate, self.training)
        for depth, layer in enumerate(self.layers):
            values = layer(dropout(values, self.rate, self.training) if depth else values, ragged)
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
        return padded.where(mask, -math.inf).max(dim=1).values.where(mask[:, 0], 0)


class ChainNetwork(Encoder):
    legal: Tensor

    def __init__(self, spec: LabellingSpec, rate: float = 0.0, weight_dropout: float = 0.0) -> None:
        super().__init__(spec, rate, weight_dropout)
        self.transitions = nn.Parameter(torch.zeros(spec.shapes()["transitions"]))
        self.register_buffer("legal", torch.from_numpy(spec.legal_transitions()), persistent=False)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A sentence of weight 0 is left out."""
        ragged = self.ragged(batch["ids"], batch["ids_lengths"] * (batch["weight"] > 0))
        return crf_loss(
            self(batch["ids"], ragged), self.transitions, self.legal, batch["tags"], ragged
        ), ragged.lengths.sum()


class ClassifierNetwork(Encoder):
    label_smoothing = 0.0

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self(batch["ids"], self.ragged(batch["ids"], batch["ids_lengths"])).to(self.embedding.dtype)
        smoothing = self.label_smoothing if self.training else 0.0
        losses = F.cross_entropy(logits, batch["label"], reduction="none", label_smoothing=smoothing)
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


class RankerNetwork(Encoder):
    """The similarity qᵀMa has M = QᵀA, so that each text is encoded without the other."""

    rarity: Tensor

    def __init__(self, spec: LabellingSpec, rate: float = 0.0, weight_dropout: float = 0.0) -> None:
        super().__init__(spec, rate, weight_dropout)
        shapes = spec.shapes()
        self.joint = nn.Parameter(torch.randn(shapes["joint"]))
        self.verdict = nn.Parameter(torch.zeros(shapes["verdict"]))
        self.register_buffer("rarity", torch.zeros(shapes["rarity"]))

    def logits(self, batch: Batch) -> Tensor:
        (asked, asked_units), (offered, offered_units) = (
            self(batch[side], self.ragged(batch[side], batch[f"{side}_lengths"]), side)
            .to(self.joint.dtype)
            .split([SIMILARITY_TERMS, JOINT_UNITS], dim=1)
            for side in ("query", "candidate")
        )
        inputs = torch.cat([(asked * offered).sum(dim=1, keepdim=True), batch["overlaps"]], dim=1)
        units = (asked_units + offered_units + inputs @ self.joint.T).tanh()
        return (torch.cat([units, inputs], dim=1) * self.verdict[:-1]).sum(dim=1) + self.verdict[-1]

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.logits(batch)
        losses = F.binary_cross_entropy_with_logits(logits, batch["label"].to(logits.dtype), reduction="none")
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


NETWORKS: dict[str, type[Encoder]] = {
    "tagger": ChainNetwork,
    "segmenter": ChainNetwork,
    "classifier": ClassifierNetwork,
    "ranker": RankerNetwork,
}
