"""Decides whether the native kernels serve a tensor, and with which threads and precision."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith import _core
from seqsmith.machine import select_kernels

Floats = NDArray[np.float32]

_native = ContextVar("native", default=True)
_bf16 = ContextVar("bf16", default=False)


@contextmanager
def kernels(*, native: bool = True, bf16: bool = False) -> Iterator[None]:
    """With `bf16`, native products round their inputs to bf16; sums and all else stay fp32."""
    native_token, bf16_token = _native.set(native), _bf16.set(bf16)
    try:
        yield
    finally:
        _native.reset(native_token)
        _bf16.reset(bf16_token)
        _core.empty_pool()


def is_native(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and _native.get()


def backend(*, exact: bool = False) -> _core.Backend:
    """`exact` asks for fp32 whatever the precision in force."""
    return _backend(torch.get_num_threads(), _bf16.get() and not exact)


@functools.cache
def _backend(threads: int, bf16: bool) -> _core.Backend:
    select_kernels()
    return _core.Backend(threads, _openmp_entry(), bf16)


def _openmp_entry() -> int:
    """The address through which the kernels borrow PyTorch's OpenMP workers; 0 if it has none."""
    try:
        # A look-up in a loaded library also searches those that it links to.
        entry = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


def array(tensor: Tensor) -> NDArray[Any]:
    """A CPU tensor's own memory, as the native core takes it."""
    return tensor.numpy(force=True)


def optional_array(tensor: Tensor | None) -> NDArray[Any] | None:
    return None if tensor is None else array(tensor)
