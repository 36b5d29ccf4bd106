"""A linear probe: the last layer of a classifier, fitted to a frozen encoder's vectors."""

import torch
from torch import Tensor

from seqsmith.modelfile import Arrays

_PENALTY, _ROUNDS = 0.1, 100
_SHRINKAGE = 3.0  # of the covariance within labels, towards its mean variance


def fit_probe(vectors: Tensor, marks: Tensor, weights: Tensor, *, is_multi: bool) -> Arrays:
    """Logistic regression. `marks` is [examples, labels], and `weights` has one for each example."""
    mean = vectors.sum(dim=0) / max(len(vectors), 1)
    whitening = _whitening(vectors - mean, marks)
    inputs = torch.nn.functional.pad((vectors - mean) @ whitening, (0, 1), value=1.0)
    weighted = inputs * weights[:, None]
    # Nesterov's method, with steps from Böhning's bound on the curvature.
    curvature = (0.25 if is_multi else 0.5) * weighted.T @ inputs + _PENALTY * torch.eye(inputs.shape[1])
    inverse = torch.linalg.inv(curvature.double()).float()
    found = ahead = torch.zeros(inputs.shape[1], marks.shape[1])
    for number in range(_ROUNDS):
        logits = inputs @ ahead
        errors = (logits.sigmoid() if is_multi else logits.softmax(dim=1)) - marks
        before, found = found, ahead - inverse @ (weighted.T @ errors + _PENALTY * ahead)
        ahead = found + number / (number + 3) * (found - before)
    weight = (whitening @ found[:-1]).T.contiguous()
    return {"output.weight": weight.numpy(), "output.bias": (found[-1] - weight @ mean).numpy()}


def _whitening(vectors: Tensor, marks: Tensor) -> Tensor:
    """Damps the directions in which texts of one label differ, and gives the vectors a mean square of 1."""
    means = torch.linalg.solve(marks.T @ marks + 1e-3 * torch.eye(marks.shape[1]), marks.T @ vectors)
    residuals = vectors - marks @ means
    variances, axes = torch.linalg.eigh((residuals.T @ residuals).double())
    matrix: Tensor = (axes * (variances + _SHRINKAGE * variances.mean() + 1e-9).rsqrt()).float()
    return matrix * (vectors @ matrix).square().sum().div(max(len(vectors), 1)).clamp(min=1e-12).rsqrt()
