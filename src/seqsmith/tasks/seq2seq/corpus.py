"""From pairs to arrays: splits them, learns each side's vocabulary, and encodes them."""

import dataclasses
import functools
import hashlib
import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.reader import read_valid
from seqsmith.data.records import Reading, kept
from seqsmith.data.scratch import (
    Spooled,
    batched,
    column,
    concatenated,
    first_rows,
    in_blocks,
    occurrences,
    rows_of,
    select,
)
from seqsmith.data.sources import Source, counted
from seqsmith.data.tokenizers import UNIT_NOUNS, Unit
from seqsmith.errors import DataError, flag, warn
from seqsmith.tasks.model import Longs, Model, Sequences
from seqsmith.tasks.seq2seq.data import Pair, PairReader
from seqsmith.tasks.seq2seq.images import ImagePixels, are_images, locate, read_image
from seqsmith.tasks.seq2seq.misalignment import Floats, warn_of_misalignment
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import (
    Side,
    decomposing_helps,
    detect_unit,
    learn_side,
    loses_words,
    positions_of,
    rows_with_unknown,
)
from seqsmith.training.job import Job

# The share of the sources; the fewest that can spare enough to validate on; the most to validate on.
_HELD_OUT = 0.05, 100, 1000
_SYMBOLS_SHOWN = 16


class Pairs(NamedTuple):
    items: Sequence[Pair]
    form: str
    misaligned: bool


def read_pairs(data: Source, reading: Reading | None = None) -> Pairs:
    reader = PairReader(data, reading)
    items = Spooled(reader)
    if any(column(items, "features")):
        first = next(pair for pair in items if pair.features)
        raise DataError(
            f"{first.place}: the target depends on the features {first.features!r:.40}, which a model cannot "
            "be given apart. Join them to the source or, to ignore them, give --source-column and "
            "--target-column"
        )
    misaligned = not are_images(column(items, "source")) and warn_of_misalignment(items)
    return Pairs(items, reader.form, misaligned)


@dataclasses.dataclass(frozen=True)
class Examples:
    pairs: Sequence[Pair]
    sources: Sequences
    targets: Sequences

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def sizes(self) -> Floats:
        """What each pair counts for in --batch-tokens."""
        return (positions_of(self.sources) + self.targets.lengths) / 2

    def input(self, row: int) -> Any:
        """The source, as `predict` takes it."""
        if self.sources.values.ndim == 1:
            return self.pairs[row].source
        end = self._source_ends[row]
        return ImagePixels(self.sources.values[end - self.sources.lengths[row] : end])

    @functools.cached_property
    def _source_ends(self) -> Longs:
        return np.cumsum(self.sources.lengths)

    def select(self, wanted: NDArray[np.bool_]) -> "Examples":
        def of(side: Sequences) -> Sequences:
            blocks = zip(in_blocks(side.values), in_blocks(np.repeat(wanted, side.lengths)), strict=True)
            return Sequences(concatenated([values[own]] for values, own in blocks)[0], side.lengths[wanted])

        return Examples(select(self.pairs, wanted), of(self.sources), of(self.targets))


