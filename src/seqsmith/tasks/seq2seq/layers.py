"""The layers that the networks with attention and the transducer share."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn import CellName
from seqsmith.nn.attention import Bidirectional, Linear, Ragged
from seqsmith.nn.ops import dropout
from seqsmith.tasks.seq2seq.spec import Architecture


class Symbols(Linear):
    """An embedding, stored at the scale that suits an output layer."""

    def embed(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight) * math.sqrt(self.weight.shape[1])

    def add_up(self, marks: Tensor | None) -> Tensor:
        """[sequences, symbols] of 0 and 1 -> [sequences, embedding]"""
        assert marks is not None
        return marks.to(self.weight.dtype) @ self.weight * math.sqrt(self.weight.shape[1])


class RecurrentEncoder(nn.Module):
    def __init__(self, cell: CellName, shape: Architecture, rate: float, weight_dropout: float) -> None:
        super().__init__()
        self.rate = rate
        widths = [shape.embedding] + [shape.hidden] * (shape.encoder_layers - 1)
        self.layers = nn.ModuleList(
            Bidirectional(cell, width, shape.hidden, weight_dropout) for width in widths
        )

    def forward(self, values: Tensor, ragged: Ragged) -> Tensor:
        for layer in self.layers:
            # At the full rate, the encoder loses count of the symbols, and the decoder skips some.
            values = layer(dropout(values, self.rate / 3, self.training), ragged)
        return dropout(values, self.rate, self.training)
