"""BERT in PyTorch: frozen layers, whose states are computed once, and the tuned ones above them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith.modelfile import Arrays
from seqsmith.nn.attention import Ragged, attend
from seqsmith.nn.ops import dropout, is_native, linear
from seqsmith.tasks.batching import longest_first
from seqsmith.tasks.encoder.pretrained.spec import PREFIX, PretrainedSpec
from seqsmith.tasks.model import Sequences

Weights = Mapping[str, Tensor]
Array = NDArray[Any]

_PIECES_AT_ONCE = {"cpu": 1024}  # they stay in its cache
_PIECES_ON_A_GPU = 16384
MOST_KEPT = 2e9  # bytes of states, in one stack


def embed(spec: PretrainedSpec, weights: Weights, ids: Tensor, ragged: Ragged) -> Tensor:
    """[windows, pieces] -> [positions, hidden]"""
    states = (
        weights[f"{PREFIX}pieces"][ragged.flatten(ids)] + weights[f"{PREFIX}positions"][ragged.step_numbers()]
    )
    return _normalised(spec, weights, f"{PREFIX}norm", states)


def run_layer(
    spec: PretrainedSpec, weights: Weights, depth: int, states: Tensor, ragged: Ragged, rate: float = 0
) -> Tensor:
    prefix = f"{PREFIX}layers.{depth}."

    def dense(name: str, inputs: Tensor) -> Tensor:
        return linear(inputs, weights[f"{prefix}{name}.weight"], weights[f"{prefix}{name}.bias"])

    queries, keys, values = dense("inputs", states).chunk(3, dim=1)
    change = dense("output", attend(queries, ragged, keys, values, ragged, spec.heads))
    states = _normalised(spec, weights, f"{prefix}attention_norm", states + dropout(change, rate, True))
    change = dense("contract", F.gelu(dense("expand", states)))
    return _normalised(spec, weights, f"{prefix}norm", states + dropout(change, rate, True))


def _normalised(spec: PretrainedSpec, weights: Weights, name: str, states: Tensor) -> Tensor:
    return F.layer_norm(
        states, [spec.hidden], weights[f"{name}.weight"], weights[f"{name}.bias"], spec.epsilon
    )


def pool(spec: PretrainedSpec, states: Tensor, lengths: Tensor) -> Tensor:
    """[windows, pieces, hidden] -> [windows, hidden], of length 1."""
    counted = torch.arange(states.shape[1], device=states.device) < (
        1 if spec.pool == "first" else lengths[:, None]
    )
    return F.normalize(states.where(counted[..., None], 0).sum(dim=1), dim=1)


class TunedLayers(nn.Module):
    """The top layers. Their parameters have the names of the model file's tensors."""

    def __init__(self, spec: PretrainedSpec, rate: float) -> None:
        super().__init__()
        self.spec, self.rate, self.layers = spec, rate, nn.ModuleDict()

    def adopt(self, tensors: Arrays, count: int) -> None:
        for depth in range(self.spec.layers - count, self.spec.layers):
            parts: dict[str, nn.ParameterDict] = {}
            for name in self.spec.layer_shapes(depth):
                *_, part, kind = name.split(".")
                parts.setdefault(part, nn.ParameterDict())[kind] = nn.Parameter(torch.tensor(tensors[name]))
            self.layers[str(depth)] = nn.ModuleDict(parts)

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        """[windows, pieces, hidden], before and after."""
        if not self.layers:
            return states
        ragged = Ragged.of_lengths(lengths, states.shape[1], native=is_native(states))
        weights, states = dict(self.named_parameters(PREFIX.rstrip("."))), ragged.flatten(states)
        for depth in map(int, self.layers):
            states = run_layer(self.spec, weights, depth, states, ragged, self.rate * self.training)
        return ragged.pad(states)


def padded(parts: Sequence[Array], steps: int, kind: type[Any]) -> Array:
    found = np.zeros((len(parts), steps, *parts[0].shape[1:]), kind)
    for row, part in zip(found, parts, strict=True):
        row[: len(part)] = part
    return found


class Stack:
    """Layers with no gradient. It remembers each window's states, and takes those of `below` as its input."""

    def __init__(
        self,
        spec: PretrainedSpec,
        tensor_of: Callable[[str], Array],
        depths: range,
        device: torch.device,
        below: "Stack | None" = None,
    ) -> None:
        self._spec, self.depths, self._device, self._below = spec, depths, device, below
        names = [
            *(() if below else spec.embedding_shapes()),
            *(own for at in depths for own in spec.layer_shapes(at)),
        ]
        # PyTorch wants memory that it could write to.
        self._weights = {
            name: torch.from_numpy(np.require(tensor_of(name), requirements="W")).to(device) for name in names
        }
        self._known: dict[bytes, Array] = {}
        self._kept = 0  # bytes

    def states(self, windows: Sequence[Array]) -> list[Array]:
        """Each is [pieces, hidden], in fp16."""
        if self._below and not self.depths:
            return self._below.states(windows)
        keys = [own.tobytes() for own in windows]
        new = {key: own for key, own in zip(keys, windows, strict=True) if key not in self._known}
        found = dict(zip(new, self.computed(list(new.values()), np.float16), strict=True))
        if self._kept < MOST_KEPT:
            self._known |= found
            self._kept += sum(own.nbytes for own in found.values())
        return [found[key] if key in found else self._known[key] for key in keys]

    @torch.no_grad()
    def computed(self, windows: Sequence[Array], kind: type[Any] = np.float32) -> list[Array]:
        inputs = self._below.states(windows) if self._below else windows
        lengths, found = np.array(list(map(len, windows)), np.int64), dict[int, Array]()
        for rows in longest_first(lengths, _PIECES_AT_ONCE.get(self._device.type, _PIECES_ON_A_GPU)):
            batch = padded(
                [inputs[row] for row in rows], lengths[rows[0]], np.float32 if self._below else np.int64
            )
            states = self._run(*(torch.from_numpy(own).to(self._device) for own in (batch, lengths[rows])))
            found |= {
                row: own[: lengths[row]].astype(kind) for row, own in zip(rows.tolist(), states, strict=True)
            }
        return [found[row] for row in range(len(windows))]

    def _run(self, inputs: Tensor, lengths: Tensor) -> Array:
        ragged = Ragged.of_lengths(lengths, inputs.shape[1], native=is_native(lengths.float()))
        states = ragged.flatten(inputs) if self._below else embed(self._spec, self._weights, inputs, ragged)
        for depth in self.depths:
            states = run_layer(self._spec, self._weights, depth, states, ragged)
        return ragged.pad(states).numpy(force=True)


class Engine:
    """Takes the place of the native core's BERT."""

    def __init__(self, states: Callable[[Sequence[Array]], list[Array]]) -> None:
        self._states = states

    def encode(self, ids: Array, lengths: Array, head: int, out: Array, threads: int) -> None:
        np.concatenate(self._states(Sequences(ids[:, 0], lengths).parts()), out=out)
