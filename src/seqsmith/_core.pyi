# Types of the native core; the functions are defined in native/bindings/.
import enum
from collections.abc import Callable, Mapping, Sequence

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

class Attention:
    def __init__(
        self,
        queries: _Floats,
        keys: _Floats,
        values: _Floats,
        query_lengths: _Longs,
        key_lengths: _Longs,
        heads: int,
        causal: bool,
    ) -> None: ...
    @property
    def weight_count(self) -> int: ...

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
    def soft_cross_entropy(
        self, logits: _Floats, targets: _Longs, ids: _Longs, weights: _Floats, uniform: _Floats
    ) -> tuple[float, float]: ...
    def attention_forward(self, attention: Attention, weights: _Floats, output: _Floats) -> None: ...
    def attention_backward(
        self,
        attention: Attention,
        weights: _Floats,
        d_output: _Floats,
        d_queries: _Floats,
        d_keys: _Floats,
        d_values: _Floats,
    ) -> None: ...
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

# (step, parents, symbols) -> logits; see Scorer in native/search.h.
_Scorer = Callable[[int, list[int], list[int]], _Floats]

class Reading:
    @staticmethod
    def from_function(open: Callable[[list[int]], _Scorer], sources: int, symbols: int) -> Reading: ...

class Seq2Seq:
    def __init__(
        self,
        matrices: Mapping[str, Linear],
        vectors: Mapping[str, _Floats],
        source_symbols: int,
        target_symbols: int,
        cell: Cell | None,
        hidden: int,
        embedding: int,
        encoder_layers: int,
        layers: int,
        heads: int,
        feed_forward: int,
        input_feeding: bool,
        image_height: int,
        channels: int,
    ) -> None: ...
    def read(self, sources: _Ids | NDArray[np.uint8], lengths: _Longs) -> Reading: ...

class Search:
    def __init__(
        self,
        beam: int,
        n_best: int,
        length_penalty: float,
        no_repeat: int,
        banned: Sequence[int],
        sampling: Sampling | None,
    ) -> None: ...

# A request is (limit, prefix, stream), and a result (symbols, logprob, score, cut).
def search(
    readings: Sequence[Reading],
    settings: Search,
    requests: Sequence[tuple[int, Sequence[int], int]],
    end: int,
    group_size: int,
    threads: int,
) -> list[list[tuple[list[int], float, float, bool]]]: ...
def follow(
    readings: Sequence[Reading],
    outputs: Sequence[Sequence[int]],
    attention: bool,
    end: int,
    group_size: int,
    threads: int,
) -> list[tuple[list[float], list[list[float]]]]: ...
