"""Muon's step: the nearest matrix to the momentum whose singular values are all about 1."""

import torch
from torch import Tensor

from seqsmith.nn.backend import array, backend, is_native
from seqsmith.nn.ops import product

# Jordan et al.'s quintic: steep at 0, at the price of leaving singular values between 0.7 and 1.2.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
ITERATIONS = 3


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration. X -> X·p(XᵀX) is followed on the small Gram matrix, and applied once."""
    wide = matrix.shape[0] < matrix.shape[1]
    tall = matrix.T if wide else matrix
    gram = _multiply(tall.T, tall)
    # The Gram matrix's norm bounds the top singular value more tightly than the matrix's own does,
    # which saves an iteration. Dividing by its trace first keeps the squares within fp32's range.
    trace = gram.trace().clamp(min=1e-30)
    norm: Tensor = torch.linalg.matrix_norm(gram.div_(trace)).clamp(min=1e-6)
    gram /= norm
    if tall.is_cpu:
        transform = _transform(gram).mul_((trace * norm).rsqrt())
        return _multiply(transform.T, matrix) if wide else _multiply(matrix, transform)
    # Rounding in TF32 gives the Gram matrix negative eigenvalues, which its own iteration would blow up.
    tall = tall * (trace * norm).rsqrt()
    for iteration in range(ITERATIONS):
        tall = tall @ _polynomial(tall.T @ tall if iteration else gram)
    return tall.T if wide else tall


def _transform(gram: Tensor) -> Tensor:
    transform = factor = _polynomial(gram)
    for _ in range(ITERATIONS - 1):
        gram = _multiply(_multiply(factor, gram, exact=True), factor, exact=True)
        factor = _polynomial(gram)
        transform = _multiply(transform, factor, exact=True)
    return transform


def _polynomial(gram: Tensor) -> Tensor:
    result = _multiply(gram, gram, exact=True).mul_(_QUINTIC).add_(gram, alpha=_CUBIC)
    result.diagonal().add_(_LINEAR)
    return result


def _multiply(a: Tensor, b: Tensor, *, exact: bool = False) -> Tensor:
    return torch.from_numpy(product(backend(exact=exact), array(a), array(b))) if is_native(a) else a @ b
