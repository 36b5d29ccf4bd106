"""Runs a trained language model on a GPU."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.nn.ops import is_native
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.network import LanguageNetwork, State
from seqsmith.tasks.lm.spec import Floats, Ids, Longs
from seqsmith.tasks.training import full_precision, loaded_network

# Bounds on one pass, whatever the text: positions, and positions times symbols.
_POSITIONS_AT_ONCE = 1 << 16
_LOGITS_AT_ONCE = 1 << 26
_STEPS_AT_ONCE = 1024


class TorchEngine:
    """Has the methods of LanguageEngine in native/models/lm/network.h. Int8 weights are expanded to fp32."""

    def __init__(self, model: LanguageModel, device: torch.device) -> None:
        architecture, symbols = model.spec.architecture, len(model.spec.vocabulary)
        self._network = network = loaded_network(
            lambda: LanguageNetwork(architecture, symbols, model.ngrams), model.file, device
        )
        self._device = device
        self._state_shape = network.zero_state(1).recurrent.shape[1:]
        self.state_size = self._state_shape.numel() + architecture.ngrams
        width = symbols + (4 * sum(model.ngrams.widths()) if model.ngrams is not None else 0)
        self._positions = max(1, min(_POSITIONS_AT_ONCE, _LOGITS_AT_ONCE // width))

    def read(
        self,
        previous: Ids,
        states: Floats | None,
        ids: Ids,
        lengths: Longs,
        out: Floats | None,
        table: Floats | None,
    ) -> None:
        for _, places, inside, logits in self._scan(previous, states, ids, lengths, logits=True):
            if out is not None:
                chosen = logits.log_softmax(dim=2).gather(2, self._send(ids[places])[..., None])
                out[places[inside]] = chosen[..., 0].cpu().numpy()[inside]
            if table is not None:
                table[places[inside]] = logits.log_softmax(dim=2).cpu().numpy()[inside]

    def pool(self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs, out: Floats) -> None:
        out[:] = 0
        for rows, _, inside, outputs in self._scan(previous, states, ids, lengths, logits=False):
            padding = torch.from_numpy(~inside).to(self._device)[..., None]
            out[rows] += outputs.masked_fill(padding, 0).sum(dim=1).cpu().numpy()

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
                    states[rows] = state.cpu().numpy()

    def _send(self, ids: Ids) -> Tensor:
        return torch.from_numpy(ids.astype(np.int64)).to(self._device)

    def _initial(self, states: Floats | None, rows: Longs) -> Tensor:
        if states is None:
            return torch.zeros(len(rows), self.state_size, device=self._device)
        return torch.from_numpy(states[rows]).to(self._device)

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
        recurrent, contexts = state.tensor_split([self._state_shape.numel()], dim=1)
        before = State(recurrent.unflatten(1, self._state_shape), contexts)
        with full_precision():
            outputs, contexts, after = self._network(self._send(inputs), layout, before)
            scores = layout.pad(self._network.logits(outputs, contexts) if logits else outputs)
        return scores, torch.cat([after.recurrent.flatten(1), after.contexts], dim=1)
