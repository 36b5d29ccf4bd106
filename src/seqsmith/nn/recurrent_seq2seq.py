"""A bidirectional recurrent encoder, and a decoder in which attention follows each recurrent layer."""

import torch
from torch import Tensor, nn

from seqsmith.nn.attention import Linear, Memory, Ragged, attend
from seqsmith.nn.ops import dropout
from seqsmith.nn.recurrent import RecurrentLayer, back_to_front
from seqsmith.runtime.seq2seq_spec import Architecture
from seqsmith.settings.lm import CellName


class Bidirectional(nn.Module):
    def __init__(self, cell: CellName, inputs: int, hidden: int, weight_dropout: float) -> None:
        super().__init__()
        self.ahead = RecurrentLayer(cell, inputs, hidden // 2, weight_dropout)
        self.back = RecurrentLayer(cell, inputs, hidden // 2, weight_dropout)

    def forward(self, inputs: Tensor, ragged: Ragged) -> Tensor:
        def turn(flat: Tensor) -> Tensor:
            return ragged.flatten(back_to_front(ragged.pad(flat), ragged.lengths))

        if ragged.native:
            back = self.back(inputs, ragged.layout, reverse=True)[0]
        else:
            back = turn(self.back(turn(inputs), ragged.layout)[0])
        return torch.cat([self.ahead(inputs, ragged.layout)[0], back], dim=1)


def _cell(shape: Architecture) -> CellName:
    assert shape.arch != "transformer"
    return shape.arch


class RecurrentEncoder(nn.Module):
    def __init__(self, shape: Architecture, rate: float, weight_dropout: float) -> None:
        super().__init__()
        self.rate = rate
        widths = [shape.embedding] + [shape.hidden] * (shape.encoder_layers - 1)
        self.layers = nn.ModuleList(
            Bidirectional(_cell(shape), width, shape.hidden, weight_dropout) for width in widths
        )

    def forward(self, values: Tensor, ragged: Ragged) -> Tensor:
        for layer in self.layers:
            # At the full rate, the encoder loses count of the symbols, and the decoder skips some.
            values = layer(dropout(values, self.rate / 3, self.training), ragged)
        return dropout(values, self.rate, self.training)


class RecurrentDecoder(nn.Module):
    """Its state is each layer's [sequences, 2, hidden], and then the last features."""

    def __init__(self, shape: Architecture, rate: float, weight_dropout: float) -> None:
        super().__init__()
        self.shape, self.rate = shape, rate
        hidden = shape.hidden
        widths = [shape.embedding * (1 + shape.input_feeding)] + [2 * hidden] * (shape.layers - 1)
        self.layers = nn.ModuleList(
            RecurrentLayer(_cell(shape), width, hidden, weight_dropout) for width in widths
        )
        self.bridge = Linear(hidden, shape.layers * hidden)
        # Queries and values are small, so the keys must be large for attention to be sharp.
        self.keys = Linear(hidden, shape.layers * hidden, bias=False, gain=4)
        self.readout = Linear(2 * hidden, shape.embedding)

    def forward(
        self, embedded: Tensor, ragged: Ragged, memory: Memory, state: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """[positions, embedding] -> the same. The state that is returned holds only after a single step."""
        state = state or self._start(memory)
        embedded = dropout(embedded, self.rate, self.training)
        if not self.shape.input_feeding:
            return self._run(embedded, ragged, memory, state)
        steps, single = [], ragged.full(1)
        for symbols in ragged.pad(embedded).unbind(1):
            features, state = self._run(torch.cat([symbols, state[-1]], dim=1), single, memory, state)
            state[-1] = features
            steps.append(features)
        return ragged.flatten(torch.stack(steps, dim=1)), state

    def _start(self, memory: Memory) -> list[Tensor]:
        # A query of zeros attends to all positions alike.
        nothing = memory.values.new_zeros(memory.ragged.sequences, self.shape.hidden)
        mean = attend(nothing, memory.ragged.full(1), memory.values, memory.values, memory.ragged)
        cells = self.bridge(mean).to(self.bridge.weight.dtype).split(self.shape.hidden, dim=1)
        states = [torch.stack([c.tanh(), c], dim=1) for c in cells]
        return [*states, states[0].new_zeros(len(mean), self.shape.embedding)]

    def _run(
        self, values: Tensor, ragged: Ragged, memory: Memory, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        after = []
        for layer, keys, before in zip(self.layers, memory.keys, state, strict=False):
            h, last = layer(values, ragged.layout, before)
            context = attend(h, ragged, keys, memory.values, memory.ragged)
            values = dropout(torch.cat([h, context], dim=1), self.rate, self.training)
            after.append(last)
        return self.readout(values).tanh(), [*after, state[-1]]
