"""One recurrent layer (LSTM, GRU or plain): fused native kernels on a CPU, cuDNN on a GPU."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from seqsmith._core import Cell, pooled_matrix
from seqsmith.nn import GATES, CellName
from seqsmith.nn.ops import (
    Floats,
    array,
    as_gradients,
    backend,
    dropout,
    is_native,
    linear,
    optional_array,
    rows_of,
    sum_rows,
)


class Layout:
    """How a padded batch [sequences, steps, ...] maps to the [positions, ...] that layers work on.

    The native kernels leave the padding out, so that it costs nothing. PyTorch's keep it, so that shapes
    stay fixed. A recurrent layer stops at `stops`, which lives on the CPU.
    """

    def __init__(self, sequences: int, steps: int, lengths: Tensor | None, *, native: bool) -> None:
        self.sequences, self.steps, self.lengths, self.stops = sequences, steps, lengths, lengths
        self._mask = torch.arange(steps) < lengths[:, None] if native and lengths is not None else None

    def flatten(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1) if self._mask is None else padded[self._mask]

    def pad(self, flat: Tensor) -> Tensor:
        if self._mask is None:
            return flat.reshape(self.sequences, self.steps, *flat.shape[1:])
        padded = flat.new_zeros(self.sequences, self.steps, *flat.shape[1:])
        padded[self._mask] = flat
        return padded


class Symbols(NamedTuple):
    """A layer's input as ids [positions] into an embedding; one-hot if there is none."""

    ids: Tensor
    embedding: Tensor | None


class _Plan(NamedTuple):
    """The arguments of a native pass that have no gradient."""

    cell: Cell
    ids: NDArray[np.int64] | None  # each position's row of the input terms, if they are a table
    lengths: NDArray[np.int64]
    reverse: bool
    train: bool


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, terms: Tensor, weight: Tensor, bias: Tensor | None, state: Tensor | None, plan: _Plan
    ) -> tuple[Tensor, Tensor]:
        cell, ids, lengths, reverse, train = plan
        positions, (gates, hidden) = len(terms if ids is None else ids), weight.shape
        output = pooled_matrix(positions, hidden)
        # For each position: the gates, one more vector that the cell keeps, and the h before it.
        saved = pooled_matrix(positions, gates + 2 * hidden) if train else None
        last = _own_state(state, len(lengths), hidden)
        ctx.core = backend()
        ctx.core.recurrent_forward(
            cell, rows_of(terms), ids, array(weight), optional_array(bias), lengths, reverse,
            last[:, 0], last[:, 1], output, saved,
        )  # fmt: skip
        ctx.save_for_backward(weight)
        ctx.set_materialize_grads(False)
        ctx.plan, ctx.saved, ctx.table_rows = plan, saved, len(terms)
        return torch.from_numpy(output), torch.from_numpy(last)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor | None, d_last: Tensor | None) -> tuple[Tensor | None, ...]:
        core, weight, (cell, ids, lengths, reverse, _) = ctx.core, array(ctx.saved_tensors[0]), ctx.plan
        saved, ctx.saved = ctx.saved, None
        if saved is None:
            raise RuntimeError(
                "a native recurrent layer allows one backward pass: it overwrites what it saved"
            )
        gates, hidden = weight.shape
        d_outputs = np.zeros((len(saved), hidden), np.float32) if d_output is None else rows_of(d_output)
        d_state = _own_state(d_last, len(lengths), hidden)
        core.recurrent_backward(
            cell, d_outputs, weight, lengths, reverse, d_state[:, 0], d_state[:, 1], saved
        )
        d_terms, d_kept, previous_h = saved[:, :gates], saved[:, gates:-hidden], saved[:, -hidden:]

        d_weight, d_bias = pooled_matrix(gates, hidden), None
        if cell == Cell.gru:  # its reset gate scales the last third of the recurrent term
            core.matmul(d_terms[:, :-hidden].T, previous_h, d_weight[:-hidden])
            core.matmul(d_kept.T, previous_h, d_weight[-hidden:])
            d_bias = np.concatenate([sum_rows(core, part)[0] for part in (d_terms[:, :-hidden], d_kept)])
        else:
            core.matmul(d_terms.T, previous_h, d_weight)
        if ids is not None:
            d_terms = sum_rows(core, d_terms, ids, ctx.table_rows)
        return as_gradients(d_terms, d_weight, d_bias, d_state if ctx.needs_input_grad[3] else None, None)


def _own_state(state: Tensor | None, sequences: int, hidden: int) -> Floats:
    """A copy for a kernel to update."""
    return np.zeros((sequences, 2, hidden), np.float32) if state is None else array(state).copy()


