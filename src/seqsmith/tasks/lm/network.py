"""The language model's network in PyTorch. It trains on a GPU, and is the reference for the native pass."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn.ops import (
    IGNORE,
    dropout,
    linear,
    require_room,
)
from seqsmith.nn.recurrent import Layout, RecurrentLayer, Symbols
from seqsmith.tasks.lm.ngram_layer import NgramLayer
from seqsmith.tasks.lm.ngrams import NgramTable
from seqsmith.tasks.lm.settings import Init
from seqsmith.tasks.lm.spec import Architecture


class State(NamedTuple):
    recurrent: Tensor  # [sequences, layers, 2, hidden]: h, then c
    contexts: Tensor  # [sequences, orders]: the n-grams' nodes, as floats


class LanguageNetwork(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        symbols: int,
        table: NgramTable | None = None,
        *,
        dropout: float = 0.0,
        weight_dropout: float = 0.0,
        init: Init = "standard",
    ) -> None:
        super().__init__()
        self.architecture, self.dropout, self.weight_dropout = architecture, dropout, weight_dropout
        shapes, hidden = architecture.shapes(symbols), architecture.hidden
        require_room(shapes)

        def matrix(name: str, deviation: float) -> nn.Parameter | None:
            return nn.Parameter(torch.randn(shapes[name]) * deviation) if name in shapes else None

        # As output weights, rows of unit variance would give logits far too large.
        self.embedding = matrix("embedding", architecture.embedding**-0.5 if architecture.tie else 1.0)
        widths = [architecture.embedding or symbols] + [hidden] * (architecture.layers - 1)
        self.layers = nn.ModuleList(
            RecurrentLayer(architecture.arch, width, hidden, weight_dropout) for width in widths
        )
        self.projection = matrix("projection", hidden**-0.5)
        self.output_weight = matrix("output_weight", 0.5 * hidden**-0.5)
        self.output_bias = nn.Parameter(torch.zeros(symbols))
        if init != "standard":
            self._initialise_as_published(init)
        self.ngrams = None if table is None else NgramLayer(table, hidden)

    def _initialise_as_published(self, init: Init) -> None:
        for name, parameter in self.named_parameters():
            if init == "kaiming" and parameter.dim() == 2:
                nn.init.kaiming_uniform_(parameter)
            elif init == "uniform" and name != "output_bias":
                bound = math.sqrt(3 / self.architecture.hidden) if name == "output_weight" else 0.08
                nn.init.uniform_(parameter, -bound, bound)

    def zero_state(self, sequences: int) -> State:
        shape, zeros = self.architecture, self.output_bias.new_zeros
        return State(zeros(sequences, shape.layers, 2, shape.hidden), zeros(sequences, shape.ngrams))

    def forward(self, ids: Tensor, layout: Layout, state: State) -> tuple[Tensor, Tensor, State]:
        """ids [sequences, steps] -> outputs [positions, hidden], contexts [positions, orders], the state."""
        values: Tensor | Symbols = Symbols(layout.flatten(ids), self.embedding)
        states = []
        for depth, layer in enumerate(self.layers):
            output, last = layer(values, layout, state.recurrent[:, depth])
            values = output = dropout(output, self.dropout, self.training)
            states.append(last)
        recurrent, before = torch.stack(states, dim=1), state.contexts
        if not self.ngrams:
            return output, before, State(recurrent, before)
        contexts = self.ngrams.walk(ids, before)
        ends = (slice(None), -1) if layout.lengths is None else (torch.arange(len(ids)), layout.lengths - 1)
        return output, layout.flatten(contexts), State(recurrent, contexts[ends].to(before.dtype))

    def plain_logits(self, outputs: Tensor) -> Tensor:
        """Without the n-grams' terms."""
        weight = self.embedding if self.architecture.tie else self.output_weight
        assert weight is not None
        features = outputs if self.projection is None else linear(outputs, self.projection)
        return linear(features, weight, self.output_bias).to(weight.dtype)

    def logits(self, outputs: Tensor, contexts: Tensor, left_out: Tensor | None = None) -> Tensor:
        logits = self.plain_logits(outputs)
        return self.ngrams(logits, outputs, contexts, left_out) if self.ngrams else logits

    def loss(
        self, symbols: Tensor, state: State | None = None, counted: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """The summed loss of predicting each of `symbols` [sequences, steps + 1] from those before it.

        A row may end in IGNORE; its state then means nothing. `counted` [sequences, steps] marks the
        targets that must be predicted without their own part in the n-grams' counts.
        """
        state = state or self.zero_state(len(symbols))
        # The padding is computed and ignored: lengths would have to be read from the device.
        layout = Layout(len(symbols), symbols.shape[1] - 1, None, native=False)
        outputs, contexts, state = self(symbols[:, :-1].clamp(min=0), layout, state)
        targets = symbols[:, 1:]
        left_out = None if counted is None else targets.where(counted, IGNORE).flatten()
        logits = self.logits(outputs, contexts, left_out)
        # On a GPU, the built-in reduction runs in a single block.
        return F.cross_entropy(logits, targets.flatten(), ignore_index=IGNORE, reduction="none").sum(), state
