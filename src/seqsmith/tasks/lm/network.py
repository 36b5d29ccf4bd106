"""The language model's network in PyTorch, and the engine that runs it on a GPU."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith._core import Ending, Guide, Sampling
from seqsmith.nn.ops import IGNORE, dropout, is_native, linear, output_loss, require_room
from seqsmith.nn.recurrent import Layout, RecurrentLayer, Symbols
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.settings import Init
from seqsmith.tasks.lm.spec import Architecture, Floats, Ids, Longs
from seqsmith.tasks.training import full_precision, loaded_network

# Bounds on one pass, whatever the text: positions, and positions times symbols.
_POSITIONS_AT_ONCE = 1 << 16
_LOGITS_AT_ONCE = 1 << 26
_STEPS_AT_ONCE = 1024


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


class TorchEngine:
    """Scores on a GPU, for the native sampler. Int8 weights are expanded to fp32."""

    def __init__(self, model: LanguageModel, device: torch.device) -> None:
        architecture, symbols = model.spec.architecture, len(model.spec.vocabulary)
        self._network = network = loaded_network(
            lambda: LanguageNetwork(architecture, symbols), model.file, device
        )
        self._device = device
        self._state_shape = network.zero_state(1).shape[1:]
        self._positions = max(1, min(_POSITIONS_AT_ONCE, _LOGITS_AT_ONCE // symbols))
        self.state_size = self._state_shape.numel()

    def read(
        self,
        previous: Ids,
        states: Floats | None,
        ids: Ids,
        lengths: Longs,
        out: Floats | None,
        threads: int,
        table: Floats | None = None,
    ) -> None:
        for _, places, inside, logits in self._scan(previous, states, ids, lengths, logits=True):
            if out is not None:
                chosen = logits.log_softmax(dim=2).gather(2, self._send(ids[places])[..., None])
                out[places[inside]] = chosen[..., 0].cpu().numpy()[inside]
            if table is not None:
                table[places[inside]] = logits.log_softmax(dim=2).cpu().numpy()[inside]

    def pool(
        self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs, out: Floats, threads: int
    ) -> None:
        out[:] = 0
        for rows, _, inside, outputs in self._scan(previous, states, ids, lengths, logits=False):
            padding = torch.from_numpy(~inside).to(self._device)[..., None]
            out[rows] += outputs.masked_fill(padding, 0).sum(dim=1).cpu().numpy()

    def write(
        self,
        previous: Ids,
        states: Floats | None,
        sampling: Sampling,
        numbers: Longs,
        position: int,
        stop: int,
        out: Ids,
        lengths: Longs,
        threads: int,
        table: Floats | None = None,
        guide: Guide | None = None,
    ) -> None:
        rows = np.arange(len(previous))
        state = self._initial(states, rows)
        lengths[:] = 0
        for step in range(out.shape[1]):
            if not len(rows):
                break
            logits, state = self._advance(previous[rows, None], state, None)
            if table is not None:
                table[rows * out.shape[1] + step] = logits[:, 0].log_softmax(dim=1).cpu().numpy()
            drawn = np.empty(len(rows), np.int32)
            scores, streams = logits[:, 0].cpu().numpy(), numbers[rows]
            if guide:
                guide.draw(sampling, scores, streams, drawn)
                going = np.array([guide.ending(number) is Ending.none for number in streams.tolist()])
            else:
                sampling.sample(scores, streams, position + step, drawn)
                going = drawn != stop
            previous[rows] = out[rows, step] = drawn
            lengths[rows] += drawn >= 0  # a guide may end a text without a symbol
            going &= step + 1 < out.shape[1]
            if not going.all():
                if states is not None:
                    states[rows] = state.flatten(1).cpu().numpy()
                rows, state = rows[going], state[torch.from_numpy(going).to(self._device)]

    def _scan(
        self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs, *, logits: bool
    ) -> Iterator[tuple[Longs, Longs, NDArray[np.bool_], Tensor]]:
        """Reads block by block. Yields the streams, places in `ids`, which of those are real, and scores."""
        starts = np.cumsum(lengths) - lengths
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]  # longest first
        while len(order):
            steps = min(int(lengths[order[0]]), _STEPS_AT_ONCE, self._positions)
            rows, order = np.split(order, [self._positions // steps])
            state = self._initial(states, rows)
            for done in range(0, int(lengths[rows[0]]), steps):
                rows = rows[lengths[rows] > done]
                taken = np.minimum(lengths[rows] - done, steps)
                inside = np.arange(taken[0]) < taken[:, None]  # [rows, steps]
                places = np.where(inside, starts[rows, None] + done + np.arange(taken[0]), 0)
                inputs = np.column_stack([previous[rows], ids[places[:, :-1]]])
                scores, state = self._advance(inputs, state[: len(rows)], taken, logits)
                yield rows, places, inside, scores
                previous[rows] = ids[starts[rows] + done + taken - 1]
                if states is not None:
                    states[rows] = state.flatten(1).cpu().numpy()

    def _send(self, ids: Ids) -> Tensor:
        return torch.from_numpy(ids.astype(np.int64)).to(self._device)

    def _initial(self, states: Floats | None, rows: Longs) -> Tensor:
        if states is None:
            return self._network.zero_state(len(rows))
        return torch.from_numpy(states[rows]).to(self._device).view(-1, *self._state_shape)

    @torch.no_grad()
    def _advance(
        self, inputs: Ids, state: Tensor, lengths: Longs | None, logits: bool = True
    ) -> tuple[Tensor, Tensor]:
        """inputs [rows, steps] -> logits [rows, steps, symbols], and the state after `lengths` steps.

        Without `logits`, the last layer's outputs [rows, steps, hidden] take their place.
        """
        rows, steps = inputs.shape
        layout = Layout(
            rows, steps, None if lengths is None else torch.from_numpy(lengths), native=is_native(state)
        )
        with full_precision():
            features, state = self._network(layout.flatten(self._send(inputs)), layout, state)
            return layout.pad(self._network.logits(features) if logits else features), state
