"""What a language model's file says about it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.tokenizers import Vocabulary
from seqsmith.nn import CellName
from seqsmith.tasks.lm.settings import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.model import (
    NORMALISATION,
    given_in,
    linear_shapes,
    recurrent_shapes,
)

_DECODING = ("length", "temperature", "greedy", "top_k", "top_p", "seed")

Ids = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float32]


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
        return cls(
            Architecture(**given_in(header["architecture"])),
            Vocabulary(header["vocabulary"]),
            header["lines"],
            header["start"],
            GenerationSettings(**given_in(header["decoding"])),
        )
