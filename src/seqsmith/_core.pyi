# Types of the native core; the functions are defined in native/bindings/.
import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Ids = NDArray[np.int32]
_Longs = NDArray[np.int64]

class Cell(enum.Enum):
    lstm = 0
    gru = 1
    rnn = 2

def supported_kernels() -> list[str]: ...
def active_kernels() -> str: ...
def activate_kernels(name: str) -> None: ...
def has_bf16() -> bool: ...
def pooled_matrix(rows: int, columns: int) -> _Floats: ...
def empty_pool() -> None: ...

class Backend:
    def __init__(self, threads: int, openmp: int = 0, bf16: bool = False) -> None: ...
    def matmul(
        self, a: _Floats, b: _Floats, out: _Floats, bias: _Floats | None = None, accumulate: bool = False
    ) -> None: ...
    def recurrent_forward(
        self,
        cell: Cell,
        terms: _Floats,
        ids: _Longs | None,
        weights: _Floats,
        bias: _Floats | None,
        lengths: _Longs,
        reverse: bool,
        h: _Floats,
        c: _Floats,
        output: _Floats,
        saved: _Floats | None,
    ) -> None: ...
    def recurrent_backward(
        self,
        cell: Cell,
        d_output: _Floats,
        weights: _Floats,
        lengths: _Longs,
        reverse: bool,
        d_h: _Floats,
        d_c: _Floats,
        saved: _Floats,
    ) -> None: ...
    def cross_entropy(self, logits: _Floats, targets: _Longs) -> float: ...
    def add_rows(self, values: _Floats, ids: _Longs | None, out: _Floats) -> None: ...
    def adam(
        self,
        gradient: _Floats,
        mean: _Floats,
        square: _Floats,
        weight: _Floats,
        gradient_scale: float,
        mean_weight: float,
        square_weight: float,
        epsilon: float,
        step: float,
        shrink: float,
    ) -> None: ...
    def dropout(self, values: _Floats, out: _Floats, rate: float, key: int) -> None: ...

class Linear:
    @staticmethod
    def fp32(weight: _Floats, bias: _Floats | None) -> Linear: ...
    @staticmethod
    def int8(weight: NDArray[np.int8], scales: _Floats, bias: _Floats | None) -> Linear: ...

class Sampling:
    def __init__(
        self, temperature: float, top_k: int, top_p: float, seed: int, banned: Sequence[int]
    ) -> None: ...
    def sample(self, logits: _Floats, numbers: _Longs, position: int, out: _Ids) -> None: ...

class LanguageModel:
    def __init__(
        self,
        cell: Cell,
        embedding: _Floats | None,
        layers: Sequence[tuple[Linear, Linear]],
        head: Sequence[Linear],
    ) -> None: ...
    @property
    def state_size(self) -> int: ...
    def read(
        self,
        previous: _Ids,
        states: _Floats | None,
        ids: _Ids,
        lengths: _Longs,
        out: _Floats | None,
        threads: int,
    ) -> None: ...
    def write(
        self,
        previous: _Ids,
        states: _Floats | None,
        sampling: Sampling,
        numbers: _Longs,
        position: int,
        stop: int,
        out: _Ids,
        lengths: _Longs,
        threads: int,
    ) -> None: ...
