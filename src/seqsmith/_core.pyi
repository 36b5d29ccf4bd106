# Types of the native core; the functions are defined in bindings/python/.
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

_Result = TypeVar("_Result")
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
def call_with_pauses(work: Callable[[], _Result], pause: Callable[[], object]) -> _Result: ...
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
    def __init__(self, threads: int, openmp: int = 0, bf16: bool = False, crowded: bool = False) -> None: ...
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
    def gather_sums(self, table: _Floats, ids: _Longs, out: _Floats) -> None: ...
    def scatter_sums(self, values: _Floats, ids: _Longs, table: _Floats) -> None: ...
    def crf_loss(
        self,
        crf: Crf,
        scores: _Floats,
        tags: _Longs,
        lengths: _Longs,
        losses: _Floats,
        d_scores: _Floats,
        d_transitions: _Floats,
    ) -> None: ...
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
    def norm(self, values: _Floats) -> float: ...
    def muon(
        self,
        gradient: _Floats,
        velocity: _Floats,
        weight: _Floats,
        rows: int,
        gradient_scale: float,
        momentum: float,
        step: float,
        shrink: float,
    ) -> None: ...
    def dropout(self, values: _Floats, out: _Floats, rate: float, key: int) -> None: ...

class Ngrams:
    def __init__(
        self,
        symbols: NDArray[np.uint32],
        children: NDArray[np.uint32],
        codes: NDArray[np.uint8],
        own: NDArray[np.uint8],
        orders: int,
        vocabulary: int,
    ) -> None: ...

def language_loss(
    backend: Backend,
    cell: Cell,
    names: Sequence[str],
    weights: Sequence[_Floats],
    ngrams: Ngrams | None,
    symbols: _Longs,
    states: _Floats,
    contexts: _Floats,
    counted: NDArray[np.bool_] | None,
    weight_dropout: float,
    dropout: float,
    keys: Sequence[int],
    gradients: Sequence[_Floats],
) -> float: ...

class Linear:
    @staticmethod
    def fp32(weight: _Floats, bias: _Floats | None) -> Linear: ...
    @staticmethod
    def int8(weight: NDArray[np.int8], scales: _Floats, bias: _Floats | None) -> Linear: ...

class Sampling:
    def __init__(
        self, temperature: float, top_k: int, top_p: float, seed: int, banned: Sequence[int], min_p: float = 0
    ) -> None: ...
    def sample(self, logits: _Floats, numbers: _Longs, position: int, out: _Ids) -> None: ...

class Pattern:
    def __init__(self, classes: _Ids, next: _Ids, accepting: NDArray[np.uint8]) -> None: ...

class Automaton:
    def __init__(
        self, spellings: Sequence[bytes], pattern: Pattern | None, stops: Sequence[bytes]
    ) -> None: ...
    @property
    def size(self) -> int: ...
    @property
    def shortest(self) -> int | None: ...

class Originals:
    def __init__(self, text: bytes) -> None: ...
    def has_item(self, item: bytes) -> bool: ...
    def count_copied(self, text: bytes, limit: int) -> int: ...

class Ending(enum.Enum):
    none = 0
    stop = 1
    length = 2
    blocked = 3

class Guide:
    def __init__(
        self,
        symbols: int,
        end: int,
        length: int,
        prompt: _Ids,
        penalty: float,
        window: int,
        automaton: Automaton | None,
        originals: Originals | None,
        span: int,
        item_start: bytes | None,
    ) -> None: ...
    @property
    def is_satisfiable(self) -> bool: ...
    def start(self, first: int, count: int) -> None: ...
    def draw(self, sampling: Sampling, logits: _Floats, numbers: _Longs, out: _Ids) -> None: ...
    def ending(self, number: int) -> Ending: ...
    def held(self, number: int) -> int: ...

# The fields of `Writing` in tasks/lm/spec.py.
_Writing = tuple[_Ids, _Floats | None, Sampling, _Longs, int, int, _Ids, _Longs, _Floats | None, Guide | None]

class LanguageModel:
    def __init__(
        self,
        cell: Cell,
        embedding: _Floats | None,
        layers: Sequence[tuple[Linear, Linear]],
        head: Sequence[Linear],
        ngrams: Ngrams | None = None,
        gates: Linear | None = None,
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
        table: _Floats | None = None,
    ) -> None: ...
    def pool(
        self, previous: _Ids, states: _Floats | None, ids: _Ids, lengths: _Longs, out: _Floats, threads: int
    ) -> None: ...
    def write(self, writings: Sequence[_Writing], steps: int, threads: int) -> None: ...

# (step, parents, symbols) -> logits; see Scorer in native/decode/search.h.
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

class Pooling(enum.Enum):
    none = 0
    max = 1
    average = 2

class Encoder:
    def __init__(
        self,
        matrices: Mapping[str, Linear],
        vectors: Mapping[str, _Floats],
        cell: Cell | None,
        embedding: int,
        hidden: int,
        layers: int,
        widths: Sequence[int],
        pool: Pooling,
        heads: Sequence[str],
    ) -> None: ...
    def encode(self, ids: _Ids, lengths: _Longs, head: int, out: _Floats, threads: int) -> None: ...

# These two return None for scores that are not finite.
class Crf:
    def __init__(self, transitions: _Floats) -> None: ...
    def decode(
        self, scores: _Floats, lengths: _Longs, threads: int
    ) -> tuple[list[int], list[float]] | None: ...

def likeliest(logits: _Floats, count: int) -> list[list[tuple[int, float]]] | None: ...

OVERLAPS: int

class Terms:
    def __init__(self, keys: _Longs, weights: _Floats, lengths: _Longs) -> None: ...
    def overlaps(self, candidates: Terms, pairs: _Longs, usual_length: float, out: _Floats) -> None: ...

class Matcher:
    def __init__(self, joint: _Floats, verdict: _Floats) -> None: ...
    def logits(
        self,
        queries: _Floats,
        candidates: _Floats,
        pairs: _Longs,
        overlaps: _Floats,
        out: _Floats,
        threads: int,
    ) -> bool: ...  # whether all are finite
