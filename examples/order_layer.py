"""The newsvendor's decision: the order with the least expected cost, as a differentiable layer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Price(NamedTuple):
    """An amount x costs `linear·x + quadratic·x²`. Neither is negative."""

    linear: float
    quadratic: float = 0.0

    def of(self, amount: Tensor) -> Tensor:
        return (self.linear + self.quadratic * amount) * amount

    def slope(self, amount: Tensor) -> Tensor:
        return self.linear + 2 * self.quadratic * amount


class Costs(NamedTuple):
    order: Price = Price(10, 1)
    shortage: Price = Price(30, 7)
    surplus: Price = Price(10, 1)

    def of(self, order: Tensor, demand: Tensor) -> Tensor:
        short, left = (demand - order).relu(), (order - demand).relu()
        return self.order.of(order) + self.shortage.of(short) + self.surplus.of(left)


class OrderLayer(nn.Module):
    """From probabilities [rows, levels] to orders [rows].

    At level i, demand is spread evenly from `low[i]` to `high[i]`; the levels ascend and do not overlap. The
    expected cost is convex, and its slope is straight between these bounds. So the best order, where the
    slope crosses zero, needs no solver, and autograd gives its exact gradient.

    Where a level has width and shortage and surplus have unlike quadratic prices, the slope bends a little
    inside that level. The layer follows the chord.
    """

    widths: Tensor
    slopes: Tensor

    def __init__(self, low: Tensor, high: Tensor, costs: Costs) -> None:
        super().__init__()
        knots = torch.cat([low.new_zeros(1), torch.stack([low, high], dim=1).flatten()])
        excess = knots - (low + high)[:, None] / 2  # [levels, knots]: of the order over the mean demand
        # By position, not by value: a level of no width has a slope on either side of it.
        covered = torch.arange(len(knots)) >= 2 * torch.arange(len(low))[:, None] + 2
        mismatch = torch.where(covered, costs.surplus.slope(excess), -costs.shortage.slope(-excess))
        self.register_buffer("widths", knots.diff())
        self.register_buffer("slopes", costs.order.slope(knots) + mismatch)

    def forward(self, probabilities: Tensor) -> Tensor:
        slope = probabilities @ self.slopes  # [rows, knots], ascending
        start, end = slope[:, :-1], slope[:, 1:]
        crosses = (start < 0) & (end > 0)
        # The order takes the part of each stretch along which the cost still falls.
        part = torch.where(crosses, start / torch.where(crosses, start - end, 1), start < 0)
        return part @ self.widths
