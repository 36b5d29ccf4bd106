"""The loss of a linear-chain conditional random field: native on a CPU, PyTorch's operations elsewhere."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqsmith import _core
from seqsmith._core import pooled_matrix
from seqsmith.nn.attention import Ragged
from seqsmith.nn.backend import array, backend
from seqsmith.nn.ops import as_gradients, rows_of

# Stands for -infinity, whose gradients would be NaN.
_FORBIDDEN = -1e9


class _NativeLoss(torch.autograd.Function):
    """Works out the gradients in the forward pass, which has found the marginals anyway."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, transitions: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        losses = np.empty(len(lengths), np.float32)
        ctx.gradients = pooled_matrix(*scores.shape), pooled_matrix(*transitions.shape)
        crf = _core.Crf(array(transitions))
        backend().crf_loss(crf, rows_of(scores), array(tags), array(lengths), losses, *ctx.gradients)
        return torch.from_numpy(np.array(losses.sum(dtype=np.float64), np.float32))

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return as_gradients(*(gradient * d_total.item() for gradient in ctx.gradients), None, None)


def crf_loss(scores: Tensor, transitions: Tensor, legal: Tensor, tags: Tensor, ragged: Ragged) -> Tensor:
    """The negative log-probability of `tags` [sequences, steps] under `scores` [positions, tags], summed.

    `transitions` and `legal` are [tags + 1, tags + 1]; index 0 is a sequence's start or end.
    """
    if ragged.native:
        masked = transitions.masked_fill(~legal, -math.inf)
        total: Tensor = _NativeLoss.apply(scores, masked, ragged.flatten(tags), ragged.lengths)
        return total
    transitions = transitions.masked_fill(~legal, _FORBIDDEN)
    padded, mask = ragged.pad(scores).to(transitions.dtype), ragged.mask  # [sequences, steps, tags]
    forward = transitions[0, 1:] + padded[:, 0]
    for step in range(1, ragged.steps):
        moved = (forward[:, :, None] + transitions[1:, 1:]).logsumexp(dim=1) + padded[:, step]
        forward = torch.where(mask[:, step, None], moved, forward)
    partition = (forward + transitions[1:, 0]).logsumexp(dim=1)

    states = torch.nn.functional.pad((tags + 1) * mask, (1, 1))  # 0 before, after and in the padding
    moves = transitions[states[:, :-1], states[:, 1:]].where(states[:, :-1] + states[:, 1:] > 0, 0)
    emitted = padded.gather(2, tags[..., None])[..., 0].where(mask, 0)
    return (partition - moves.sum(dim=1) - emitted.sum(dim=1)).where(mask[:, 0], 0).sum()
