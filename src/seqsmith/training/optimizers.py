"""Clipping and the update rules, over one flat gradient.

They follow `torch.optim`, and are tested against it. They are written here because a GPU must be able to
void an update without asking the host, and because the first use of `torch.optim` imports a compiler,
which takes as long as importing PyTorch itself.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from seqsmith.nn.openmp import elementwise
from seqsmith.nn.ops import Floats, array, backend, is_native
from seqsmith.training.settings import TrainingSettings

# A number on a CPU, where reading one is free; a tensor elsewhere, so that a step needs no host.
Scalar = float | Tensor
Number = TypeVar("Number", float, Tensor)

# The gradient's buffer ends in this many slots, and a task's extras, that are summed over processes with it.
TALLIES = 3
_FILLED_ALONE = 1 << 18  # for fewer values, waking other threads costs more than it saves

# Jordan et al.'s quintic: steep at 0, at the price of leaving singular values between 0.7 and 1.2.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 3


def _add_scaled(target: Tensor, values: Tensor, factor: Scalar) -> None:
    if isinstance(factor, Tensor):
        target.addcmul_(values, factor)
    else:
        target.add_(values, alpha=factor)


def _views(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([parameter.numel() for parameter in parameters])
    return [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]


class _Group:
    """Parameters under one rule, with their stretch of the flat gradient."""

    def __init__(self, rule: str, rate: float, parameters: Sequence[Tensor], gradient: Tensor) -> None:
        self.rule, self.rate, self.parameters, self.gradient = rule, rate, parameters, gradient
        self.gradients = _views(gradient, parameters)
        self._is_plain = is_native(gradient) and all(parameter.is_contiguous() for parameter in parameters)
        moments = {"adam": ("mean", "square"), "adamw": ("mean", "square"), "rmsprop": ("square",)}
        self.state = {name: torch.zeros_like(gradient) for name in moments.get(rule, ("mean",))}

    def update(
        self, settings: TrainingSettings, scale: Scalar, factor: Scalar, live: Scalar, steps: Scalar
    ) -> None:
        """Follows `scale` times the gradient, which is overwritten.

        `live` is 1, or 0 with a zeroed gradient to leave all as it was.
        """
        rate = self.rate * factor * live
        fusable = self.rule in ("adamw", "muon") or (self.rule == "adam" and not settings.weight_decay)
        if fusable and not isinstance(rate, Tensor) and self._is_plain:
            self._update_natively(settings, float(scale), rate, float(steps))
            return
        self.gradient.mul_(scale)
        if settings.weight_decay:
            for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
                if parameter.dim() < 2:
                    continue
                if self.rule in ("adamw", "muon"):
                    parameter.mul_(1 - rate * settings.weight_decay)
                else:
                    _add_scaled(gradient, parameter, live * settings.weight_decay)
        rate = rate * self._to_direction(settings, live, steps)
        for parameter, direction in zip(self.parameters, self.gradients, strict=True):
            if self.rule == "muon":
                direction = orthogonalise(direction.flatten(1)).reshape_as(parameter)
                _add_scaled(parameter, direction, -rate * _muon_gain(parameter.shape))
            else:
                _add_scaled(parameter, direction, -rate)

    def _update_natively(self, settings: TrainingSettings, scale: float, rate: float, steps: float) -> None:
        """For Adam, one pass over memory instead of eight."""
        core, momentum = backend(), settings.momentum
        shrink = 1 - rate * settings.weight_decay
        if self.rule == "muon":
            matrices = [
                (gradient, mean, weight.ravel(), len(weight), float(rate * _muon_gain(weight.shape)))
                for weight, gradient, mean in self._arrays
            ]
            core.muon(matrices, scale, momentum, shrink)
            return
        epsilon, correction = _bias_corrections(settings, steps)
        moves = scale, 1 - momentum, 1 - settings.beta2, epsilon, rate * correction
        for weight, gradient, mean, square in self._arrays:
            core.adam(gradient, mean, square, weight.ravel(), *moves, shrink if weight.ndim > 1 else 1.0)

    @cached_property
    def _arrays(self) -> list[list[Floats]]:
        """Each parameter, and its flat stretch of the gradient and of the moments."""
        views = (_views(flat, self.parameters) for flat in (self.gradient, *self.state.values()))
        return [
            [array(weight), *(array(view).ravel() for view in own)]
            for weight, *own in zip(self.parameters, *views, strict=True)
        ]

    def _to_direction(self, settings: TrainingSettings, live: Scalar, steps: Scalar) -> Scalar:
        """Turns the gradient into the direction of the update, and returns a factor on the rate."""
        gradient, momentum = self.gradient, settings.momentum
        if "square" not in self.state:
            velocity = self.state["mean"].mul_(1 - live * (1 - momentum)).add_(gradient)
            if self.rule == "sgd":
                gradient.copy_(velocity)
            else:
                gradient.add_(velocity, alpha=momentum)
            return 1.0
        square = self.state["square"]
        if self.rule == "rmsprop":
            gradient.div_(
                square.lerp_(gradient * gradient, live * (1 - settings.beta2)).sqrt().add_(settings.epsilon)
            )
            return 1.0
        mean = self.state["mean"].lerp_(gradient, live * (1 - momentum))
        square.lerp_(gradient.square_(), live * (1 - settings.beta2))
        epsilon, correction = _bias_corrections(settings, torch.as_tensor(steps, dtype=gradient.dtype))
        torch.div(mean, torch.sqrt(square, out=gradient).add_(epsilon), out=gradient)
        return correction


def _muon_gain(shape: Sequence[int]) -> float:
    """A tall matrix's orthogonal update has short rows."""
    return math.sqrt(max(1, shape[0] ** 2 / math.prod(shape)))


