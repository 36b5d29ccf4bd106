"""Replays a function of a batch as a CUDA graph, once it has been seen to match eager execution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from seqsmith.errors import warn
from seqsmith.training.devices import Device, Recorder
from seqsmith.training.memory import no_splitting
from seqsmith.training.task import Batch

MOST_SHAPES = 16  # batches of further shapes run eagerly
CHECKED_REPLAYS = 3
# Of the change that the step made. A constant baked into the graph is off by far more; a sum in another
# order by far less.
_TOLERANCE = 0.02


@dataclass
class _Graph:
    inputs: Batch
    replay: Callable[[], None]
    checks_left: int = CHECKED_REPLAYS


class Replayer:
    """`function` reads the batch, and changes nothing but `state` and the device's random generator."""

    def __init__(
        self, function: Callable[[Batch], None], state: Sequence[Tensor], device: Device, recorder: Recorder
    ) -> None:
        self._function, self._state, self._device, self._recorder = function, state, device, recorder
        self._graphs: dict[object, _Graph] = {}
        self._given_up = False

    def __call__(self, batch: Batch) -> None:
        shape = tuple((name, tensor.shape, tensor.dtype) for name, tensor in batch.items())
        graph = self._graphs.get(shape)
        if graph and not graph.checks_left:
            self._replay(graph, batch)
        elif self._given_up or (graph is None and len(self._graphs) >= MOST_SHAPES):
            self._function(batch)
        elif trouble := self._try_graph(shape, batch):
            self._given_up = True
            self._graphs.clear()
            warn(f"training goes on without CUDA graphs, which is slower: {trouble}")
            self._function(batch)

    @no_splitting()
    def _try_graph(self, shape: object, batch: Batch) -> str | None:
        """Takes the step by a checked replay or, with all as it was before, says why it could not."""
        before = None
        try:
            before = self._snapshot()
            if shape not in self._graphs:
                inputs = {name: tensor.clone() for name, tensor in batch.items()}
                self._graphs[shape] = _Graph(inputs, self._recorder(lambda: self._function(inputs)))
                self._restore(before)  # the recorder ran the function to warm up
            self._function(batch)
            eager = self._snapshot()
            self._restore(before)
            self._replay(self._graphs[shape], batch)
            if all(map(_agree, before[0], eager[0], self._state)):
                self._graphs[shape].checks_left -= 1
                return None
            trouble = "a replayed step differs from an eager one"
        except (RuntimeError, MemoryError) as error:
            trouble = str(error).partition("\n")[0] or type(error).__name__
        if before is not None:
            self._restore(before)
        return trouble

    def _replay(self, graph: _Graph, batch: Batch) -> None:
        for name, tensor in batch.items():
            graph.inputs[name].copy_(tensor)
        graph.replay()

    def _snapshot(self) -> tuple[list[Tensor], dict[str, Tensor]]:
        return [tensor.clone() for tensor in self._state], self._device.generator_states()

    def _restore(self, snapshot: tuple[list[Tensor], dict[str, Tensor]]) -> None:
        for tensor, saved in zip(self._state, snapshot[0], strict=True):
            tensor.copy_(saved)
        self._device.set_generator_states(snapshot[1])


def _agree(before: Tensor, eager: Tensor, replayed: Tensor) -> bool:
    before, eager, replayed = (
        tensor.float().nan_to_num(0.0, 0.0, 0.0) for tensor in (before, eager, replayed)
    )
    return bool(torch.dist(eager, replayed) <= _TOLERANCE * torch.dist(eager, before) + 1e-6 * eager.norm())
