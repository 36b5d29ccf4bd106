"""One training step: gradients part by part, their sum over processes, and the update."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from seqsmith.training.cuda_graphs import Replayer
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.memory import Splitter
from seqsmith.training.optimizers import Optimizer, Scalar
from seqsmith.training.progress import Interval
from seqsmith.training.settings import TrainingSettings
from seqsmith.training.task import Batch, Task, on_device, row_count, take_rows

_SUMS = Interval._fields.index("extras")


class Stepper:
    """Owns every tensor that lasts from step to step. They change in place, as CUDA graphs require."""

    def __init__(self, task: Task, settings: TrainingSettings, device: Device, world: ProcessGroup) -> None:
        self._task, self._device, self._world = task, device, world
        self._optimizer = Optimizer(
            task.network.parameters(), task.hidden_matrices(), settings, len(task.extras)
        )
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
        self._average_share = settings.average
        self._averages = (
            [weight.detach().clone() for weight in self._optimizer.parameters] if settings.average else []
        )
        self._interval = self._optimizer.buffer.new_zeros(_SUMS + len(task.extras))
        self._controls = self._optimizer.buffer.new_zeros(2)  # the rate's factor and the average's weight
        self._replayers: list[Replayer] = []
        if settings.graphs and device.recorder:
            # With several processes the sum between the two halves stays eager, so that one rank can give
            # up its graphs, or split its batch, without leaving the others waiting.
            halves = [self._gradients, self._update_on_device] if world.size > 1 else [self._whole_step]
            self._replayers = [
                Replayer(half, self._tensors_changed_by_a_step(), device, device.recorder) for half in halves
            ]

    @property
    def row_limit(self) -> int | None:
        """The size to which parts of the batch were cut because memory ran out."""
        return self._splitter.row_limit

    def step(self, step: int, factor: float) -> None:
        batch = on_device(self._task.batch(step), self._device.target)
        average_weight = min(1.0, 1 / max(self._average_share * (step + 1), 1e-9))
        if self._device.host_reads_are_free:
            self._gradients(batch)
            self._share()
            self._update(factor, average_weight, *self._optimizer.tallies.tolist())
            return
        self._controls[0].fill_(factor)
        self._controls[1].fill_(average_weight)
        if not self._replayers or self.row_limit:  # graphs need memory of their own, and fixed parts
            self._whole_step(batch)
            return
        self._replayers[0](batch)
        if self._world.size > 1:
            self._share()
            self._replayers[1]({})

    def read_interval(self) -> Interval:
        """The only place where training waits for the device."""
        sums = self._interval.tolist()
        interval = Interval._make([*sums[:_SUMS], tuple(sums[_SUMS:])])
        self._interval.zero_()
        return interval

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds beside the shipped weights. A restore copies into these."""
        state = {f"optimizer/{name}": tensor for name, tensor in self._optimizer.state().items()}
        state |= {f"carry/{name}": tensor for name, tensor in self._carry.items()}
        if self._averages:
            state |= {
                f"unaveraged/{name}": weight.detach()
                for name, weight in self._task.network.named_parameters()
            }
        return state | {"interval": self._interval}

    def share_carry(self) -> None:
        """Gives every process all the rows, so that a checkpoint suits any number of them."""
        for tensor in self._carry.values():
            own = self._world.own_rows(len(tensor))
            tensor[: own.start] = 0
            tensor[own.stop :] = 0
            self._world.add_up(tensor)

    @contextmanager
    def shipped_weights(self) -> Iterator[None]:
        """Within this, the network holds the weights that go into the model file."""
        self._swap_averages()
        try:
            yield
        finally:
            self._swap_averages()

    @torch.no_grad()
    def _swap_averages(self) -> None:
        for average, weight in zip(self._averages, self._optimizer.parameters, strict=False):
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
            *self._averages,
            *self._earlier_statistics,
            self._interval,
            self._optimizer.buffer,
        ]

    def _whole_step(self, batch: Batch) -> None:
        self._gradients(batch)
        self._share()
        self._update_on_device({})

    def _share(self) -> None:
        self._world.add_up(self._optimizer.buffer)
        for tensor in self._statistics:
            self._world.follow_leader(tensor)

    def _gradients(self, batch: Batch) -> None:
        """Leaves this process's summed gradient, loss, count and skipped examples in the buffer."""
        optimizer = self._optimizer
        optimizer.buffer.zero_()
        for earlier, tensor in zip(self._earlier_statistics, self._statistics, strict=True):
            earlier.copy_(tensor)
        total, count, skipped, *extras = optimizer.tallies

        def add_part(rows: range) -> None:
            carry = take_rows(self._carry, rows)
            with self._device.autocast():
                loss = self._task.loss(take_rows(batch, rows), carry)
            # Not backward(): if memory runs out half way, nothing has been added yet.
            gradients = torch.autograd.grad(loss.total, optimizer.parameters, allow_unused=True)
            for summed, gradient in zip(optimizer.gradients, gradients, strict=True):
                if gradient is not None:
                    summed.add_(gradient)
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

        if left_out := self._splitter.run(self._world.own_rows(row_count(batch)), add_part):
            skipped.add_(left_out)

    def _keep_statistics_in_place(self) -> None:
        """`self.mean = 0.9 * self.mean + ...` puts a new tensor where ours was."""
        for module, name, ours in self._homes_of_statistics:
            found = getattr(module, name)
            if found is not ours and found is not None and found.shape == ours.shape:
                setattr(module, name, ours.copy_(found.detach()))

    def _update_on_device(self, _: Batch) -> None:
        self._update(*self._controls, *self._optimizer.tallies)

    @torch.no_grad()
    def _update(
        self,
        factor: Scalar,
        average_weight: Scalar,
        total: Scalar,
        count: Scalar,
        skipped: Scalar,
        *extras: Scalar,
    ) -> None:
        live, norm = self._optimizer.step(factor, total, count)
        for average, weight in zip(self._averages, self._optimizer.parameters, strict=False):
            average.lerp_(weight, average_weight * live)
        for earlier, tensor in zip(self._earlier_statistics, self._statistics, strict=True):
            torch.where(torch.as_tensor(live > 0), tensor, earlier, out=tensor)
        if isinstance(live, Tensor):
            loss, *more = (torch.where(live > 0, value, 0) for value in (total, *extras))
            sums = (loss, count * live, norm, live, torch.ones_like(live), skipped, *more)
            self._interval += torch.stack([torch.as_tensor(value) for value in sums])
        else:
            values = (
                [total, count, norm, 1, 1, skipped, *extras]
                if live
                else [0, 0, 0, 0, 1, skipped, *(0 for _ in extras)]
            )
            self._interval += self._interval.new_tensor(values)
