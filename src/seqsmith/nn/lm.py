"""The language model's network. Its tensors have the names that the model file uses."""

import math

import torch
from torch import Tensor, nn

from seqsmith.nn.backend import is_native
from seqsmith.nn.ops import IGNORE, dropout, linear, output_loss
from seqsmith.nn.recurrent import Layout, RecurrentLayer, Symbols
from seqsmith.nn.room import require_room
from seqsmith.runtime.lm_spec import Architecture
from seqsmith.settings.lm import Init


class LanguageNetwork(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        symbols: int,
        *,
        dropout: float = 0.0,
        weight_dropout: float = 0.0,
        init: Init = "standard",
    ) -> None:
        super().__init__()
        self.architecture, self.dropout = architecture, dropout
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

    def _initialise_as_published(self, init: Init) -> None:
        for name, parameter in self.named_parameters():
            if init == "kaiming" and parameter.dim() == 2:
                nn.init.kaiming_uniform_(parameter)
            elif init == "uniform" and name != "output_bias":
                bound = math.sqrt(3 / self.architecture.hidden) if name == "output_weight" else 0.08
                nn.init.uniform_(parameter, -bound, bound)

    def zero_state(self, sequences: int) -> Tensor:
        return self.output_bias.new_zeros(sequences, self.architecture.layers, 2, self.architecture.hidden)

    def forward(self, ids: Tensor, layout: Layout, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """ids [positions] -> features [positions, width] and the state [sequences, layers, 2, hidden]."""
        values: Tensor | Symbols = Symbols(ids, self.embedding)
        states = []
        for depth, layer in enumerate(self.layers):
            output, last = layer(values, layout, None if state is None else state[:, depth])
            values = output = dropout(output, self.dropout, self.training)
            states.append(last)
        features = output if self.projection is None else linear(output, self.projection)
        return features, torch.stack(states, dim=1)

    def logits(self, features: Tensor) -> Tensor:
        return linear(features, self._output_weight(), self.output_bias)

    def loss(
        self, symbols: Tensor, state: Tensor | None = None, *, padded: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The summed loss of predicting each of `symbols` [sequences, steps + 1] from those before it.

        If `padded`, rows may end in IGNORE, and the state that is returned means nothing.
        """
        inputs, targets = symbols[:, :-1], symbols[:, 1:]
        native = is_native(self.output_bias)
        # Elsewhere the padding is computed and ignored: lengths would have to be read from the device.
        lengths = (targets != IGNORE).sum(dim=1) if padded and native else None
        layout = Layout(len(inputs), inputs.shape[1], lengths, native=native)
        ids = layout.flatten(inputs)
        features, state = self(ids.clamp(min=0) if padded else ids, layout, state)
        return output_loss(features, self._output_weight(), self.output_bias, layout.flatten(targets)), state

    def _output_weight(self) -> Tensor:
        weight = self.embedding if self.architecture.tie else self.output_weight
        assert weight is not None
        return weight
