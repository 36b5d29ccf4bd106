"""Linear maps, dropout and the output loss: native kernels on a CPU, and PyTorch elsewhere."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqsmith import _core
from seqsmith._core import Backend, pooled_matrix
from seqsmith.errors import SettingError
from seqsmith.machine import require_memory, select_kernels
from seqsmith.modelfile import Shapes
from seqsmith.nn.openmp import crowded, elementwise, entry_address

Floats = NDArray[np.float32]

_native = ContextVar("native", default=True)
_bf16 = ContextVar("bf16", default=False)

# The weight, its gradient and a copy to save; an optimiser adds more. For a GPU too, the host holds copies.
BYTES_A_PARAMETER = 12

IGNORE = -1  # a target that does not count
# The output loss works through this many logits at a time, so that they stay in cache.
_LOGITS_AT_ONCE = 1 << 21


@contextmanager
def kernels(*, native: bool = True, bf16: bool = False) -> Iterator[None]:
    """With `bf16`, native products round their inputs to bf16; sums and all else stay fp32."""
    native_token, bf16_token = _native.set(native), _bf16.set(bf16)
    try:
        yield
    finally:
        _native.reset(native_token)
        _bf16.reset(bf16_token)
        _core.empty_pool()


def is_native(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and _native.get()


def backend() -> _core.Backend:
    return _backend(torch.get_num_threads(), _bf16.get(), crowded.is_set())


@functools.cache
def _backend(threads: int, bf16: bool, is_crowded: bool) -> _core.Backend:
    select_kernels()
    return _core.Backend(threads, entry_address(), bf16, is_crowded)


def array(tensor: Tensor) -> NDArray[Any]:
    """A CPU tensor's own memory, as the native core takes it."""
    return tensor.numpy(force=True)


def optional_array(tensor: Tensor | None) -> NDArray[Any] | None:
    return None if tensor is None else array(tensor)


def require_room(shapes: Shapes) -> None:
    count = sum(map(math.prod, shapes.values()))
    require_memory(
        BYTES_A_PARAMETER * count,
        f"a network of {count:,} parameters",
        "Lower --hidden, --embedding or --layers, or use fewer symbols, features or labels",
        SettingError,
    )


def product(core: Backend, a: Floats, b: Floats, bias: Floats | None = None) -> Floats:
    """a @ b + bias. Either matrix may be a transposed view."""
    out = pooled_matrix(a.shape[0], b.shape[1])
    core.matmul(a, b, out, bias)
    return out


def sum_rows(core: Backend, values: Floats, ids: NDArray[np.int64] | None = None, rows: int = 1) -> Floats:
    """[rows, columns]: each row of `values` added to the row that its id names, or all to one."""
    out = pooled_matrix(rows, values.shape[1])
    out.fill(0)
    core.add_rows(values, ids, out)
    return out


def rows_of(matrix: Tensor) -> Floats:
    """With contiguous rows, which a gradient that was expanded or transposed lacks."""
    values = array(matrix)
    row, column = values.strides
    return values if column == 4 and row >= 4 * values.shape[1] else np.ascontiguousarray(values)


