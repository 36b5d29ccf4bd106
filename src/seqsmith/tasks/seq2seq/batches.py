"""Pairs as arrays, their split and batches, and the random distortion of images."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.examples import keep, read_valid
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.sources import Source, counted
from seqsmith.data.tokenizers import UNIT_NOUNS, UNKNOWN
from seqsmith.errors import warn
from seqsmith.nn.ops import IGNORE
from seqsmith.tasks.batching import BUCKET_GROWTH, Arrays, Buckets, Padder
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.seq2seq.data import Pair, read_pairs
from seqsmith.tasks.seq2seq.images import are_images, locate, read_image
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import Side, decomposing_helps, detect_unit, learn_side
from seqsmith.training.job import Job
from seqsmith.training.recipe import with_defaults

# The share of the sources; the fewest that can spare enough to judge a model by; the most to validate on.
_HELD_OUT = 0.05, 100, 1000
_SYMBOLS_SHOWN = 16

# Widths of images are rounded up to this: PyTorch prepares its convolutions anew for each shape.
_WIDTH_STEP = 16

_WOBBLE_SPACING = 8  # pixels between the points that move independently


@dataclass(frozen=True)
class Examples:
    pairs: list[Pair]
    sources: Sequences
    targets: Sequences

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def sizes(self) -> NDArray[np.float64]:
        """What each pair counts for in --batch-tokens."""
        return (self.sources.positions + self.targets.lengths) / 2

    def select(self, wanted: Sequence[bool]) -> "Examples":
        flags = np.asarray(wanted)
        sources, targets = (
            Sequences(side.values[np.repeat(flags, side.lengths)], side.lengths[flags])
            for side in (self.sources, self.targets)
        )
        return Examples(list(compress(self.pairs, wanted)), sources, targets)


class PairCorpus:
    def __init__(self, job: Job, settings: Seq2SeqSettings, parent: Seq2SeqModel | None) -> None:
        rules, base = job.rules, parent.spec if parent else None
        data, valid = apart(job.data, job.valid, rules)
        how = (settings.encoding, settings.source_column, settings.target_column)
        pairs, self._form, self.misaligned = read_pairs(data, *how)
        self.settings = settings = _with_units(settings, pairs)

        def read_validation(source: Source) -> list[Pair]:
            found = read_pairs(source, *how)
            self.misaligned |= found.misaligned
            return found.items

        valid_pairs = read_valid(read_validation, valid, data) if valid else None
        self.holdout = Holdout(
            settings.holdout, rules, parent.file.header if parent else None, has_valid=bool(valid)
        )
        # Sources rather than pairs, so that the variants of a word stay together.
        sources = list({pair.source: pair for pair in pairs}.values())
        input_of = _image_digest if settings.source_unit == "image" else attrgetter("source")
        parts = self.holdout.split(sources, input_of, *_HELD_OUT, valid=valid_pairs or ())
        kept, held = ({pair.source for pair in part} for part in (parts[0], [] if valid else parts[1]))
        pairs = [pair for pair in pairs if pair.source in kept or pair.source in held]
        seen = [pair for pair in pairs if pair.source not in held]

        size, rows = settings.vocabulary_size, [f"{pair.source}\0{pair.target}" for pair in seen]
        self.target = learn_side(
            [pair.target for pair in seen],
            settings.target_unit,
            False,
            size,
            base.target if base else None,
            rules.min_count,
            rows,
        )
        self.source: Side | None = None
        if settings.source_unit != "image":
            texts = [pair.source for pair in seen]
            self.source = learn_side(
                texts,
                settings.source_unit,
                settings.decompose,
                size,
                base.source if base else None,
                rules.min_count,
                rows,
            )
        self.train = self._encode(pairs)
        self.valid = self._encode(valid_pairs) if valid_pairs else None
        flags = [pair.source in held for pair in self.train.pairs]
        if any(flags) and not all(flags):  # either part may have been too long
            self.train, self.valid = self.train.select([not flag for flag in flags]), self.train.select(flags)
        elif any(flags):
            self.holdout.share = 0.0

    def fingerprint(self) -> str:
        """Of the parsed data, however and wherever it was stored."""
        digest = hashlib.sha256(
            json.dumps([side.to_json() for side in (self.source, self.target) if side]).encode()
        )
        for examples in filter(None, (self.train, self.valid)):
            for array in (*examples.sources, *examples.targets):
                digest.update(array.data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        first = self.train.pairs[0]
        held_out = self.holdout.describe(counted(len(self.valid), "pair") if self.valid else None)
        images = f"images, {self.settings.image_height} pixels high"
        return [
            self._form,
            f"training on {counted(len(self.train), 'pair')}; {held_out}",
            f"source: {_describe(self.source) if self.source else images}; target: {_describe(self.target)}",
            f"example: {_shown(self.source, first.source)} -> {_shown(self.target, first.target)}",
        ]

    def _encode(self, pairs: list[Pair]) -> Examples:
        if self.source:
            sources = Sequences(*self.source.encode([pair.source for pair in pairs]))
        else:
            height = self.settings.image_height
            sources = Sequences.of(
                [read_image(locate(pair.source, pair.file), height, pair.place) for pair in pairs]
            )
        targets = Sequences(*self.target.encode([pair.target for pair in pairs]))
        longest = self.settings.longest  # which does not count the end symbol
        examples = Examples(pairs, sources, targets)
        fits = (np.maximum(sources.positions - bool(self.source), targets.lengths - 1) <= longest).tolist()
        if not all(fits):
            keep(pairs, fits, f"longer than --longest {longest}")
            examples = examples.select(fits)
        unknown = np.mean(examples.targets.values == UNKNOWN)
        if unknown > 0.1 and self.target.unit == "word":
            warn(f"{unknown:.0%} of the targets' symbols are unknown; try --target-unit subword")
        return examples


def _with_units(settings: Seq2SeqSettings, pairs: Sequence[Pair]) -> Seq2SeqSettings:
    sources, targets = [pair.source for pair in pairs], [pair.target for pair in pairs]
    settings = with_defaults(settings, source_unit="image" if are_images(sources) else detect_unit(sources))
    if settings.source_unit == "image":
        return with_defaults(settings, target_unit=detect_unit(targets, spelt=True), image_height=BAND_HEIGHT)
    decompose = settings.source_unit == "char" and decomposing_helps(sources)
    return with_defaults(settings, target_unit=detect_unit(targets), decompose=decompose)


def _image_digest(pair: Pair) -> str:
    """Copies of an image have different names."""
    with suppress(OSError, ValueError):  # reading its pixels names the fault
        if (path := locate(pair.source, pair.file)).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return pair.source


def _describe(side: Side) -> str:
    spaced, decomposed = " between spaces" * (side.unit == "symbols"), ", decomposed" * side.decompose
    size = len(side) - 2  # without the unknown and the end
    return counted(size, UNIT_NOUNS[side.unit]) + spaced + decomposed


def _shown(side: Side | None, text: str) -> str:
    if side is None:
        return repr(text)
    pieces = side.pieces(text)
    shown = " ".join(
        repr(piece.strip() if side.unit == "symbols" else piece) for piece in pieces[:_SYMBOLS_SHOWN]
    )
    return shown + " ..." * (len(pieces) > _SYMBOLS_SHOWN)


class Cutter:
    """Makes the arrays of a batch: `source`, its `lengths`, and `target`, which is padded with IGNORE."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._sources, self._targets = Padder(examples.sources, 0), Padder(examples.targets, IGNORE)

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`."""
        sources, targets = self._examples.sources, self._examples.targets
        steps = int(sources.lengths[pad_as].max())
        if sources.values.ndim > 1:
            steps = math.ceil(steps / _WIDTH_STEP) * _WIDTH_STEP
        return {
            "source": self._sources.take(rows, steps),
            "lengths": sources.lengths[rows],
            "target": self._targets.take(rows, int(targets.lengths[pad_as].max())),
        }


class Batches:
    def __init__(self, examples: Examples, settings: Seq2SeqSettings, *, fixed_shapes: bool) -> None:
        self._cutter, self._fixed_shapes = Cutter(examples), fixed_shapes
        # Convolutions cost as much on padding as on ink, so images are sorted more finely.
        growth = BUCKET_GROWTH if examples.sources.values.ndim == 1 else math.sqrt(BUCKET_GROWTH)
        self._buckets = Buckets(examples.sizes, settings.batch, settings.batch_tokens, settings.seed, growth)
        self.steps_per_epoch = self._buckets.steps_per_epoch

    def batch(self, step: int) -> Arrays:
        rows, bucket = self._buckets.rows(step)
        return self._cutter.take(rows, bucket if self._fixed_shapes else rows)


def distort(
    pixels: NDArray[np.uint8], widths: Longs, strength: float, generator: np.random.Generator
) -> NDArray[np.float32]:
    """[images, width, height] from 0 to 255 -> the same. Each image stays within its own width."""
    count, width, height = pixels.shape

    def uniform(limit: float, *shape: int) -> Tensor:
        values = generator.uniform(-limit, limit, (count, *(shape or (1, 1))))
        return torch.from_numpy(values.astype(np.float32)) * strength

    x = torch.arange(width)[None, :, None] + 0.5
    y = torch.arange(height)[None, None, :] + 0.5 - height / 2
    middle = torch.from_numpy(widths)[:, None, None] / 2
    knots = uniform(1.1, 2, width // _WOBBLE_SPACING + 2, height // _WOBBLE_SPACING + 1)
    wobble = F.interpolate(knots, (width, height), mode="bilinear", align_corners=True)
    # Where each pixel is taken from. Along the line it only shrinks, so that no letter is pushed out.
    from_x = (
        middle
        + (x - middle) * (1 + uniform(0.15).abs())
        + y * uniform(0.25 * BAND_HEIGHT / height)
        + wobble[:, 0]
    )
    from_y = y * uniform(0.18).exp() + uniform(2.0) + uniform(1.5) * (x - middle) / middle + wobble[:, 1]
    grid = torch.stack([2 * from_y / height, 2 * from_x / width - 1], dim=3)
    ink = F.grid_sample(torch.from_numpy(pixels)[:, None] / 255, grid, align_corners=False)

    # A blur and then a curve make strokes thinner or bolder.
    padded = F.pad(ink[:, 0], (1, 1, 1, 1))
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    blurred = (across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]) / 9
    soft = torch.lerp(ink[:, 0], blurred, uniform(1.0).abs().clamp(max=1))
    soft /= soft.amax(dim=(1, 2), keepdim=True).clamp(min=0.5)
    floor = uniform(0.35).clamp(min=0)
    curved = ((soft - floor) / (1 - floor) * (uniform(0.5) + 0.25 * strength).exp()).clamp(0, 1)
    noisy = curved + uniform(0.2).abs() * uniform(1.0, width, height)
    return (noisy.clamp(0, 1) * 255).numpy()
