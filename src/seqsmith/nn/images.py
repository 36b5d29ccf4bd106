"""The convolutional front end, which turns an image into one sequence for each band of its height."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.nn.attention import Linear, Ragged
from seqsmith.nn.backend import is_native
from seqsmith.runtime.seq2seq_spec import BAND_FEATURES, STAGES, Architecture


class ImageEmbedding(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        widths = [1, *(stage.widening * shape.channels for stage in STAGES)]
        # Each is a matrix [outputs, 3 columns · 3 rows · inputs], as Muon and int8 want it.
        self.convolutions = nn.ModuleList(
            Linear(9 * widths[depth], widths[depth + 1], gain=math.sqrt(2)) for depth in range(len(STAGES))
        )
        self.projection = Linear(BAND_FEATURES * shape.channels, shape.embedding)
        self.bands = nn.Parameter(0.1 * torch.randn(shape.bands, shape.embedding))

    def forward(self, pixels: Tensor, widths: Tensor) -> tuple[Tensor, Ragged]:
        """[images, width, height], from 0 to 255 -> [positions, embedding] of images · bands sequences"""
        # [images, channels, width, height], with the channels last in memory
        features = (pixels.to(self.bands.dtype) / 255)[..., None].permute(0, 3, 1, 2)
        for stage, convolution in zip(STAGES, self.convolutions, strict=True):
            assert isinstance(convolution, Linear)
            # Zeros beyond each image's own edge, so that padding changes nothing.
            inside = torch.arange(features.shape[2], device=widths.device) < widths[:, None]
            kernel = convolution.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
            features = F.conv2d(features * inside[:, None, :, None], kernel, convolution.bias, padding=1)
            if not stage.average:  # the maximum and the ReLU commute, and this order is cheaper
                features = F.max_pool2d(features, stage.pool).relu()
            elif stage.pool == (1, 1):
                features = features.relu_()
            else:
                features = F.avg_pool2d(features.relu_(), stage.pool)
            widths = widths // stage.pool[0]
        images, _, steps, _ = features.shape
        bands = len(self.bands)
        by_band = features.permute(0, 2, 3, 1).reshape(images, steps, bands, -1).transpose(1, 2).flatten(0, 1)
        ragged = Ragged.of_lengths(
            widths[:, None].expand(-1, bands).flatten(), steps, native=is_native(self.bands)
        )
        band_of = ragged.each_position(torch.arange(images * bands, device=widths.device) % bands)
        return self.projection(ragged.flatten(by_band)) + F.embedding(band_of, self.bands), ragged