def _bias_corrections(settings: TrainingSettings, steps: Number) -> tuple[Number, Number]:
    """Adam's, folded into its epsilon and into a factor on its rate."""
    root = (1 - settings.beta2**steps) ** 0.5
    return settings.epsilon * root, root / (1 - settings.momentum**steps)


class Optimizer:
    def __init__(
        self,
        parameters: Iterable[Tensor],
        hidden_matrices: Iterable[Tensor],
        settings: TrainingSettings,
        extras: int = 0,
        new_parameters: Iterable[Tensor] = (),
    ) -> None:
        self._settings = settings
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        new = set(map(id, new_parameters))
        is_muon = settings.optimizer == "muon"
        hidden, rule = (
            set(map(id, hidden_matrices if is_muon else ())),
            "adamw" if is_muon else settings.optimizer,
        )
        fresh = [own for own in parameters if id(own) in new]
        rest = [own for own in parameters if id(own) not in new and id(own) not in hidden]
        plan = [  # each group's name in a checkpoint, rule, rate and parameters
            ("muon", "muon", settings.rate, [own for own in parameters if id(own) in hidden]),
            (rule, rule, settings.adam_rate if is_muon and not new else settings.rate, rest),
            (f"new.{rule}", rule, settings.adam_rate, fresh),
        ]
        sizes = [sum(parameter.numel() for parameter in members) for *_, members in plan]
        self.buffer = next(iter(parameters), torch.empty(0)).new_zeros(sum(sizes) + TALLIES + extras)
        self.gradient, self.tallies = self.buffer.split([sum(sizes), TALLIES + extras])
        self._groups = {
            name: _Group(own_rule, rate, members, gradient)
            for (name, own_rule, rate, members), gradient in zip(
                plan, self.gradient.split(sizes), strict=True
            )
            if members
        }
        self.parameters = [parameter for group in self._groups.values() for parameter in group.parameters]
        self.gradients = _views(self.gradient, self.parameters)
        self._steps = self.buffer.new_zeros(())

    def state(self) -> dict[str, Tensor]:
        """The live tensors: a checkpoint is restored by copying into them."""
        moments = {
            f"{own}.{name}": tensor
            for own, group in self._groups.items()
            for name, tensor in group.state.items()
        }
        return moments | {"steps": self._steps}

    def clear(self) -> None:
        """Zeroes the gradient and the tallies."""
        if is_native(self.buffer) and len(self.buffer) < _FILLED_ALONE:
            array(self.buffer).fill(0)
            return
        with elementwise():
            self.buffer.zero_()

    @torch.no_grad()
    def step(self, factor: Scalar, loss: Scalar, count: Scalar) -> tuple[Scalar, Scalar]:
        """Updates by the summed gradient over `count`, at `factor` times the rate.

        Returns 1 and the gradient's norm or, if it or `loss` is not finite and nothing was changed, 0 and 0.
        """
        norm: Scalar
        live: Scalar
        steps: Scalar
        if isinstance(factor, Tensor):
            norm = torch.linalg.vector_norm(self.gradient) / count
            finite = torch.isfinite(norm + torch.as_tensor(loss))
            count = torch.where(finite, count, 1.0)
            self.gradient.masked_fill_(~finite, 0)
            live, norm = finite.to(factor.dtype), torch.where(finite, norm, 0)
            steps = self._steps.add_(live).clamp(min=1)
        else:
            live, norm = 1.0, self._norm() / count if count else math.nan
            if not math.isfinite(norm + loss):
                return 0.0, 0.0
            steps = self._steps.add_(1).item()
        scale = self._clip(norm, count)
        for group in self._groups.values():
            group.update(self._settings, scale, factor, live, steps)
        return live, norm

    def _norm(self) -> float:
        if is_native(self.gradient):
            return backend().norm(array(self.gradient))
        return float(torch.linalg.vector_norm(self.gradient))

    def _clip(self, norm: Scalar, count: Scalar) -> Scalar:
        """Returns the factor that turns the summed gradient into the clipped mean."""
        limit, by = self._settings.clip, self._settings.clip_by
        if not limit:
            return 1 / count
        if by == "norm":
            return limit / count / (norm.clamp(min=limit) if isinstance(norm, Tensor) else max(norm, limit))
        self.gradient.div_(count)
        if by == "value":
            self.gradient.clamp_(-limit, limit)
        else:
            for gradient in self.gradients:
                gradient.mul_(limit / torch.linalg.vector_norm(gradient).clamp(min=limit))
        return 1.0


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration, X -> X·p(XᵀX).

    native/train/muon.cpp follows it on the small Gram matrix alone. Rounding in TF32 would give that negative
    eigenvalues, which its own iteration blows up.
    """
    wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    gram = tall.T @ tall
    # The Gram matrix's norm bounds the top singular value more tightly than the matrix's own does,
    # which saves an iteration. Dividing by its trace first keeps the squares within fp32's range.
    trace = gram.trace().clamp(min=1e-30)
    norm: Tensor = torch.linalg.matrix_norm(gram.div_(trace)).clamp(min=1e-6)
    gram /= norm
    tall = tall * (trace * norm).rsqrt()
    for iteration in range(ITERATIONS):
        gram = tall.T @ tall if iteration else gram
        tall = torch.addmm(
            tall, tall, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), beta=_LINEAR
        )
    return tall.T if wide else tall
