"""Linear maps, dropout and the output loss, each with a native path for fp32 on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqsmith._core import Backend
from seqsmith.nn.backend import array, backend, is_native, optional_array

IGNORE = -1  # a target that does not count
# The output loss works through this many logits at a time, so that they stay in cache.
_LOGITS_AT_ONCE = 1 << 21


def product(core: Backend, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, outside autograd. Either matrix may be a transposed view."""
    out = torch.empty(a.shape[0], b.shape[1], dtype=torch.float32)
    core.matmul(array(a), array(b), out.numpy(), optional_array(bias))
    return out


def sum_rows(core: Backend, values: Tensor, ids: Tensor | None = None, rows: int = 1) -> Tensor:
    """[rows, columns]: each row of `values` added to the row that its id names, or all to one."""
    out = torch.zeros(rows, values.shape[1], dtype=torch.float32)
    core.add_rows(array(values), optional_array(ids), out.numpy())
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.core = backend()
        ctx.save_for_backward(inputs, weight)
        return product(ctx.core, inputs, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        d_output = with_contiguous_rows(d_output)
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad
        return (
            product(ctx.core, d_output, weight) if wants_inputs else None,
            product(ctx.core, d_output.T, inputs) if wants_weight else None,
            sum_rows(ctx.core, d_output)[0] if wants_bias else None,
        )


def with_contiguous_rows(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride(1) == 1 and matrix.stride(0) >= matrix.shape[1] else matrix.contiguous()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[positions, in] -> [positions, out]"""
    if not is_native(inputs):
        return F.linear(inputs, weight, bias)
    output: Tensor = _Linear.apply(with_contiguous_rows(inputs), weight, bias)
    return output


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, rate: float) -> Tensor:
        # The key comes from PyTorch's generator, whose state checkpoints hold.
        ctx.mask = (rate, int(torch.randint(2**63 - 1, ())))
        return _Dropout.masked(ctx, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        return _Dropout.masked(ctx, d_output), None

    @staticmethod
    def masked(ctx: Any, values: Tensor) -> Tensor:
        out = torch.empty(values.shape, dtype=torch.float32)
        backend().dropout(array(values.contiguous()).ravel(), out.numpy().ravel(), *ctx.mask)
        return out


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    if not training or rate == 0:
        return values
    output: Tensor = _Dropout.apply(values, rate) if is_native(values) else F.dropout(values, rate)
    return output


class _OutputLoss(torch.autograd.Function):
    """Works out the gradients in the forward pass, while each block of logits is still in cache."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, train: bool
    ) -> Tensor:
        core = backend()
        inputs, weights, biases, ids = array(features), array(weight), array(bias), array(targets)
        if train:
            ctx.gradients = torch.empty_like(features), torch.zeros_like(weight), torch.zeros_like(bias)
            d_inputs, d_weights, d_biases = map(array, ctx.gradients)
        rows = max(256, _LOGITS_AT_ONCE // len(weights))
        block = torch.empty(min(rows, len(inputs)), len(weights), dtype=torch.float32).numpy()
        total = 0.0
        for start in range(0, len(inputs), rows):
            part = slice(start, start + rows)
            logits = block[: len(ids[part])]
            core.matmul(inputs[part], weights.T, logits, biases)
            total += core.cross_entropy(logits, ids[part])  # `logits` now holds their gradient
            if train:
                core.matmul(logits, weights, d_inputs[part])
                core.matmul(logits.T, inputs[part], d_weights, accumulate=True)
                core.add_rows(logits, None, d_biases[None])
        return torch.tensor(total, dtype=torch.float32)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        scale = d_total.item()
        return *(gradient if scale == 1 else gradient * scale for gradient in ctx.gradients), None, None


def output_loss(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy of `targets` [positions] under a linear layer on `features`, summed."""
    if not is_native(features):
        logits = F.linear(features, weight, bias).to(weight.dtype)
        return F.cross_entropy(logits, targets, ignore_index=IGNORE, reduction="sum")
    if len(targets) and array(targets).min() == IGNORE:
        features, targets = features[targets != IGNORE], targets[targets != IGNORE]
    total: Tensor = _OutputLoss.apply(
        features.contiguous(), weight, bias, targets.contiguous(), torch.is_grad_enabled()
    )
    return total