class _OneHotTerms(torch.autograd.Function):
    """weightᵀ + bias, stored by rows."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.from_numpy(np.add(array(weight).T, array(bias), order="C"))

    @staticmethod
    def backward(ctx: Any, d_terms: Tensor) -> tuple[Tensor | None, ...]:
        d_values = rows_of(d_terms)
        return as_gradients(d_values.T, sum_rows(backend(), d_values)[0])


class RecurrentLayer(nn.Module):
    """PyTorch's equations and gate order, with one bias where two would only be added."""

    def __init__(self, cell: CellName, inputs: int, hidden: int, weight_dropout: float = 0.0) -> None:
        super().__init__()
        self.cell, self.hidden, self.weight_dropout = cell, hidden, weight_dropout
        terms, bound = GATES[cell] * hidden, 1 / math.sqrt(hidden)
        self.input_weight = nn.Parameter(torch.empty(terms, inputs).uniform_(-bound, bound))
        self.recurrent_weight = nn.Parameter(torch.empty(terms, hidden).uniform_(-bound, bound))
        self.input_bias = nn.Parameter(torch.zeros(terms))
        self.recurrent_bias = nn.Parameter(torch.zeros(terms)) if cell == "gru" else None

    def forward(
        self, inputs: Tensor | Symbols, layout: Layout, state: Tensor | None = None, reverse: bool = False
    ) -> tuple[Tensor, Tensor]:
        """[positions, inputs] -> [positions, hidden], and each sequence's state after its last step.

        A state is [sequences, 2, hidden]: h, then c, which only the LSTM uses.
        """
        weight = dropout(self.recurrent_weight, self.weight_dropout, self.training)
        if not is_native(weight):
            if state is None:
                state = weight.new_zeros(layout.sequences, 2, self.hidden)
            # Autocast would run cuDNN's cells in fp16, which needs a loss scaler; they use TF32 instead.
            with torch.autocast("cuda", enabled=False):
                return self._with_pytorch(self._dense(inputs), layout, state, weight, reverse)
        terms, ids = self._input_terms(inputs)
        if layout.stops is None:
            lengths = np.full(layout.sequences, layout.steps, np.int64)
        else:
            lengths = array(layout.stops).astype(np.int64)
        plan = _Plan(Cell[self.cell], ids, lengths, reverse, torch.is_grad_enabled())
        result: tuple[Tensor, Tensor] = _Recurrence.apply(terms, weight, self.recurrent_bias, state, plan)
        return result

    def _input_terms(self, inputs: Tensor | Symbols) -> tuple[Tensor, NDArray[np.int64] | None]:
        """A row for each position or, for symbols, a table and the ids that look it up."""
        weight: Tensor = self.input_weight
        bias = self.input_bias
        if not isinstance(inputs, Symbols):
            return linear(inputs, weight, bias), None
        ids, embedding = array(inputs.ids).astype(np.int64), inputs.embedding
        symbols = weight.shape[1] if embedding is None else len(embedding)
        if symbols > max(len(ids) // 4, 256):  # a large vocabulary: only the symbols that occur
            distinct, ids = np.unique(ids, return_inverse=True)
            if embedding is None:
                weight = weight.index_select(1, torch.from_numpy(distinct))
            else:
                embedding = embedding.index_select(0, torch.from_numpy(distinct))
        return _OneHotTerms.apply(weight, bias) if embedding is None else linear(embedding, weight, bias), ids

    def _dense(self, inputs: Tensor | Symbols) -> Tensor:
        if not isinstance(inputs, Symbols):
            return inputs.to(self.input_weight.dtype)
        if inputs.embedding is not None:
            return F.embedding(inputs.ids, inputs.embedding)
        symbols = torch.arange(self.input_weight.shape[1], device=inputs.ids.device)
        return (inputs.ids[:, None] == symbols).to(self.input_weight.dtype)

    def _with_pytorch(
        self, inputs: Tensor, layout: Layout, state: Tensor, weight: Tensor, reverse: bool
    ) -> tuple[Tensor, Tensor]:
        bias = torch.zeros_like(self.input_bias) if self.recurrent_bias is None else self.recurrent_bias
        # cuDNN wants the four in one buffer, in this order; otherwise it copies them and warns.
        parts = [self.input_weight, weight, self.input_bias, bias]
        pieces = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
        weights = [piece.view_as(part) for piece, part in zip(pieces, parts, strict=True)]
        run: Any = {"lstm": torch.lstm, "gru": torch.gru, "rnn": torch.rnn_tanh}[self.cell]
        # Has biases, one layer, no dropout of its own, whether a backward pass follows, one direction.
        options = (weights, True, 1, 0.0, torch.is_grad_enabled(), False)

        def hidden(states: Tensor) -> Any:
            h, c = (half[None].contiguous() for half in states.unbind(1))
            return (h, c) if self.cell == "lstm" else h

        padded = layout.pad(inputs)
        if reverse:
            padded = _back_to_front(padded, layout.lengths)
        if layout.stops is None:
            output, *last = run(padded, hidden(state), *options, True)
        else:
            packed = pack_padded_sequence(padded, layout.stops.clamp(min=1), True, enforce_sorted=False)
            data, *last = run(packed.data, packed.batch_sizes, hidden(state[packed.sorted_indices]), *options)
            output = pad_packed_sequence(packed._replace(data=data), True, total_length=layout.steps)[0]
            last = [half[:, packed.unsorted_indices] for half in last]
        final = torch.stack([last[0][0], last[1][0] if self.cell == "lstm" else state[:, 1]], dim=1)
        if layout.stops is not None:  # packing cannot hold an empty sequence, so each ran for a step
            ran = (layout.stops > 0).to(state.device)[:, None, None]
            output, final = output * ran, torch.where(ran, final, state)
        if reverse:
            output = _back_to_front(output, layout.lengths)
        return layout.flatten(output), final


def _back_to_front(padded: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sequence back to front, with its padding still at the end."""
    if lengths is None:
        return padded.flip(1)
    steps = torch.arange(padded.shape[1], device=lengths.device)
    order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps).to(padded.device)
    return padded.gather(1, order[..., None].expand_as(padded))
