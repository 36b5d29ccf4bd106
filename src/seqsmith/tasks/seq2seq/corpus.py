"""A sequence-to-sequence task's data as arrays, split into a training and a validation part."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import warn
from seqsmith.job import Job
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.runtime.seq2seq_engine import Sequences
from seqsmith.settings.seq2seq import BAND_HEIGHT, Seq2SeqSettings
from seqsmith.text.examples import keep
from seqsmith.text.holdout import Holdout, apart
from seqsmith.text.images import are_images, locate, read_image
from seqsmith.text.pairs import Pair, read_pairs
from seqsmith.text.sides import Side, decomposing_helps, detect_unit, learn_side
from seqsmith.text.sources import counted
from seqsmith.text.units import UNIT_NOUNS, UNKNOWN
from seqsmith.text.whole_files import read_valid
from seqsmith.training.recipe import with_defaults

# The share of the sources; the fewest that can spare enough to judge a model by; the most to validate on.
_HELD_OUT = 0.05, 100, 1000
_SYMBOLS_SHOWN = 16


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
        pairs, self._form = read_pairs(data, *how)
        self.settings = settings = _with_units(settings, pairs)
        valid_pairs = (
            read_valid(lambda source: read_pairs(source, *how).items, valid, data) if valid else None
        )
        self.holdout = Holdout(
            settings.holdout, rules, parent.file.header if parent else None, has_valid=bool(valid)
        )
        # Sources rather than pairs, so that the variants of a word stay together.
        sources = list({pair.source: pair for pair in pairs}.values())
        input_of = _image_digest if settings.source_unit == "image" else attrgetter("source")
        kept, held = (
            {pair.source for pair in part} for part in self.holdout.split(sources, input_of, *_HELD_OUT)
        )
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
