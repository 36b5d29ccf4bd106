"""What a language model's file says about it, and the engine that computes it."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.errors import ModelError
from seqsmith.machine import select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.nn import CellName
from seqsmith.tasks.lm.ngrams import NgramTable
from seqsmith.tasks.lm.settings import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.model import (
    NORMALISATION,
    check_header,
    linear_shapes,
    native_linear,
    reading_header,
    recurrent_shapes,
    stored_settings,
)

# Only these are stored: a file from elsewhere must not choose any other setting.
_DECODING = ("length", "temperature", "greedy", "top_k", "top_p", "seed")
_LONGEST_DEFAULT = 1_000_000

Ids = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float32]
# Advances streams of symbols: see native/models/lm/network.h. `previous` [streams] holds each one's last symbol,
# and `states` [streams, state_size] what came before it. Both are updated in place.
Engine = _core.LanguageModel


@dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name."""

    arch: CellName
    hidden: int
    layers: int
    embedding: int
    tie: bool
    ngrams: int = 0

    @classmethod
    def of(cls, settings: LanguageModelSettings) -> "Architecture":
        return cls(**{name: getattr(settings, name) for name in cls.__match_args__})

    @property
    def projects(self) -> bool:
        """Tied weights of another width than the last layer's are reached through a linear map."""
        return self.tie and self.embedding != self.hidden

    def shapes(self, symbols: int) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"output_bias": (symbols,)}
        if self.embedding:
            shapes["embedding"] = (symbols, self.embedding)
        for layer in range(self.layers):
            inputs = self.hidden if layer else self.embedding or symbols
            shapes |= recurrent_shapes(f"layers.{layer}.", self.arch, inputs, self.hidden)
        if self.projects:
            shapes["projection"] = (self.embedding, self.hidden)
        if not self.tie:
            shapes["output_weight"] = (symbols, self.hidden)
        if self.ngrams:
            shapes |= linear_shapes("ngrams.", 2 * self.ngrams, self.hidden + 2 * self.ngrams)
        return shapes


@dataclass(frozen=True)
class LanguageModelSpec:
    architecture: Architecture
    vocabulary: Vocabulary
    lines: bool
    start: int  # the symbol read before a text's first; with `lines`, also the one that ends an item
    decoding: GenerationSettings

    @functools.cached_property
    def parameters(self) -> int:
        return sum(map(math.prod, self.architecture.shapes(len(self.vocabulary)).values()))

    def to_header(self) -> dict[str, Any]:
        sizes = dataclasses.asdict(self.architecture)
        if not self.architecture.ngrams:  # such a file keeps to version 1, which earlier releases read
            del sizes["ngrams"]
        return {
            "task": "lm",
            **({"format_version": 2} if self.architecture.ngrams else {}),
            "architecture": sizes,
            "vocabulary": self.vocabulary.to_json(),
            "normalisation": NORMALISATION,
            "lines": self.lines,
            "start": self.start,
            "decoding": {name: getattr(self.decoding, name) for name in _DECODING},
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "LanguageModelSpec":
        with reading_header():
            sizes = stored_settings(
                LanguageModelSettings, header["architecture"], Architecture.__match_args__
            )
            decoding = stored_settings(GenerationSettings, header["decoding"], _DECODING)
            if decoding.get("length", 0) > _LONGEST_DEFAULT:
                if header["lines"] is not True:
                    raise ModelError(f"its default length is over {_LONGEST_DEFAULT:,} symbols")
                decoding["length"] = _LONGEST_DEFAULT  # training writes twice its --window, however large
            spec = cls(
                Architecture(**sizes),
                Vocabulary.from_json(header["vocabulary"]),
                header["lines"],
                header["start"],
                GenerationSettings(**decoding),
            )
        if type(spec.start) is not int or not 0 < spec.start < len(spec.vocabulary):
            raise ModelError("its start symbol is not in its vocabulary")
        if not isinstance(spec.lines, bool) or (spec.lines and spec.start != spec.vocabulary.newline):
            raise ModelError("its header does not say rightly whether it models lines")
        if spec.architecture.tie and not spec.architecture.embedding:
            raise ModelError("it ties its output to an embedding that it lacks")
        check_header(header)
        return spec


def native_engine(architecture: Architecture, file: ModelFile, table: NgramTable | None) -> Engine:
    linear = functools.partial(native_linear, file)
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
    cell = _core.Cell[architecture.arch]
    if table is None:
        return _core.LanguageModel(cell, embedding, layers, head)
    # In fp32: the gates are few, and their inputs are of unlike sizes.
    gates = _core.Linear.fp32(file.in_fp32("ngrams.weight"), file.tensors["ngrams.bias"])
    return _core.LanguageModel(cell, embedding, layers, head, table.native, gates)


class Writing(NamedTuple):
    """One request's share of a call to `Engine.write`, which updates the arrays in place."""

    previous: Ids  # [streams]
    states: Floats | None  # [streams, state_size]
    sampling: _core.Sampling
    numbers: Longs  # which streams these are to the sampler
    position: int  # and how far they have come
    stop: int  # the symbol that ends a stream, or -1
    out: Ids  # [streams, most symbols]
    lengths: Longs  # gets how much of each row of `out` was written
    table: Floats | None = None  # gets a row of log-probabilities for each cell of `out`
    guide: _core.Guide | None = None  # takes over the drawing, and the choice of when to stop


class Stream:
    """One text that an engine reads in parts. It runs a symbol behind: the state lacks the last one."""

    def __init__(self, engine: Engine, start: int) -> None:
        self._engine = engine
        self.previous = np.array([start], np.int32)
        self.state = np.zeros((1, engine.state_size), np.float32)

    def read(self, ids: Ids, out: Floats | None = None, table: Floats | None = None) -> None:
        """`out` [ids] gets the log-probabilities of `ids`, and `table` [ids, symbols] those of all."""
        # The arrays are replaced, never changed, so that copies can share them.
        previous, state = self.previous.copy(), self.state.copy()
        self._engine.read(previous, state, ids, np.array([len(ids)], np.int64), out, 1, table)
        self.previous, self.state = previous, state
