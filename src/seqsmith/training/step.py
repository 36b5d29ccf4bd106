"""One training step: gradients part by part, their sum over processes, the update, and its CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqsmith.errors import warn
from seqsmith.nn.openmp import elementwise
from seqsmith.nn.ops import array
from seqsmith.training.devices import Device, Recorder, Splitter, no_splitting
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.optimizers import Optimizer, Scalar
from seqsmith.training.progress import INTERVAL_SUMS, Interval
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Batch, Task, on_device, row_count, take_rows

MOST_SHAPES = 16  # that get a CUDA graph; batches of further shapes run eagerly
CHECKED_REPLAYS = 3
# Of the change that the step made. A constant baked into the graph is off by far more; a sum in another
# order by far less.
_TOLERANCE = 0.02


class Stepper:
    """Owns every tensor that lasts from step to step. They change in place, as CUDA graphs require."""

    def __init__(self, task: Task, settings: TrainingSettings, device: Device, group: ProcessGroup) -> None:
        self._task, self._device, self._group = task, device, group
        self._optimizer = Optimizer(
            task.network.parameters(),
            task.hidden_matrices(),
            settings,
            len(task.extras),
            task.new_parameters(),
        )
        gradients = dict(zip(self._optimizer.parameters, self._optimizer.gradients, strict=True))
        self._tallies = self._optimizer.tallies.unbind()
        self._direct_pass = task.direct_pass(gradients)
        self._splitter = Splitter(settings.accumulate)
        self._carry = {
            name: state.to(device.target, copy=True) for name, state in task.initial_carry().items()
        }
        self._statistics = list(task.statistics())
        self._earlier_statistics = [tensor.clone() for tensor in self._statistics]
        watched = set(map(id, self._statistics))
        self._homes_of_statistics = [
            (module, name, buffer)
            for module in task.network.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if id(buffer) in watched
        ]
        # The EMA of the weights. Its decay grows with the step, so that it spans the last --average of them.
        self._ema_share = settings.average
        self._ema = [weight.detach().clone() for weight in self._optimizer.parameters if settings.average]
        self._interval = self._optimizer.buffer.new_zeros(INTERVAL_SUMS + len(task.extras))
        self._controls = self._optimizer.buffer.new_zeros(2)  # the rate's factor and the EMA's weight
        self._replayers: list[Replayer] = []
        if settings.graphs and device.recorder:
            # A graph for each half. The update keeps its own when the passes have to run eagerly, and one
            # process can give up its graphs, or split its batch, without leaving the others waiting.
            self._replayers = [
                Replayer(half, self._tensors_changed_by_a_step(), device, device.recorder)
                for half in (self._gradients, self._update_on_device)
            ]

    @property
    def row_limit(self) -> int | None:
        """The size to which parts of the batch were cut because memory ran out."""
        return self._splitter.row_limit

    def step(self, step: int, factor: float) -> None:
        batch = on_device(self._task.batch(step), self._device.target)
        ema_weight = min(1.0, 1 / max(self._ema_share * (step + 1), 1e-9))
        if self._device.host_reads_are_free:
            self._gradients(batch)
            self._all_reduce()
            self._update(factor, ema_weight, *self._optimizer.tallies.tolist())
            return
        self._controls[0].fill_(factor)
        self._controls[1].fill_(ema_weight)
        halves: Sequence[Callable[[Batch], None]] = self._replayers
        if not halves or self.row_limit:  # graphs need memory of their own, and fixed parts
            halves = self._gradients, self._update_on_device
        halves[0](batch)
        self._all_reduce()
        halves[1]({})

    def read_interval(self) -> Interval:
        """The only place where training waits for the device."""
        interval = Interval.of(self._interval.tolist())
        self._interval.zero_()
        return interval

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds beside the shipped weights. A restore copies into these."""
        state = {f"optimizer/{name}": tensor for name, tensor in self._optimizer.state().items()}
        state |= {f"carry/{name}": tensor for name, tensor in self._carry.items()}
        if self._ema:
            state |= {
                f"unaveraged/{name}": weight.detach()
                for name, weight in self._task.network.named_parameters()
            }
        return state | {"interval": self._interval}

    def gather_carry(self) -> None:
        """Gives every process all the rows, so that a checkpoint suits any number of them."""
        for tensor in self._carry.values():
            own = self._group.own_rows(len(tensor))
            tensor[: own.start] = 0
            tensor[own.stop :] = 0
            self._group.all_reduce(tensor)

    @contextmanager
    def shipped_weights(self) -> Iterator[None]:
        """Within this, the network holds the weights that go into the model file."""
        self._swap_ema()
        try:
            yield
        finally:
            self._swap_ema()

    @torch.no_grad()
    def _swap_ema(self) -> None:
        for average, weight in zip(self._ema, self._optimizer.parameters, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def _tensors_changed_by_a_step(self) -> list[Tensor]:
        network = self._task.network
        weights = [tensor.detach() for tensor in (*network.parameters(), *network.buffers())]
        moments = self._optimizer.state().values()
        return [
            *weights,
            *moments,
            *self._carry.values(),
            *self._ema,
            *self._earlier_statistics,
            self._interval,
            self._optimizer.buffer,
        ]

    def _all_reduce(self) -> None:
        self._group.all_reduce(self._optimizer.buffer)
        for tensor in self._statistics:
            self._group.broadcast(tensor)

    def _gradients(self, batch: Batch) -> None:
        """Leaves this process's summed gradient, loss, count and skipped examples in the buffer."""
        self._optimizer.clear()
        for earlier, tensor in zip(self._earlier_statistics, self._statistics, strict=True):
            earlier.copy_(tensor)
        rows = self._group.own_rows(row_count(batch))
        if left_out := self._splitter.run(rows, partial(self._add_part, batch)):
            self._optimizer.tallies[2] += left_out

    def _add_part(self, batch: Batch, rows: range) -> None:
        optimizer = self._optimizer
        carry: Batch = self._carry
        if len(rows) < row_count(batch):
            batch, carry = take_rows(batch, rows), take_rows(carry, rows)
        if self._direct_pass:
            array(optimizer.tallies)[:2] += self._direct_pass(batch, carry)
            return
        with self._device.autocast():
            loss = self._task.loss(batch, carry)
        # Not backward(): if memory runs out half way, nothing has been added yet.
        gradients = torch.autograd.grad(loss.total, optimizer.parameters, allow_unused=True)
        with elementwise():
            for summed, gradient in zip(optimizer.gradients, gradients, strict=True):
                if gradient is not None:
                    summed.add_(gradient)
        total, count, _, *extras = self._tallies
        total.add_(loss.total.detach())
        count.add_(loss.count)
        for summed, extra in zip(extras, loss.extras, strict=True):
            summed.add_(extra.detach())
        # A state that is not finite would spoil every later step of its stream. All are read before any
        # is written, since a new one may be another's old tensor.
        states = {name: tensor.detach().nan_to_num(0.0, 0.0, 0.0) for name, tensor in loss.carry.items()}
        for name, tensor in states.items():
            carry[name].copy_(tensor)
        self._keep_statistics_in_place()

    def _keep_statistics_in_place(self) -> None:
        """`self.mean = 0.9 * self.mean + ...` puts a new tensor where ours was."""
        for module, name, ours in self._homes_of_statistics:
            found = getattr(module, name)
            if found is not ours and found is not None and found.shape == ours.shape:
                setattr(module, name, ours.copy_(found.detach()))

    def _update_on_device(self, _: Batch) -> None:
        self._update(*self._controls, *self._tallies)

    @torch.no_grad()
    def _update(
        self,
        factor: Scalar,
        ema_weight: Scalar,
        total: Scalar,
        count: Scalar,
        skipped: Scalar,
        *extras: Scalar,
    ) -> None:
        live, norm = self._optimizer.step(factor, total, count)
        with elementwise():
            for average, weight in zip(self._ema, self._optimizer.parameters, strict=False):
                average.lerp_(weight, ema_weight * live)
        for earlier, tensor in zip(self._earlier_statistics, self._statistics, strict=True):
            torch.where(torch.as_tensor(live > 0), tensor, earlier, out=tensor)
        if isinstance(live, Tensor):
            loss, *more = (torch.where(live > 0, value, 0) for value in (total, *extras))
            sums = (loss, count * live, norm, live, torch.ones_like(live), skipped, *more)
            self._interval += torch.stack([torch.as_tensor(value) for value in sums])
        else:
            values = [total, count, norm, 1, 1, skipped, *extras] if live else [0, 0, 0, 0, 1, skipped]
            array(self._interval)[: len(values)] += np.array(values, np.float32)


@dataclass
class _Graph:
    inputs: Batch
    replay: Callable[[], None]
    checks_left: int = CHECKED_REPLAYS


class Replayer:
    """Replays a function of a batch as a CUDA graph, once it has been seen to match eager execution.

    `function` reads the batch, and changes nothing but `state` and the device's random generator.
    """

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
        elif self._given_up or (batch and graph is None and len(self._graphs) >= MOST_SHAPES):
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
