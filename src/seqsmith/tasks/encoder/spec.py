"""What an encoder's model file says about it, and the tensors that this implies."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.normalisation import BYTE_ORDER_MARK
from seqsmith.data.tags import Chunk, Scheme, chunks, is_marked
from seqsmith.data.tokens import characters
from seqsmith.modelfile import Shapes
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.pretrained.spec import PretrainedSpec
from seqsmith.tasks.encoder.settings import Arch, EncoderSettings, Pool
from seqsmith.tasks.model import (
    NORMALISATION,
    given_in,
    linear_shapes,
    recurrent_shapes,
)

FORMAT_VERSION = 4  # of a file that an earlier version would misread
MOST_TAGS = 2000  # a CRF's work grows with their square


@dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name, or empty where that does not apply."""

    arch: Arch | Literal["linear", "pretrained"]  # a classifier may have n-grams alone
    embedding: int = 0
    hidden: int = 0
    layers: int = 0
    widths: tuple[int, ...] = ()
    pool: Pool | None = None

    @classmethod
    def of(cls, settings: EncoderSettings) -> Self:
        values: dict[str, Any] = {
            field.name: getattr(settings, field.name, None) for field in dataclasses.fields(cls)
        }
        return cls(**{name: value for name, value in values.items() if value})

    def as_settings(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}

    @property
    def outputs(self) -> int:
        return self.hidden * max(len(self.widths), 1)

    def body_shapes(self, vector_width: int) -> Shapes:
        inputs = self.embedding + vector_width
        shapes: Shapes = {}
        for number, width in enumerate(self.widths):
            shapes |= linear_shapes(f"convolutions.{number}.", self.hidden, width * inputs)
        for depth in range(self.layers):
            for direction in ("ahead", "back"):
                below = self.hidden if depth else inputs
                shapes |= recurrent_shapes(f"layers.{depth}.{direction}.", self.arch, below, self.hidden // 2)
        return shapes


@dataclass(frozen=True)
class EncoderSpec:
    """Every header has all of these but the last, whether or not its task uses them."""

    task: str
    architecture: Architecture
    features: Features
    labels: tuple[str, ...] = ()
    vector_width: int = 0
    scheme: Scheme = "plain"
    column: str = "upos"  # of CoNLL-U
    phrases: tuple[str, ...] = ()  # a chain's dictionary, or a pool's stop words
    usual_length: float = 1.0  # in tokens, for a task that weighs a text by its length
    pretrained: PretrainedSpec | None = None

    @property
    def has_network(self) -> bool:
        return self.architecture.arch != "linear"

    @property
    def heads(self) -> dict[str, int]:
        """Each last layer's outputs."""
        return {"output": len(self.labels)}

    @property
    def outputs(self) -> int:
        """Of the network, before its heads."""
        return self.pretrained.hidden if self.pretrained else self.architecture.outputs

    def tokenize(self, text: str) -> list[str]:
        raise NotImplementedError

    def encoder_shapes(self) -> Shapes:
        shape = self.architecture
        shapes = shape.body_shapes(self.vector_width) | {"embedding": (len(self.features), shape.embedding)}
        if self.pretrained:
            shapes = self.pretrained.shapes()
        if self.vector_width:
            shapes["vectors"] = (len(self.features.vector_words) + 1, self.vector_width)
        for name, outputs in self.heads.items():
            shapes |= linear_shapes(f"{name}.", outputs, self.outputs)
        return shapes

    def shapes(self) -> Shapes:
        """With what follows the encoder."""
        return self.encoder_shapes()

    def to_header(self) -> dict[str, Any]:
        return {
            **{
                field.name: getattr(self, field.name)
                for field in dataclasses.fields(self)
                if field.name != "pretrained"
            },
            **(
                {"pretrained": _as_json(self.pretrained), "format_version": FORMAT_VERSION}
                if self.pretrained
                else {}
            ),
            "architecture": self.architecture.as_settings(),
            "features": self.features.to_json(),
            "labels": list(self.labels),
            "phrases": list(self.phrases),
            "normalisation": NORMALISATION,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(
            header["task"],
            Architecture(**given_in(header["architecture"])),
            Features.from_json(header["features"]),
            tuple(header["labels"]),
            header["vector_width"],
            header["scheme"],
            header["column"],
            tuple(header["phrases"]),
            header["usual_length"],
            PretrainedSpec(**header["pretrained"]) if header.get("pretrained") else None,
        )


def _as_json(spec: PretrainedSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}


class PooledSpec(EncoderSpec):
    """Of an encoder that makes one vector of a whole text."""

    def tokenize(self, text: str) -> list[str]:
        return self._tokenizer(text)

    @cached_property
    def _tokenizer(self) -> _core.TextTokenizer:
        return _core.TextTokenizer(self.features.unit == "word", self.phrases)


class ChainSpec(EncoderSpec):
    """Of an encoder under a linear-chain CRF, which gives each token a tag."""

    @property
    def separator(self) -> str:
        """What stands between the tokens of a text."""
        return " " if self.features.unit == "word" else ""

    def tokenize(self, text: str) -> list[str]:
        text = text.removeprefix(BYTE_ORDER_MARK)
        return text.split() if self.features.unit == "word" else characters(text)

    def spans(self, tags: Sequence[str]) -> list[Chunk]:
        """What is scored: entities or, if the tags are plain, tokens."""
        if self.scheme == "plain":
            return [Chunk(tag, index, index + 1) for index, tag in enumerate(tags)]
        # Among B-X and I-X, a stray LOC is not the last token of an OC.
        return chunks(tag if not self._is_marked or is_marked(tag) else f"S-{tag}" for tag in tags)

    @cached_property
    def _is_marked(self) -> bool:
        return all(map(is_marked, self.labels))

    def shapes(self) -> Shapes:
        scores: Shapes = {"embedding": (len(self.features), len(self.labels))} if self.pretrained else {}
        return self.encoder_shapes() | scores | {"transitions": (len(self.labels) + 1,) * 2}

    def legal_transitions(self) -> NDArray[np.bool_]:
        """[tags + 1, tags + 1], from the row to the column. Index 0 is a sentence's start or end."""
        scores = np.zeros((len(self.labels) + 1,) * 2, np.float32)
        _core.forbid_transitions(self.scheme, self.labels, scores)
        return np.isfinite(scores)
