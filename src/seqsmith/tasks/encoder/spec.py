"""What an encoder's model file says about it, and the tensors that this implies."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.formats.conllu import CONLLU_COLUMNS
from seqsmith.data.tags import OUTSIDE, Chunk, Scheme, chunks, is_marked, may_follow, role_and_label
from seqsmith.data.tokens import TextTokenizer, characters
from seqsmith.errors import ModelError
from seqsmith.modelfile import Shapes
from seqsmith.tasks.encoder.features import Features, strings
from seqsmith.tasks.encoder.settings import Arch, EncoderSettings, Pool, PooledSettings
from seqsmith.tasks.model import (
    NORMALISATION,
    check_header,
    linear_shapes,
    reading_header,
    recurrent_shapes,
    stored_settings,
)

MOST_TAGS = 2000  # a CRF's work grows with their square


@dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name, or empty where that does not apply."""

    arch: Arch
    embedding: int
    hidden: int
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
    """Every header has all of these, in this order, whether or not its task uses them."""

    task: str
    architecture: Architecture
    features: Features
    labels: tuple[str, ...] = ()
    vector_width: int = 0
    scheme: Scheme = "plain"
    column: str = "upos"  # of CoNLL-U
    phrases: tuple[str, ...] = ()  # a chain's dictionary, or a pool's stop words
    usual_length: float = 1.0  # in tokens, for a task that weighs a text by its length

    @property
    def heads(self) -> dict[str, int]:
        """Each last layer's outputs."""
        return {"output": len(self.labels)}

    def tokenize(self, text: str) -> list[str]:
        raise NotImplementedError

    def encoder_shapes(self) -> Shapes:
        shape = self.architecture
        shapes = shape.body_shapes(self.vector_width) | {"embedding": (len(self.features), shape.embedding)}
        if self.vector_width:
            shapes["vectors"] = (len(self.features.vector_words) + 1, self.vector_width)
        for name, outputs in self.heads.items():
            shapes |= linear_shapes(f"{name}.", outputs, shape.outputs)
        return shapes

    def shapes(self) -> Shapes:
        """With what follows the encoder."""
        return self.encoder_shapes()

    def to_header(self) -> dict[str, Any]:
        return {
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)},
            "architecture": self.architecture.as_settings(),
            "features": self.features.to_json(),
            "labels": list(self.labels),
            "phrases": list(self.phrases),
            "normalisation": NORMALISATION,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any], task: str) -> Self:
        with reading_header():
            sizes = stored_settings(PooledSettings, header["architecture"], Architecture.__match_args__)
            spec = cls(
                header["task"],
                Architecture.of(PooledSettings(**sizes)),
                Features.from_json(header["features"]),
                strings(header["labels"]),
                header["vector_width"],
                header["scheme"],
                header["column"],
                strings(header["phrases"]),
                header["usual_length"],
            )
        for name, is_valid in [("task", spec.task == task), *spec.checks()]:
            if not is_valid:
                raise ModelError(f"its header's {name!r} does not suit a {task}")
        check_header(header)
        return spec

    def checks(self) -> Iterator[tuple[str, bool]]:
        """Keys of the header, and whether each has a valid value."""
        yield "labels", len(set(self.labels)) == len(self.labels)
        yield "labels", bool(self.labels) == ("output" in self.heads)
        yield "vector_width", type(self.vector_width) is int
        yield "vector_width", bool(self.vector_width) == bool(self.features.vector_words)
        yield "scheme", self.scheme in typing.get_args(Scheme)
        yield "column", isinstance(self.column, str) and self.column in CONLLU_COLUMNS
        yield "usual_length", type(self.usual_length) in (int, float) and 1e-6 < self.usual_length < 1e12


class PooledSpec(EncoderSpec):
    """Of an encoder that makes one vector of a whole text."""

    def tokenize(self, text: str) -> list[str]:
        return self._tokenizer(text)

    @cached_property
    def _tokenizer(self) -> TextTokenizer:
        return TextTokenizer(self.features.unit, self.phrases)

    def checks(self) -> Iterator[tuple[str, bool]]:
        shape = self.architecture
        yield "architecture", bool(shape.pool and (shape.layers or shape.widths))
        yield from super().checks()


class ChainSpec(EncoderSpec):
    """Of an encoder under a linear-chain CRF, which gives each token a tag."""

    @property
    def separator(self) -> str:
        """What stands between the tokens of a text."""
        return " " if self.features.unit == "word" else ""

    def tokenize(self, text: str) -> list[str]:
        return text.split() if self.features.unit == "word" else characters(text.split())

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
        return self.encoder_shapes() | {"transitions": (len(self.labels) + 1,) * 2}

    def legal_transitions(self) -> NDArray[np.bool_]:
        """[tags + 1, tags + 1], from the row to the column. Index 0 is a sentence's start or end."""
        tags = [OUTSIDE, *self.labels]
        if self.scheme == "plain":
            return np.ones((len(tags), len(tags)), bool)
        # Only the two roles matter, and whether the kind of entity is the same.
        (letters, roles), (_, kinds) = (
            np.unique(np.array(part, object), return_inverse=True)
            for part in zip(*map(role_and_label, tags), strict=True)
        )
        spelt = [[role if role == OUTSIDE else f"{role}-{kind}" for role in letters] for kind in "ab"]
        alike, unlike = (
            np.array([[may_follow(self.scheme, first, second) for second in own] for first in spelt[0]])
            for own in spelt
        )
        pairs = np.ix_(roles, roles)
        return np.where(kinds[:, None] == kinds, alike[pairs], unlike[pairs])

    def checks(self) -> Iterator[tuple[str, bool]]:
        yield "architecture", bool(self.architecture.layers) and not self.architecture.pool
        yield "labels", len(self.labels) <= MOST_TAGS
        yield from super().checks()