def as_gradients(*gradients: Floats | None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("the native kernels have no second derivative; train with native=False")
    return tuple(None if gradient is None else torch.from_numpy(gradient) for gradient in gradients)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.core = backend()
        ctx.save_for_backward(inputs, weight)
        return torch.from_numpy(product(ctx.core, rows_of(inputs), array(weight).T, optional_array(bias)))

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        d_values = rows_of(d_output)
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad
        return as_gradients(
            product(ctx.core, d_values, array(weight)) if wants_inputs else None,
            product(ctx.core, d_values.T, rows_of(inputs)) if wants_weight else None,
            sum_rows(ctx.core, d_values)[0] if wants_bias else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[positions, in] -> [positions, out]"""
    output: Tensor = (_Linear.apply if is_native(inputs) else F.linear)(inputs, weight, bias)
    return output


def tanh(values: Tensor) -> Tensor:
    with elementwise():  # PyTorch's wakes its workers for as few as 2,048 values
        return values.tanh()


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, rate: float) -> Tensor:
        # The key comes from PyTorch's generator, whose state checkpoints hold.
        ctx.mask = (rate, int(torch.randint(2**63 - 1, ())))
        return torch.from_numpy(_masked(values, *ctx.mask))

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        return as_gradients(_masked(d_output, *ctx.mask), None)


def _masked(values: Tensor, rate: float, key: int) -> Floats:
    out = pooled_matrix(1, values.numel())
    backend().dropout(array(values).ravel(), out[0], rate, key)
    return out.reshape(values.shape)


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    if not training or rate == 0:
        return values
    output: Tensor = (_Dropout.apply if is_native(values) else F.dropout)(values, rate)
    return output


class Soft(NamedTuple):
    """What each position should predict. Its weights need not add up to 1."""

    ids: Tensor  # [positions, entries]
    weights: Tensor  # [positions, entries]
    uniform: Tensor  # [positions], shared among all symbols


class _OutputLoss(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each block of logits is still in cache."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: list[NDArray[Any]], train: bool
    ) -> tuple[Tensor, Tensor]:
        """`targets` is the ids, and then the fields of a `Soft` if there is one."""
        core = backend()
        inputs, weights, biases = rows_of(features), array(weight), array(bias)
        if train:
            ctx.gradients = pooled_matrix(*inputs.shape), pooled_matrix(*weights.shape), np.zeros_like(biases)
            d_inputs, d_weights, d_biases = ctx.gradients
        rows = max(256, _LOGITS_AT_ONCE // len(weights))
        totals = np.zeros(2)
        for start in range(0, max(len(inputs), 1), rows):
            part = slice(start, start + rows)
            logits = product(core, inputs[part], weights.T, biases)
            measure: Any = core.soft_cross_entropy if len(targets) > 1 else core.cross_entropy
            totals += measure(logits, *(values[part] for values in targets))
            if train:  # `logits` now holds their gradient
                core.matmul(logits, weights, d_inputs[part])
                core.matmul(logits.T, inputs[part], d_weights, None, start > 0)
                core.add_rows(logits, None, d_biases[None])
        total, plain = (torch.from_numpy(np.array(value, np.float32)) for value in totals)
        ctx.mark_non_differentiable(plain)
        return total, plain

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        scale = d_total.item()
        scaled = (gradient if scale == 1 else gradient * scale for gradient in ctx.gradients)
        return as_gradients(*scaled, None, None)


def output_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy of `targets` [positions] under a linear layer on `features`, summed."""
    if not is_native(features):
        logits = F.linear(features, weight, bias).to(weight.dtype)
        # On a GPU, the built-in reduction runs in a single block.
        return F.cross_entropy(logits, targets, ignore_index=IGNORE, reduction="none").sum()
    ids = np.ascontiguousarray(array(targets))
    if IGNORE in ids:
        features, ids = features[targets != IGNORE], ids[ids != IGNORE]
    total: Tensor = _OutputLoss.apply(features, weight, bias, [ids], torch.is_grad_enabled())[0]
    return total


def soft_output_loss(
    features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, soft: Soft
) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy against `soft`, and against `targets` with no gradient.

    Padding, which only PyTorch's path has, is IGNORE in `targets` and has no weight in `soft`.
    """
    if is_native(features):
        arrays = [np.ascontiguousarray(array(tensor)) for tensor in (targets, *soft)]
        totals: tuple[Tensor, Tensor] = _OutputLoss.apply(
            features, weight, bias, arrays, torch.is_grad_enabled()
        )
        return totals
    logprobs = F.linear(features, weight, bias).to(weight.dtype).log_softmax(dim=1)
    total = -(logprobs.gather(1, soft.ids) * soft.weights).sum() - (logprobs.mean(dim=1) * soft.uniform).sum()
    return total, F.nll_loss(logprobs.detach(), targets, ignore_index=IGNORE, reduction="none").sum()
