"""What a labelling model's file says about it, and the tensors that this implies."""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith._core import OVERLAPS
from seqsmith.data.formats.conllu import CONLLU_COLUMNS
from seqsmith.data.tags import OUTSIDE, Scheme, may_follow, role_and_label
from seqsmith.errors import ModelError
from seqsmith.modelfile import Shapes
from seqsmith.tasks.encoder.features import Features, strings
from seqsmith.tasks.encoder.settings import Arch, LabellingSettings, Pool, PooledSettings
from seqsmith.tasks.model import (
    NORMALISATION,
    check_header,
    linear_shapes,
    reading_header,
    recurrent_shapes,
    stored_settings,
)
from seqsmith.tasks.segmenter.data import TAGS

MOST_TAGS = 2000  # a CRF's work grows with their square
# A ranker's encoding: the terms of the bilinear similarity, then those of the hidden layer.
SIMILARITY_TERMS, JOINT_UNITS = 32, 32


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
    def of(cls, settings: LabellingSettings) -> Self:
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
class LabellingSpec:
    task: str
    architecture: Architecture
    features: Features
    labels: tuple[str, ...] = ()  # none in a ranker
    vector_width: int = 0
    scheme: Scheme = "plain"
    column: str = "upos"  # of CoNLL-U
    phrases: tuple[str, ...] = ()  # a segmenter's dictionary, or stop words
    usual_length: float = 1.0  # of a ranker's candidates
    # The settings by which training read its files. Only written: `eval` looks in the header.
    reading: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def heads(self) -> dict[str, int]:
        """Each last layer's outputs."""
        if self.task == "ranker":
            return dict.fromkeys(("query", "candidate"), SIMILARITY_TERMS + JOINT_UNITS)
        return {"output": len(self.labels)}

    def encoder_shapes(self) -> Shapes:
        shape = self.architecture
        shapes = shape.body_shapes(self.vector_width) | {"embedding": (len(self.features), shape.embedding)}
        if self.vector_width:
            shapes["vectors"] = (len(self.features.vector_words) + 1, self.vector_width)
        for name, outputs in self.heads.items():
            shapes |= linear_shapes(f"{name}.", outputs, shape.outputs)
        return shapes

    def shapes(self) -> Shapes:
        shapes = self.encoder_shapes()
        if self.task == "ranker":
            shapes["rarity"] = (len(self.features),)
            shapes |= {"joint": (JOINT_UNITS, 1 + OVERLAPS), "verdict": (JOINT_UNITS + OVERLAPS + 2,)}
        elif not self.architecture.pool:
            shapes["transitions"] = (len(self.labels) + 1,) * 2
        return shapes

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

    def to_header(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(self).items() if value or name != "reading"},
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
        shape, pooled = spec.architecture, task in ("classifier", "ranker")
        faults = {
            "task": spec.task != task,
            "architecture": bool(shape.pool) != pooled or not (shape.layers or (shape.widths and pooled)),
            "labels": len(set(spec.labels)) != len(spec.labels)
            or bool(spec.labels) == (task == "ranker")
            or (not pooled and len(spec.labels) > MOST_TAGS)
            or (task == "segmenter" and (spec.labels, spec.scheme) != (TAGS, "bioes")),
            "features": (task == "segmenter" and spec.features.unit != "char")
            or not isinstance(header["features"]["spacing"], bool),
            "vector_width": type(spec.vector_width) is not int
            or bool(spec.vector_width) != bool(spec.features.vector_words),
            "scheme": spec.scheme not in typing.get_args(Scheme),
            "column": not isinstance(spec.column, str) or spec.column not in CONLLU_COLUMNS,
            "usual_length": type(spec.usual_length) not in (int, float)
            or not 1e-6 < spec.usual_length < 1e12,
        }
        if fault := next((name for name, wrong in faults.items() if wrong), None):
            raise ModelError(f"its header's {fault!r} does not suit a {task}")
        check_header(header)
        return spec
