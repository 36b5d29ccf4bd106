import numpy as np
import pytest

from seqsmith import _core


def address(array):
    return array.ctypes.data


def test_a_freed_matrix_is_reused_and_a_live_one_never():
    _core.empty_pool()
    first = _core.pooled_matrix(100, 300)
    place, view = address(first), first[10:]
    del first
    second = _core.pooled_matrix(100, 300)
    assert not np.shares_memory(second, view)
    del view
    assert address(_core.pooled_matrix(99, 300)) == place


def test_emptying_the_pool_leaves_live_matrices_alone():
    matrix = _core.pooled_matrix(600, 600)
    matrix.fill(7)
    _core.empty_pool()
    _core.pooled_matrix(600, 600).fill(1)
    assert (matrix == 7).all()


def test_impossible_sizes_raise():
    assert _core.pooled_matrix(0, 5).shape == (0, 5)
    with pytest.raises(ValueError, match="rows"):
        _core.pooled_matrix(-1, 5)
    with pytest.raises(MemoryError):
        _core.pooled_matrix(1 << 24, 1 << 23)
