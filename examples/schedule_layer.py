"""The generator's decision: the cheapest schedule under ramp limits, as a differentiable layer.

It minimises the expected cost of a Gaussian load, subject to |z[t+1] - z[t]| <= ramp[t]. Hours that are
joined by limits which bind form a block, and a block can only move as one. So once the binding limits are
known, the problem falls into one equation in one unknown for each block, and needs no matrix.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

_BISECTIONS = 36  # a Newton step follows, and doubles the correct digits
_MOST_ROUNDS = 1000  # random days with tight limits need under 100
_SLACK = 1e-7  # a multiplier below this share of the price of a shortage is rounding


class Costs(NamedTuple):
    """All are above zero."""

    shortage: float = 50.0
    surplus: float = 0.5
    mismatch: float = 0.5  # on the square of either

    def of(self, schedule: Tensor, load: Tensor) -> Tensor:
        excess = schedule - load
        return self.shortage * (-excess).relu() + self.surplus * excess.relu() + self.mismatch * excess**2

    def slope(self, excess: Tensor, sigma: Tensor) -> Tensor:
        """Of the expected cost, where the schedule is `excess` above the mean load."""
        covered = torch.special.ndtr(excess / sigma)
        return (self.shortage + self.surplus) * covered - self.shortage + 2 * self.mismatch * excess

    def curvature(self, excess: Tensor, sigma: Tensor) -> Tensor:
        density = torch.exp(-((excess / sigma) ** 2) / 2) / (sigma * math.sqrt(2 * math.pi))
        return (self.shortage + self.surplus) * density + 2 * self.mismatch


def best_schedule(mean: Tensor, sigma: Tensor, ramp: Tensor, costs: Costs) -> Tensor:
    """[days, hours] in float64, differentiable in `mean` and `sigma`. `ramp` is [days, hours - 1]."""
    mean, sigma, ramp = mean.double(), sigma.double().expand_as(mean), ramp.double()
    with torch.no_grad():
        schedule, binding = _search(mean, sigma, ramp, costs)
        curvature = costs.curvature(schedule - mean, sigma)
    # At the optimum a Newton step moves nothing, but its gradient is that of the implicit function.
    blocks = _blocks(binding)
    return schedule - _pooled(costs.slope(schedule - mean, sigma), blocks) / _pooled(curvature, blocks)


def _search(mean: Tensor, sigma: Tensor, ramp: Tensor, costs: Costs) -> tuple[Tensor, Tensor]:
    """The optimum, and for each limit 1 if it stops a rise, -1 if it stops a fall, or else 0.

    An active-set method: the schedule always keeps the limits, and its cost only falls.
    """
    free = torch.zeros_like(ramp)
    schedule = _solve_blocks(mean, sigma, free, _blocks(free), costs)
    change = schedule.diff()
    binding = torch.where(change < 0, -1.0, 1.0) * (change.abs() >= ramp).double()
    schedule = schedule[:, :1] + pad(change.clamp(-ramp, ramp).cumsum(dim=1), (1, 0))
    days = binding.any(dim=1).nonzero()[:, 0]  # those not yet solved
    for _ in range(_MOST_ROUNDS):
        if not len(days):
            return schedule, binding
        centre, spread, limit, held, now = (part[days] for part in (mean, sigma, ramp, binding, schedule))
        goal = _solve_blocks(centre, spread, held * limit, _blocks(held), costs)

        # Go towards the goal until a limit is in the way; that one binds from now on.
        side, broken = goal.diff().sign(), (held == 0) & (goal.diff().abs() > limit)
        room = torch.where(broken, (side * limit - now.diff()) / (goal - now).diff(), 1).nan_to_num(0)
        share = room.amin(dim=1, keepdim=True)
        schedule[days] = now.lerp(goal, share.clamp(0, 1))
        stopped = broken.any(dim=1, keepdim=True)

        # At the goal, let go of the limits whose multipliers show that they only raise the cost.
        multiplier = held * costs.slope(goal - centre, spread).cumsum(dim=1)[:, :-1]
        needless = ~stopped & (limit > 0) & (multiplier < -_SLACK * costs.shortage)
        binding[days] = torch.where(broken & (room == share), side, held * ~needless)
        days = days[(stopped | needless).any(dim=1)]
    raise ArithmeticError(f"no schedule was found for {len(days)} day(s) in {_MOST_ROUNDS} rounds")


def _solve_blocks(mean: Tensor, sigma: Tensor, steps: Tensor, blocks: Tensor, costs: Costs) -> Tensor:
    """The best schedule that changes by `steps` inside each block, and freely between them."""
    shape = pad(steps.cumsum(dim=1), (1, 0))
    level = mean - shape
    # Each hour alone would lie between its mean and this quantile, so each block lies between the extremes.
    reach = sigma * abs(NormalDist().inv_cdf(costs.shortage / (costs.shortage + costs.surplus)))
    low, high = (level - reach).amin(dim=1, keepdim=True), (level + reach).amax(dim=1, keepdim=True)
    height, stride = (low + high) / 2, (high - low) / 4
    for _ in range(_BISECTIONS):
        height = height - stride * _pooled(costs.slope(height - level, sigma), blocks).sign()
        stride = stride / 2
    slope, curvature = costs.slope(height - level, sigma), costs.curvature(height - level, sigma)
    return shape + height - _pooled(slope, blocks) / _pooled(curvature, blocks)


def _blocks(binding: Tensor) -> Tensor:
    """The number of each hour's block."""
    return pad((binding == 0).cumsum(dim=1), (1, 0))


def _pooled(values: Tensor, blocks: Tensor) -> Tensor:
    """For each hour, the sum over its block."""
    return torch.zeros_like(values).scatter_add(1, blocks, values).gather(1, blocks)
