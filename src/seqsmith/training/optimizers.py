"""Clipping and the update rules, over one flat gradient.

They follow `torch.optim`, and are tested against it. They are written here because a GPU must be able to
void an update without asking the host, and because the first use of `torch.optim` imports a compiler,
which takes as long as importing PyTorch itself.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from seqsmith.settings.training import TrainingSettings
from seqsmith.training.muon import orthogonalise

# A number on a CPU, where reading one is free; a tensor elsewhere, so that a step needs no host.
Scalar = float | Tensor

# The gradient's buffer ends in this many slots that the trainer sums over processes along with it.
TALLIES = 3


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
        moments = {"adam": ("mean", "square"), "adamw": ("mean", "square"), "rmsprop": ("square",)}
        self.state = {name: torch.zeros_like(gradient) for name in moments.get(rule, ("mean",))}

    def update(self, settings: TrainingSettings, factor: Scalar, live: Scalar, steps: Scalar) -> None:
        """`live` is 1, or 0 with a zeroed gradient to leave all as it was. The gradient is overwritten."""
        rate = self.rate * factor * live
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
                rows = len(direction)
                direction = orthogonalise(direction.view(rows, -1))
                _add_scaled(
                    parameter,
                    direction.reshape_as(parameter),
                    -rate * math.sqrt(max(1, rows / direction.shape[1])),
                )
            else:
                _add_scaled(parameter, direction, -rate)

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
        correction = (1 - settings.beta2**steps) ** 0.5
        torch.div(mean, torch.sqrt(square, out=gradient).add_(settings.epsilon * correction), out=gradient)
        scale: Scalar = correction / (1 - momentum**steps)
        return scale


class Optimizer:
    def __init__(
        self, parameters: Iterable[Tensor], hidden_matrices: Iterable[Tensor], settings: TrainingSettings
    ) -> None:
        self._settings = settings
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        plan = [(settings.optimizer, settings.rate, parameters)]
        if settings.optimizer == "muon":
            hidden = set(map(id, hidden_matrices))
            plan = [
                ("muon", settings.rate, [parameter for parameter in parameters if id(parameter) in hidden]),
                (
                    "adamw",
                    settings.adam_rate,
                    [parameter for parameter in parameters if id(parameter) not in hidden],
                ),
            ]
        sizes = [sum(parameter.numel() for parameter in members) for _, _, members in plan]
        self.buffer = parameters[0].new_zeros(sum(sizes) + TALLIES)
        self.gradient, self.tallies = self.buffer.split([sum(sizes), TALLIES])
        self._groups = [
            _Group(rule, rate, members, gradient)
            for (rule, rate, members), gradient in zip(plan, self.gradient.split(sizes), strict=True)
            if members
        ]
        self.parameters = [parameter for group in self._groups for parameter in group.parameters]
        self.gradients = _views(self.gradient, self.parameters)
        self._steps = self.buffer.new_zeros(())

    def state(self) -> dict[str, Tensor]:
        """The live tensors: a checkpoint is restored by copying into them."""
        moments = {
            f"{group.rule}.{name}": tensor for group in self._groups for name, tensor in group.state.items()
        }
        return moments | {"steps": self._steps}

    @torch.no_grad()
    def step(self, factor: Scalar, loss: Scalar, count: Scalar) -> tuple[Scalar, Scalar]:
        """Updates by the summed gradient over `count`, at `factor` times the rate.

        Returns 1 and the gradient's norm or, if it or `loss` is not finite and nothing was changed, 0 and 0.
        """
        norm: Scalar = torch.linalg.vector_norm(self.gradient.div_(count))
        live: Scalar
        steps: Scalar
        if isinstance(factor, Tensor):
            finite = torch.isfinite(norm + torch.as_tensor(loss))
            self.gradient.masked_fill_(~finite, 0)
            live, norm = finite.to(factor.dtype), torch.where(finite, norm, 0)
            steps = self._steps.add_(live).clamp(min=1)
        else:
            live, norm = 1.0, float(norm)
            if not math.isfinite(norm + loss):
                return 0.0, 0.0
            steps = self._steps.add_(1).item()
        self._clip(norm)
        for group in self._groups:
            group.update(self._settings, factor, live, steps)
        return live, norm

    def _clip(self, norm: Scalar) -> None:
        limit, by = self._settings.clip, self._settings.clip_by
        if not limit:
            return
        if by == "value":
            self.gradient.clamp_(-limit, limit)
        elif by == "tensor":
            for gradient in self.gradients:
                gradient.mul_(limit / torch.linalg.vector_norm(gradient).clamp(min=limit))
        elif isinstance(norm, Tensor):
            self.gradient.mul_(limit / norm.clamp(min=limit))
        elif norm > limit:
            self.gradient.mul_(limit / norm)
