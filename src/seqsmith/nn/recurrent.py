"""One recurrent layer (LSTM, GRU or plain): fused native kernels on a CPU, cuDNN on a GPU."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from seqsmith._core import Cell
from seqsmith.nn.backend import array, backend, is_native, optional_array
from seqsmith.nn.ops import dropout, linear, product, sum_rows, with_contiguous_rows
from seqsmith.settings.lm import GATES, CellName


class Layout:
    """How a padded batch [sequences, steps, ...] maps to the [positions, ...] that layers work on.

    The native kernels leave the padding out, so that it costs nothing. PyTorch's keep it, so that shapes
    stay fixed. `lengths` lives on the CPU.
    """

    def __init__(self, sequences: int, steps: int, lengths: Tensor | None, *, native: bool) -> None:
        self.sequences, self.steps, self.lengths = sequences, steps, lengths
        self._mask = torch.arange(steps) < lengths[:, None] if native and lengths is not None else None

    def flatten(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1) if self._mask is None else padded[self._mask]

    def pad(self, flat: Tensor) -> Tensor:
        if self._mask is None:
            return flat.unflatten(0, (self.sequences, self.steps))
        padded = flat.new_zeros(self.sequences, self.steps, *flat.shape[1:])
        padded[self._mask] = flat
        return padded


class Symbols(NamedTuple):
    """A layer's input as ids [positions] into an embedding; one-hot if there is none."""

    ids: Tensor
    embedding: Tensor | None


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        terms: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        state: Tensor,
        ids: Tensor | None,
        lengths: Tensor,
        cell: Cell,
        reverse: bool,
        train: bool,
    ) -> tuple[Tensor, Tensor]:
        positions, (gates, hidden) = len(terms if ids is None else ids), weight.shape
        output = torch.empty(positions, hidden, dtype=torch.float32)
        # For each position: the gates, one more vector that the cell keeps, and the h before it.
        saved = torch.empty(positions, gates + 2 * hidden, dtype=torch.float32) if train else None
        state = state.clone(memory_format=torch.contiguous_format)
        h, c = array(state).swapaxes(0, 1)
        ctx.core = backend()
        ctx.core.recurrent_forward(
            cell,
            array(terms),
            optional_array(ids),
            array(weight),
            optional_array(bias),
            array(lengths),
            reverse,
            h,
            c,
            output.numpy(),
            optional_array(saved),
        )
        ctx.save_for_backward(weight, ids, lengths, saved)
        ctx.cell, ctx.reverse, ctx.table_rows = cell, reverse, len(terms)
        return output, state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor, d_state: Tensor) -> tuple[Tensor | None, ...]:
        weight, ids, lengths, saved = ctx.saved_tensors
        core, (gates, hidden) = ctx.core, weight.shape
        d_state = d_state.clone(memory_format=torch.contiguous_format)
        d_h, d_c = array(d_state).swapaxes(0, 1)
        core.recurrent_backward(
            ctx.cell,
            array(with_contiguous_rows(d_output)),
            array(weight),
            array(lengths),
            ctx.reverse,
            d_h,
            d_c,
            array(saved),
        )
        # The gradients have overwritten what was saved: this makes autograd refuse a second pass.
        torch.autograd.graph.increment_version(saved)
        d_terms, d_kept, previous_h = saved.split([gates, hidden, hidden], dim=1)

        if ctx.cell == Cell.gru:  # its reset gate scales the last third of the recurrent term
            d_recurrent = [d_terms[:, : 2 * hidden], d_kept]
            d_weight = torch.cat([product(core, part.T, previous_h) for part in d_recurrent])
            d_bias = torch.cat([sum_rows(core, part)[0] for part in d_recurrent])
        else:
            d_weight, d_bias = product(core, d_terms.T, previous_h), None
        if ids is not None:
            d_terms = sum_rows(core, d_terms, ids, ctx.table_rows)
        return d_terms, d_weight, d_bias, d_state, None, None, None, None, None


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
        if state is None:
            state = weight.new_zeros(layout.sequences, 2, self.hidden)
        if not is_native(weight):
            # Autocast would run cuDNN's cells in fp16, which needs a loss scaler; they use TF32 instead.
            with torch.autocast("cuda", enabled=False):
                return self._with_pytorch(self._dense(inputs), layout, state, weight, reverse)
        terms, ids = self._input_terms(inputs)
        lengths = torch.full((layout.sequences,), layout.steps) if layout.lengths is None else layout.lengths
        result: tuple[Tensor, Tensor] = _Recurrence.apply(
            terms,
            weight,
            self.recurrent_bias,
            state,
            ids,
            lengths.contiguous(),
            Cell[self.cell],
            reverse,
            torch.is_grad_enabled(),
        )
        return result

    def _input_terms(self, inputs: Tensor | Symbols) -> tuple[Tensor, Tensor | None]:
        """A row for each position or, for symbols, a table and the ids that look it up."""
        if not isinstance(inputs, Symbols):
            return linear(inputs, self.input_weight, self.input_bias), None
        ids, embedding = inputs
        rows = self.input_weight.T if embedding is None else embedding
        if 4 * len(rows) > len(ids):  # a large vocabulary: only the symbols that occur
            distinct, ids = torch.unique(ids, return_inverse=True)
            rows = rows.index_select(0, distinct)
        if embedding is None:
            return rows.contiguous() + self.input_bias, ids.contiguous()
        return linear(rows, self.input_weight, self.input_bias), ids.contiguous()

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
            padded = _reversed(padded, layout.lengths)
        if layout.lengths is None:
            output, *last = run(padded, hidden(state), *options, True)
        else:
            packed = pack_padded_sequence(padded, layout.lengths.clamp(min=1), True, enforce_sorted=False)
            data, *last = run(packed.data, packed.batch_sizes, hidden(state[packed.sorted_indices]), *options)
            output = pad_packed_sequence(packed._replace(data=data), True, total_length=layout.steps)[0]
            last = [half[:, packed.unsorted_indices] for half in last]
        final = torch.stack([last[0][0], last[1][0] if self.cell == "lstm" else state[:, 1]], dim=1)
        if layout.lengths is not None:  # packing cannot hold an empty sequence, so each ran for a step
            ran = (layout.lengths > 0).to(state.device)[:, None, None]
            output, final = output * ran, torch.where(ran, final, state)
        if reverse:
            output = _reversed(output, layout.lengths)
        return layout.flatten(output), final


def _reversed(padded: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sequence back to front, with its padding still at the end."""
    if lengths is None:
        return padded.flip(1)
    steps = torch.arange(padded.shape[1])
    order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps).to(padded.device)
    return padded.gather(1, order[..., None].expand_as(padded))
