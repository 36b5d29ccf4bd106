"""What a sequence-to-sequence model's file says about it, and the tensors that this implies."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from seqsmith.errors import ModelError
from seqsmith.runtime.common import (
    NORMALISATION,
    Shapes,
    check_header,
    linear_shapes,
    reading_header,
    recurrent_shapes,
    stored_settings,
)
from seqsmith.settings.seq2seq import BAND_HEIGHT, MOST_SYMBOLS, Arch, SearchSettings, Seq2SeqSettings
from seqsmith.text.sides import Side

LENGTH_MARGIN = 10
_DECODING = ("beam", "length_penalty")
_WIDEST_DEFAULT_BEAM = 64


class Stage(NamedTuple):
    """A 3×3 convolution, a ReLU and a pool. native/seq2seq/images.cpp has the same list."""

    widening: int  # its channels, as a multiple of the first stage's
    pool: tuple[int, int]  # width, height
    average: bool


STAGES = (Stage(1, (2, 2), False), Stage(2, (2, 2), False), Stage(4, (1, 2), True), Stage(4, (1, 1), True))
BAND_FEATURES = 4 * 4  # the rows that are left of a band × the last widening


@dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name, or 0 where that does not apply."""

    arch: Arch
    hidden: int
    embedding: int
    layers: int
    encoder_layers: int
    heads: int = 0
    feed_forward: int = 0
    input_feeding: bool = False
    image_height: int = 0
    channels: int = 0

    @classmethod
    def of(cls, settings: Seq2SeqSettings) -> Self:
        values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in values.items() if value})

    def as_settings(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}

    @property
    def bands(self) -> int:
        return self.image_height // BAND_HEIGHT

    def shapes(self, source_symbols: int, target_symbols: int) -> Shapes:
        source = (
            self._image_shapes() if self.image_height else {"source.weight": (source_symbols, self.embedding)}
        )
        body = self._transformer_shapes() if self.arch == "transformer" else self._recurrent_shapes()
        return source | body | linear_shapes("target.", target_symbols, self.embedding)

    def _image_shapes(self) -> Shapes:
        shapes = linear_shapes("source.projection.", self.embedding, BAND_FEATURES * self.channels)
        shapes["source.bands"] = (self.bands, self.embedding)
        widths = [1, *(stage.widening * self.channels for stage in STAGES)]
        for depth in range(len(STAGES)):
            shapes |= linear_shapes(f"source.convolutions.{depth}.", widths[depth + 1], 9 * widths[depth])
        return shapes

    def _recurrent_shapes(self) -> Shapes:
        hidden, embedding = self.hidden, self.embedding
        layers = [
            (f"encoder.layers.{depth}.{direction}.", hidden if depth else embedding, hidden // 2)
            for depth in range(self.encoder_layers)
            for direction in ("ahead", "back")
        ]
        first_inputs = embedding * (1 + self.input_feeding)
        layers += [
            (f"decoder.layers.{depth}.", 2 * hidden if depth else first_inputs, hidden)
            for depth in range(self.layers)
        ]
        shapes = linear_shapes("decoder.bridge.", self.layers * hidden, hidden)
        shapes |= linear_shapes("decoder.keys.", self.layers * hidden, hidden, bias=False)
        shapes |= linear_shapes("decoder.readout.", embedding, 2 * hidden)
        for prefix, inputs, units in layers:
            shapes |= recurrent_shapes(prefix, self.arch, inputs, units)
        return shapes

    def _transformer_shapes(self) -> Shapes:
        width = self.hidden
        shapes = linear_shapes("decoder.keys.", 2 * self.layers * width, width, bias=False)
        norms = ["encoder.norm.", "decoder.norm."]
        blocks = {"attention": (3 * width, width), "feed": (self.feed_forward, self.feed_forward)}
        stacks = {
            "encoder": (self.encoder_layers, blocks),
            "decoder": (self.layers, blocks | {"source": (width, width)}),
        }
        for stack, (layers, own_blocks) in stacks.items():
            for depth in range(layers):
                for block, (projected, inner) in own_blocks.items():
                    prefix = f"{stack}.layers.{depth}.{block}."
                    shapes |= linear_shapes(f"{prefix}inward.", projected, width, bias=block == "feed")
                    shapes |= linear_shapes(f"{prefix}outward.", width, inner, bias=False)
                    norms.append(f"{prefix}norm.")
        return shapes | {prefix + name: (width,) for prefix in norms for name in ("weight", "bias")}


@dataclass(frozen=True)
class Seq2SeqSpec:
    architecture: Architecture
    source: Side | None  # None for images
    target: Side
    length_ratio: float  # an output may have this many symbols for each position of its source, and a margin
    decoding: SearchSettings
    # The columns that training chose. Only written: `eval` looks in the header.
    reading: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def symbol_counts(self) -> tuple[int, int]:
        return len(self.source or ()), len(self.target)

    def longest_output(self, positions: int) -> int:
        return min(math.ceil(self.length_ratio * positions) + LENGTH_MARGIN, MOST_SYMBOLS)

    def to_header(self) -> dict[str, Any]:
        return {
            "task": "seq2seq",
            "architecture": self.architecture.as_settings(),
            "source": self.source.to_json() if self.source else {"unit": "image"},
            "target": self.target.to_json(),
            "normalisation": NORMALISATION,
            "length_ratio": self.length_ratio,
            **({"reading": self.reading} if self.reading else {}),
            "decoding": {name: getattr(self.decoding, name) for name in _DECODING},
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        with reading_header():
            sizes = stored_settings(Seq2SeqSettings, header["architecture"], Architecture.__match_args__)
            spec = cls(
                Architecture.of(Seq2SeqSettings(**sizes)),
                None if header["source"] == {"unit": "image"} else Side.from_json(header["source"]),
                Side.from_json(header["target"]),
                header["length_ratio"],
                SearchSettings(**stored_settings(SearchSettings, header["decoding"], _DECODING)),
            )
        shape = spec.architecture
        if (shape.arch == "transformer") != bool(shape.heads and shape.feed_forward):
            raise ModelError("its architecture lacks a size")
        if (spec.source is None) != bool(shape.image_height) or bool(shape.image_height) != bool(
            shape.channels
        ):
            raise ModelError("its header does not say rightly whether it reads images")
        if type(spec.length_ratio) not in (int, float) or not 0 <= spec.length_ratio <= MOST_SYMBOLS:
            raise ModelError("its length ratio is out of range")
        if spec.decoding.beam is None or spec.decoding.length_penalty is None:
            raise ModelError("its decoding defaults are incomplete")
        if spec.decoding.beam > _WIDEST_DEFAULT_BEAM:
            raise ModelError(f"its default beam is wider than {_WIDEST_DEFAULT_BEAM}")
        check_header(header)
        return spec
