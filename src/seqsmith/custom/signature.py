"""Tells whether a task still computes what it did, by running it on a few rows with fixed weights.

Its text would not do: that misses what it imports or closes over, and changes with every comment.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqsmith.training.task import Batch, Task, evaluating

_ROWS = 4
_CONSTANTS_TOLERANCE, _RESULTS_TOLERANCE = 2e-4, 2e-3  # far above the rounding between machines
_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}
_READS |= {"equal", "allclose", "nonzero", "unique"}


class Signature(str):
    """One word, or the four of `Trace.signature`, whose numbers may differ by rounding.

    An empty or absent one, of a task that could not be traced, matches any.
    """

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        if not self or not other:
            return True
        try:
            (release, calls, *ours), (then, called, *theirs) = self.split(), str(other).split()
            constants, results = (abs(float(a) - float(b)) for a, b in zip(ours, theirs, strict=True))
        except ValueError:
            return str(self) == str(other)
        # Another release of PyTorch may make other calls inside its own layers.
        same_calls = release != then or (calls == called and constants <= _CONSTANTS_TOLERANCE)
        return same_calls and results <= _RESULTS_TOLERANCE

    def __ne__(self, other: object) -> bool:
        return not self == other


class Trace(TorchFunctionMode):
    """The calls to PyTorch and their constants, up to the first value read: rounding may steer the rest."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.calls: list[object] = []
        self.constants: dict[object, float] = {}
        self.results: list[float] = []
        self.uses_float64 = any(each.dtype == torch.float64 for each in task.network.state_dict().values())
        self._known: dict[int, Tensor] = {id(each): each for each in _trained(task.network)}
        self._steered = False

    def run(self, function: Callable[..., Any], *batches: Batch) -> Any:
        rows = [{name: each[:_ROWS].cpu().clone() for name, each in batch.items()} for batch in batches]
        self._know(rows)
        self._steered = False
        with self:
            return function(*rows)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        self._steered |= name in _READS
        if not self._steered and (name == "__setitem__" or any(map(torch.is_tensor, _leaves(result)))):
            # Releases of PyTorch add options that are off by default, and a device is no part of the sum.
            options = [value for key, value in sorted((kwargs or {}).items()) if key != "device"]
            given = [each for each in _leaves([args, options]) if each is not None and each is not False]
            if name not in ("to", "cpu"):
                self.calls.append([name, *map(self._describe, given)])
        self._know(result)
        return result

    def _know(self, values: object) -> None:
        for tensor in filter(torch.is_tensor, _leaves(values)):
            self._known[id(tensor)] = tensor
            self.uses_float64 |= tensor.dtype == torch.float64

    def _describe(self, value: object) -> object:
        if isinstance(value, float):
            self.constants[value] = 1000 * value
        elif isinstance(value, Tensor) and id(value) not in self._known:
            flat = value.detach().to_dense().flatten().double().nan_to_num(0, 0, 0)
            flat = flat * torch.linspace(1, 2, len(flat), dtype=flat.dtype)  # so that the order counts
            for sign in (1, -1):
                self.constants[id(value), sign] = float((sign * flat).relu().sum())
            self._known[id(value)] = value
        return value if isinstance(value, int | str) else None

    def signature(self) -> Signature:
        checksum = hashlib.sha256(repr(self.calls).encode()).hexdigest()[:8]
        numbers = f"{_fold(self.constants.values()):.5f} {_fold(100 * each for each in self.results):.5f}"
        release = ".".join(torch.__version__.split(".")[:2])
        return Signature(f"{release} {checksum} {numbers}" if self.calls or self.results else "")


def trace_task(task: Task) -> Trace:
    """On the CPU, whatever the device. The network and the generator are left as they were."""
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), _fixed_weights(task.network.cpu()):
            before = {name: buffer.clone() for name, buffer in task.network.named_buffers()}
            _trace(task)  # fills any cache, and shows which buffers are statistics rather than constants
            for name, buffer in task.network.named_buffers():
                if name in before and not torch.equal(buffer, before[name]):
                    buffer.detach().fill_(1)
            return _trace(task)
    except Exception:  # `try_task` names what is wrong, on the device that the task is meant for
        return Trace(task)


def _trace(task: Task) -> Trace:
    trace, batch, carry = Trace(task), task.batch(0), task.initial_carry()
    held_out = next(iter(task.validation_batches()), None)
    untouched = torch.default_generator.manual_seed(0).get_state()
    with evaluating(task.network), torch.no_grad():
        loss = trace.run(task.loss, batch, carry)
        results = [loss.total, loss.count, *loss.extras]
        if held_out is not None:
            sums = {name: float(value) for name, value in trace.run(task.measure, held_out).items()}
            with suppress(ArithmeticError):  # a rate with nothing to count in so few rows
                sums |= {f"metric {name}": value for name, value in task.metrics(sums).items()}
            trace.calls.append(sorted(sums))
            results += [sums[name] for name in sorted(sums)]
    if torch.equal(untouched, torch.get_rng_state()):  # the same seed draws other masks on other processors
        trace.results = [float(torch.as_tensor(each).detach()) for each in results]
    trace.run(task.loss, batch, carry)
    return trace


@contextmanager
def _fixed_weights(network: nn.Module) -> Iterator[None]:
    """Initial weights may be drawn without a seed, or differently by another release of PyTorch."""
    modes = {module: module.training for module in network.modules()}
    buffers = {module: dict(module.named_buffers(recurse=False)) for module in modes}
    saved = [(tensor, tensor.detach().clone()) for tensor in (*_trained(network), *network.buffers())]
    generator = torch.Generator().manual_seed(0)
    try:
        for weight in _trained(network):
            values = torch.rand(weight.shape, generator=generator, dtype=torch.float32)
            spread = 2 / math.sqrt(max(math.prod(weight.shape[1:]), 1))
            weight.detach().copy_((values - 0.5) * spread if weight.dim() > 1 else 0.1 + values / 2)
        if not network.training:
            network.train()
        yield
    finally:
        for tensor, values in saved:
            if not torch.equal(tensor, values):  # an expanded constant cannot be written
                tensor.detach().copy_(values)
        for module, mode in modes.items():
            module.training = mode
            for name, buffer in buffers[module].items():
                setattr(module, name, buffer)


def _trained(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def _leaves(value: object) -> list[Any]:
    if isinstance(value, Mapping | slice):
        value = [value.start, value.stop, value.step] if isinstance(value, slice) else list(value.values())
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list | tuple) else [value]


def _fold(values: Iterable[float]) -> float:
    """Moves by about the relative change of any one value, whatever the size of the others."""
    finite = filter(math.isfinite, values)
    return sum(math.asinh(value) * (1 + index * 0.618 % 1) for index, value in enumerate(finite))
