"""What a model file says of its pretrained encoder, and the windows in which that reads text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.modelfile import Shapes
from seqsmith.tasks.model import Longs, Sequences, linear_shapes

PREFIX = "pretrained."  # of its tensors


class Windows(NamedTuple):
    """As in native/text/word_pieces.h."""

    ids: NDArray[np.int32]
    lengths: Longs
    places: Longs

    def parts(self) -> list[NDArray[np.int32]]:
        return Sequences(self.ids, self.lengths).parts() if len(self.lengths) else []


@dataclass(frozen=True)
class PretrainedSpec:
    name: str
    revision: str
    licence: str
    layers: int
    hidden: int
    heads: int
    feedforward: int
    epsilon: float
    pool: Literal["average", "first"]
    tokenizer: Mapping[str, Any]

    @property
    def window(self) -> int:
        return int(self.tokenizer["window"])

    @cached_property
    def _pieces(self) -> _core.WordPieces:
        return _core.WordPieces(dict(self.tokenizer))

    def of_texts(self, texts: Sequence[str]) -> Windows:
        return Windows(*self._pieces.of_texts(texts))

    def of_tokens(self, sentences: Sequence[Sequence[str]]) -> Windows:
        return Windows(*self._pieces.of_tokens(sentences))

    def layer_shapes(self, depth: int) -> Shapes:
        prefix, size = f"{PREFIX}layers.{depth}.", self.hidden
        return (
            linear_shapes(f"{prefix}inputs.", 3 * size, size)
            | linear_shapes(f"{prefix}output.", size, size)
            | linear_shapes(f"{prefix}expand.", self.feedforward, size)
            | linear_shapes(f"{prefix}contract.", size, self.feedforward)
            | self._norm_shapes(f"{prefix}attention_norm.")
            | self._norm_shapes(f"{prefix}norm.")
        )

    def embedding_shapes(self) -> Shapes:
        rows = {"pieces": len(self.tokenizer["vocabulary"]), "positions": self.window}
        tables: Shapes = {PREFIX + name: (count, self.hidden) for name, count in rows.items()}
        return tables | self._norm_shapes(f"{PREFIX}norm.")

    def shapes(self) -> Shapes:
        layers = (own for depth in range(self.layers) for own in self.layer_shapes(depth).items())
        return self.embedding_shapes() | dict(layers)

    def _norm_shapes(self, prefix: str) -> Shapes:
        return dict.fromkeys((f"{prefix}weight", f"{prefix}bias"), (self.hidden,))
