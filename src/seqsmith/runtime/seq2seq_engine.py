"""Turns a sequence-to-sequence model's inputs into what the native searches read."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.errors import DataError
from seqsmith.machine import select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.runtime.common import native_tensors
from seqsmith.runtime.seq2seq_spec import Seq2SeqSpec
from seqsmith.settings.seq2seq import MOST_SYMBOLS
from seqsmith.text.examples import one_line
from seqsmith.text.images import POSITION_WIDTH, Pixels, as_ink, locate, read_image

Longs = NDArray[np.int64]


class Engine(Protocol):
    def read(self, sources: NDArray[Any], lengths: Longs) -> _core.Reading:
        """The fields of `Sequences`."""


class Sequences(NamedTuple):
    """End to end: ids [symbols], or the columns of images [columns, height]."""

    values: NDArray[Any]
    lengths: Longs

    @classmethod
    def of(cls, parts: Sequence[NDArray[Any]]) -> "Sequences":
        return cls(np.concatenate(parts), np.array([len(part) for part in parts], np.int64))

    @property
    def positions(self) -> Longs:
        """Of each sequence; for an image, in each band."""
        return self.lengths // POSITION_WIDTH if self.values.ndim > 1 else self.lengths

    def parts(self) -> list[NDArray[Any]]:
        return np.split(self.values, np.cumsum(self.lengths)[:-1])


@dataclasses.dataclass(frozen=True)
class Ink:
    """An image that has been read already, at the model's height."""

    pixels: Pixels


def native_engine(spec: Seq2SeqSpec, file: ModelFile) -> Engine:
    select_kernels()
    shapes = spec.architecture.shapes(*spec.symbol_counts)
    file.check_tensors(shapes)
    sizes = dataclasses.asdict(spec.architecture)
    return _core.Seq2Seq(
        *native_tensors(file, shapes),
        *spec.symbol_counts,
        _core.Cell.__members__.get(sizes.pop("arch")),
        **sizes,
    )


def as_input(spec: Seq2SeqSpec, item: object, place: str) -> Any:
    """A normalised line or, for a model of images, pixels. Either may be empty."""
    height = spec.architecture.image_height
    if isinstance(item, str) and not (height and item.strip()):
        return one_line(item)
    if height and isinstance(item, str | os.PathLike):
        return read_image(locate(os.fspath(item).strip(), None), height, place)
    if isinstance(item, Ink):
        return item.pixels
    pillow = sys.modules.get("PIL.Image")
    if height and pillow and isinstance(item, pillow.Image):
        return as_ink(item, height) if item.width and item.height else ""
    raise DataError(
        f"{place} is of type {type(item).__name__}; give {'paths or Pillow images' if height else 'strings'}"
    )


def encode_inputs(spec: Seq2SeqSpec, inputs: Sequence[Any]) -> tuple[Sequences, list[bool]]:
    """Of inputs that are not empty. Also says which were cut to the most symbols that a model reads."""
    sources = Sequences(*spec.source.encode(inputs)) if spec.source else Sequences.of(inputs)
    cut = [positions > MOST_SYMBOLS + 1 for positions in sources.positions.tolist()]
    if any(cut):
        # The last position stays: a model has never read a text that lacks its end symbol.
        unit = 1 if spec.source else POSITION_WIDTH
        sources = Sequences.of(
            [np.delete(part, np.s_[MOST_SYMBOLS * unit : -unit], 0) for part in sources.parts()]
        )
    return sources, cut