class PairCorpus:
    """The training and validation examples, and the two sides' vocabularies. `chosen` names their units."""

    def __init__(self, job: Job, settings: Seq2SeqSettings, parent: Model[Any, Any] | None) -> None:
        self._settings, self._min_count, self.misaligned = settings, job.rules.min_count, False
        data, valid = apart(job.data, job.valid, job.rules)
        everything, self._form = self._read(data)
        valid_pairs = (
            read_valid(lambda source: self._read(source, is_valid=True)[0], valid, data) if valid else []
        )
        unit = settings.source_unit
        images = unit == "image" if unit else are_images(column(everything, "source"))

        header = parent.file.header if parent else None
        self.holdout = Holdout(settings.holdout, job.rules, header, has_valid=bool(valid))
        is_seen, is_held = self._split(everything, valid_pairs, images, job.rules.split == "content")
        seen = select(everything, is_seen)

        self.source = None if images else self._learn("source", everything, seen, parent)
        self.target = self._learn("target", everything, seen, parent, spelt=images)
        self.chosen: dict[str, Any] = {"target_unit": self.target.unit}
        if self.source:
            self.chosen |= {"source_unit": self.source.unit, "decompose": self.source.decompose}
        else:
            self.chosen |= {"source_unit": "image", "image_height": settings.image_height or BAND_HEIGHT}
        self._settings = dataclasses.replace(settings, **self.chosen)

        self.train, fits = self._encode(select(everything, is_seen | is_held))
        self.valid = self._encode(valid_pairs)[0] if valid_pairs else None
        is_held = is_held[is_seen | is_held][fits]
        if is_held.all():  # the rest was too long
            self.holdout.share = 0.0
        elif is_held.any():
            self.train, self.valid = self.train.select(~is_held), self.train.select(is_held)
        if self.valid:  # validation looks them up one by one
            self.valid = dataclasses.replace(self.valid, pairs=Spooled(self.valid.pairs, chunk=1))
        self._warn_of_unknown("source", self.source, self.train.sources)
        self._warn_of_unknown("target", self.target, self.train.targets)

    @property
    def symbol_counts(self) -> tuple[int, int]:
        return len(self.source or ()), len(self.target)

    @property
    def has_sentences(self) -> bool:
        """As targets, rather than words or short strings, of which the whole must be right."""
        return self.target.unit in ("word", "subword")

    def target_counts(self) -> Longs:
        return occurrences(self.train.targets.values, len(self.target))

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
        images = f"images, {self._settings.image_height} pixels high"
        return [
            self._form,
            f"training on {counted(len(self.train), 'pair')}; {held_out}",
            f"source: {_describe(self.source) if self.source else images}; target: {_describe(self.target)}",
            f"example: {_shown(self.source, first.source)} -> {_shown(self.target, first.target)}",
        ]

    def _read(self, data: Source, is_valid: bool = False) -> tuple[Sequence[Pair], str]:
        reading = Reading.of(**vars(self._settings))
        found = read_pairs(data, reading.validation if is_valid else reading)
        self.misaligned |= found.misaligned
        return found.items, found.form

    def _split(
        self, pairs: Sequence[Pair], valid: Sequence[Pair], images: bool, by_content: bool
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which pairs to train on, and to validate on. The variants of a source stay together."""
        owners, numbers = first_rows(column(pairs, "source")), np.arange(len(pairs))
        if by_content:  # the last pair of a source stands for it, and otherwise the first one's position
            lasts = np.zeros_like(owners)
            np.maximum.at(lasts, owners, numbers)
            owners = lasts[owners]
        input_of = _image_digest if images else attrgetter("source")
        seen, held = self.holdout.split(select(pairs, owners == numbers), input_of, *_HELD_OUT, valid=valid)
        return np.isin(owners, rows_of(seen)), np.isin(owners, () if valid else rows_of(held))

    def _learn(
        self,
        name: str,
        pairs: Sequence[Pair],
        seen: Sequence[Pair],
        parent: Model[Any, Any] | None,
        spelt: bool = False,
    ) -> Side:
        """The source's or the target's side. Its unit suits all `pairs`; its symbols are those of `seen`."""
        settings, given = self._settings, getattr(self._settings, f"{name}_unit")
        texts, seen_texts = column(pairs, name), column(seen, name)
        inherited = getattr(parent.spec, name) if parent else None

        def learn(unit: Unit) -> Side:
            decompose = name == "source" and settings.decompose
            if decompose is None:
                decompose = unit == "char" and decomposing_helps(texts)
            size, rows = settings.vocabulary_size, (f"{pair.source}\0{pair.target}" for pair in seen)
            return learn_side(seen_texts, unit, decompose, size, inherited, self._min_count, rows)

        side = learn(given or detect_unit(texts, spelt))
        if not given and loses_words(side, seen_texts):
            side = learn(detect_unit(texts, spelt, symbols=False))
        return side

    def _encode(self, pairs: Sequence[Pair]) -> tuple[Examples, NDArray[np.bool_]]:
        """Those that are not too long, and which of the pairs they are."""
        height, longest = self._settings.image_height, self._settings.longest
        if self.source:
            parts = map(self.source.encode, batched(column(pairs, "source")))
        else:
            images = (read_image(locate(pair.source, pair.file), height, pair.place) for pair in pairs)
            parts = map(Sequences.of, batched(images))
        sources = Sequences(*concatenated(parts))
        targets = Sequences(*concatenated(map(self.target.encode, batched(column(pairs, "target")))))
        examples = Examples(pairs, sources, targets)
        # --longest does not count the end symbol.
        fits = np.maximum(positions_of(sources) - bool(self.source), targets.lengths - 1) <= longest
        if fits.all():
            return examples, fits
        deque(kept(zip(pairs, fits, strict=True), f"longer than --longest {longest}"), 0)  # for its warning
        return examples.select(fits), fits

    def _warn_of_unknown(self, name: str, side: Side | None, encoded: Sequences) -> None:
        if side and len(rows := rows_with_unknown(encoded)):
            warn(
                f"the {name}s of {counted(len(set(rows)), 'pair')} lose {counted(len(rows), 'rare word')} "
                "to the unknown symbol; the first is at "
                f"{self.train.pairs[rows[0]].place}. To keep them, use {flag(f'{name}_unit')} char or subword"
            )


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
    pieces = side.native.pieces(text)
    shown = " ".join(
        repr(piece.strip() if side.unit == "symbols" else piece) for piece in pieces[:_SYMBOLS_SHOWN]
    )
    return shown + " ..." * (len(pieces) > _SYMBOLS_SHOWN)
