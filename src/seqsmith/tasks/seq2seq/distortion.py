"""Random distortions of images of text, for training."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.tasks.model import Longs
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT

_WOBBLE_SPACING = 8  # pixels between the points that move independently


def distort(
    pixels: NDArray[np.uint8], widths: Longs, strength: float, generator: np.random.Generator
) -> NDArray[np.float32]:
    """[images, width, height] from 0 to 255 -> the same. Each image stays within its own width."""
    count, width, height = pixels.shape

    def uniform(limit: float, *shape: int) -> Tensor:
        values = generator.uniform(-limit, limit, (count, *(shape or (1, 1))))
        return torch.from_numpy(values.astype(np.float32)) * strength

    x = torch.arange(width)[None, :, None] + 0.5
    y = torch.arange(height)[None, None, :] + 0.5 - height / 2
    middle = torch.from_numpy(widths)[:, None, None] / 2
    knots = uniform(1.1, 2, width // _WOBBLE_SPACING + 2, height // _WOBBLE_SPACING + 1)
    wobble = F.interpolate(knots, (width, height), mode="bilinear", align_corners=True)
    # Where each pixel is taken from. Along the line it only shrinks, so that no letter is pushed out.
    from_x = (
        middle
        + (x - middle) * (1 + uniform(0.15).abs())
        + y * uniform(0.25 * BAND_HEIGHT / height)
        + wobble[:, 0]
    )
    from_y = y * uniform(0.18).exp() + uniform(2.0) + uniform(1.5) * (x - middle) / middle + wobble[:, 1]
    grid = torch.stack([2 * from_y / height, 2 * from_x / width - 1], dim=3)
    warped = F.grid_sample(torch.from_numpy(pixels)[:, None] / 255, grid, align_corners=False)

    # A blur and then a curve make strokes thinner or bolder.
    padded = F.pad(warped[:, 0], (1, 1, 1, 1))
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    blurred = (across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]) / 9
    soft = torch.lerp(warped[:, 0], blurred, uniform(1.0).abs().clamp(max=1))
    soft /= soft.amax(dim=(1, 2), keepdim=True).clamp(min=0.5)
    floor = uniform(0.35).clamp(min=0)
    curved = ((soft - floor) / (1 - floor) * (uniform(0.5) + 0.25 * strength).exp()).clamp(0, 1)
    noisy = curved + uniform(0.2).abs() * uniform(1.0, width, height)
    return (noisy.clamp(0, 1) * 255).numpy()
