"""Sequences of unequal length, and attention between them."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith import _core
from seqsmith._core import pooled_matrix
from seqsmith.nn import CellName
from seqsmith.nn.ops import array, as_gradients, backend, linear, rows_of
from seqsmith.nn.recurrent import Layout, RecurrentLayer


class Ragged(Layout):
    """A layout from a mask [sequences, steps] of the real steps. On a GPU it never needs the host."""

    lengths: Tensor

    def __init__(self, mask: Tensor, *, native: bool) -> None:
        lengths = mask.sum(dim=1)
        # PyTorch's recurrent layers may run on into the padding: their outputs there are never used.
        super().__init__(mask.shape[0], mask.shape[1], lengths if native else None, native=native)
        self.mask, self.native, self.lengths = mask, native, lengths

    @classmethod
    def of_lengths(cls, lengths: Tensor, steps: int, *, native: bool) -> "Ragged":
        return cls(torch.arange(steps, device=lengths.device) < lengths[:, None], native=native)

    def full(self, steps: int) -> "Ragged":
        """As many sequences, all of this length."""
        return Ragged(self.mask.new_ones(self.sequences, steps), native=self.native)

    def each_position(self, values: Tensor) -> Tensor:
        """[sequences] -> [positions]"""
        return self.flatten(values[:, None].expand_as(self.mask))

    def step_numbers(self) -> Tensor:
        return self.flatten(torch.arange(self.steps, device=self.mask.device).expand_as(self.mask))


class Memory(NamedTuple):
    """Encoded sources."""

    ragged: Ragged
    values: Tensor  # [positions, hidden]
    keys: tuple[Tensor, ...]  # what the decoder's layers have made of the values, each [positions, hidden]

    def select(self, rows: Tensor) -> "Memory":
        ragged = Ragged(self.ragged.mask[rows], native=self.ragged.native)
        values, *keys = (ragged.flatten(self.ragged.pad(flat)[rows]) for flat in (self.values, *self.keys))
        return Memory(ragged, values, tuple(keys))


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * gain * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, plan: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(queries, keys, values)
        ctx.attention = _core.Attention(rows_of(queries), rows_of(keys), rows_of(values), *plan)
        ctx.weights = pooled_matrix(1, ctx.attention.weight_count)[0]
        output = pooled_matrix(*queries.shape)
        backend().attention_forward(ctx.attention, ctx.weights, output)
        return torch.from_numpy(output)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [pooled_matrix(*tensor.shape) for tensor in ctx.saved_tensors]
        backend().attention_backward(ctx.attention, ctx.weights, rows_of(d_output), *gradients)
        return as_gradients(*gradients, None)


def attend(
    queries: Tensor,
    query_layout: Ragged,
    keys: Tensor,
    values: Tensor,
    key_layout: Ragged,
    heads: int = 1,
    *,
    causal: bool = False,
) -> Tensor:
    """Scaled dot-product attention within each sequence; all three are [positions, width].

    If `causal`, a query sees no later key. Its keys are then its own sequence's, or all before a single step.
    """
    if query_layout.native:
        plan = (array(query_layout.lengths), array(key_layout.lengths), heads, causal)
        output: Tensor = _Attend.apply(queries, keys, values, plan)
        return output

    def by_head(flat: Tensor, ragged: Ragged) -> Tensor:
        """[sequences, heads, steps, size]"""
        return torch.unflatten(ragged.pad(flat), 2, (heads, -1)).transpose(1, 2)

    mixed = F.scaled_dot_product_attention(
        by_head(queries, query_layout),
        by_head(keys, key_layout),
        by_head(values, key_layout),
        None if causal else key_layout.mask[:, None, None, :],
        is_causal=causal and query_layout.steps > 1,
    )
    return query_layout.flatten(mixed.transpose(1, 2).flatten(2))


class Bidirectional(nn.Module):
    def __init__(self, cell: CellName, inputs: int, hidden: int, weight_dropout: float) -> None:
        super().__init__()
        self.ahead = RecurrentLayer(cell, inputs, hidden // 2, weight_dropout)
        self.back = RecurrentLayer(cell, inputs, hidden // 2, weight_dropout)

    def forward(self, inputs: Tensor, ragged: Ragged) -> Tensor:
        back = self.back(inputs, ragged, reverse=True)[0]
        return torch.cat([self.ahead(inputs, ragged)[0], back], dim=1)
