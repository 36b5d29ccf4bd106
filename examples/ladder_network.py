"""The ladder network of Rasmus et al., 2015: a noisy encoder, and a decoder that denoises each layer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

DENOISING_WEIGHTS = (1000.0, 10.0, 0.1)  # of the input, the first hidden layer and each of the rest
SPREAD = 0.25  # of the scaled inputs, for which those weights and the noise are meant
EPSILON = 1e-5


class Climb(NamedTuple):
    scores: Tensor  # [rows, classes]
    levels: list[Tensor]  # the input and each layer, normalised and with any noise: [rows, width]
    products: list[Tensor]  # each layer before it was normalised


def normalise(values: Tensor) -> Tensor:
    return nn.functional.batch_norm(values, None, None, training=True, eps=EPSILON)


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    return layer


class Encoder(nn.Module):
    """Takes rows as they are in the file. `widths` runs from the columns to the classes."""

    centre: Tensor
    scale: Tensor

    def __init__(self, widths: Sequence[int], noise: float, rows: Tensor) -> None:
        super().__init__()
        self.noise = noise
        self.layers = nn.ModuleList(linear(*pair) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, EPSILON, affine=False) for width in widths[1:])
        self.shifts = nn.ParameterList(torch.zeros(width) for width in widths[1:])
        self.gain = nn.Parameter(torch.ones(widths[-1]))
        # Columns get equal ranges, not equal variances, which would blow up those that seldom change.
        ranges = rows.amax(dim=0) - rows.amin(dim=0)
        scale = torch.where(ranges > 0, 1 / ranges, 0)
        self.register_buffer("centre", rows.amin(dim=0))
        self.register_buffer("scale", scale * SPREAD / (rows * scale).var(dim=0).mean().sqrt())

    def forward(self, rows: Tensor) -> Tensor:
        return self.climb(rows, noisy=False).scores

    def climb(self, rows: Tensor, *, noisy: bool) -> Climb:
        """Only a clean pass keeps running statistics, since only a clean one predicts."""

        def disturb(values: Tensor) -> Tensor:
            return values.add(torch.randn_like(values), alpha=self.noise) if noisy else values

        hidden = disturb((rows - self.centre) * self.scale)
        levels, products = [hidden], []
        for layer, norm, shift in zip(self.layers, self.norms, self.shifts, strict=True):
            products.append(layer(hidden))
            levels.append(disturb((normalise if noisy else norm)(products[-1])))
            hidden = (levels[-1] + shift).relu()
        return Climb(self.gain * (levels[-1] + self.shifts[-1]), levels, products)


class Denoiser(nn.Module):
    """Each unit's best guess if its clean value were Gaussian, given the signal from above."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.a = nn.ParameterList(torch.full((2, 1, width), float(index == 1)) for index in range(5))

    def forward(self, noisy: Tensor, above: Tensor) -> Tensor:
        a1, a2, a3, a4, a5 = self.a  # each [2, 1, width]: for the mean, and for the trust in the noisy value
        mean, trust = a5.addcmul(a4, above).addcmul(a1, a3.addcmul(a2, above).sigmoid())
        return torch.addcmul(mean, noisy - mean, trust)


class Ladder(Encoder):
    def __init__(self, widths: Sequence[int], noise: float, rows: Tensor) -> None:
        super().__init__(widths, noise, rows)
        self.downward = nn.ModuleList(linear(upper, lower) for lower, upper in pairwise(widths))
        self.denoisers = nn.ModuleList(map(Denoiser, widths))

    def denoising_cost(self, rows: Tensor) -> Tensor:
        """Summed over the rows."""
        noisy, clean = self.climb(rows, noisy=True), self.climb(rows, noisy=False)
        above, cost = noisy.scores.softmax(dim=1), rows.new_zeros(())
        for level in reversed(range(len(self.denoisers))):
            guess = self.denoisers[level](noisy.levels[level], normalise(above))
            if level:
                above = self.downward[level - 1](guess)
                # Against the clean pass's statistics, or the noise in those would count as an error.
                centred = (product := clean.products[level - 1]) - (mean := product.mean(dim=0))
                guess = (guess - mean) * (centred.square().mean(dim=0) + EPSILON).rsqrt()
            weight = DENOISING_WEIGHTS[min(level, 2)] / guess.shape[1]
            cost = cost + weight * nn.functional.mse_loss(guess, clean.levels[level], reduction="sum")
        return cost
