"""The arithmetic behind a language model: the interface, and the native core's engine."""

from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.machine import select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.runtime.common import native_linear
from seqsmith.runtime.lm_spec import Architecture

Ids = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float32]


class Engine(Protocol):
    """Advances streams of symbols; native/language_model.h describes the arguments.

    `previous` [streams] holds each stream's last symbol, and `states` [streams, state_size] what came
    before it. Both are updated in place.
    """

    @property
    def state_size(self) -> int: ...

    def read(
        self,
        previous: Ids,
        states: Floats | None,
        ids: Ids,
        lengths: Longs,
        out: Floats | None,
        threads: int,
        table: Floats | None = None,
    ) -> None: ...

    def pool(
        self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs, out: Floats, threads: int
    ) -> None: ...

    def write(
        self,
        previous: Ids,
        states: Floats | None,
        sampling: _core.Sampling,
        numbers: Longs,
        position: int,
        stop: int,
        out: Ids,
        lengths: Longs,
        threads: int,
        table: Floats | None = None,
        guide: _core.Guide | None = None,
    ) -> None: ...


def native_engine(architecture: Architecture, file: ModelFile) -> Engine:
    linear = partial(native_linear, file)
    select_kernels()
    layers = [
        (
            linear(f"{name}.input_weight", f"{name}.input_bias"),
            linear(f"{name}.recurrent_weight", f"{name}.recurrent_bias"),
        )
        for name in (f"layers.{layer}" for layer in range(architecture.layers))
    ]
    head = [linear("projection")] if architecture.projects else []
    head.append(linear("embedding" if architecture.tie else "output_weight", "output_bias"))
    embedding = file.in_fp32("embedding") if architecture.embedding else None
    return _core.LanguageModel(_core.Cell[architecture.arch], embedding, layers, head)
