"""From pairs to arrays: splits them, learns each side's vocabulary, and encodes them."""

import dataclasses
import functools
import hashlib
import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.conditions import Symbol, columns_of, learn_conditions, symbols_of
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.reader import read_valid
from seqsmith.data.records import Reading, kept
from seqsmith.data.scratch import (
    Spooled,
    batched,
    column,
    concatenated,
    distinct,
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
from seqsmith.tasks.seq2seq.casing import cases_of
from seqsmith.tasks.seq2seq.data import Pair, PairReader
from seqsmith.tasks.seq2seq.edits import Aligner, are_copied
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
    sample_of,
)
from seqsmith.training.job import Job

# The share of the sources; the fewest that can spare enough to validate on; the most to validate on.
_HELD_OUT = 0.05, 100, 1000
_SYMBOLS_SHOWN = 16
_CASES_COUNTED = 5000
MOST_CELLS, MOST_SYMBOL_PAIRS = 2e9, 4e6  # for the aligner

Teaching = Callable[[Sequence[Pair]], Iterable[Pair]]  # makes further pairs, given those to train on


class Pairs(NamedTuple):
    items: Sequence[Pair]
    form: str
    misaligned: bool


def read_pairs(data: Source, reading: Reading | None = None, conditions: int | None = None) -> Pairs:
    """See PairReader for `conditions`."""
    reader = PairReader(data, reading, conditions)
    items = Spooled(reader)
    misaligned = not are_images(column(items, "source")) and warn_of_misalignment(items)
    return Pairs(items, reader.form, misaligned)


@dataclasses.dataclass(frozen=True)
class Examples:
    pairs: Sequence[Pair]
    sources: Sequences
    targets: Sequences
    conditions: Sequences | None = None  # their ids

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def sizes(self) -> Floats:
        """What each pair counts for in --batch-tokens."""
        return (positions_of(self.sources) + self.targets.lengths) / 2

    def input(self, row: int) -> Any:
        """The source, as `predict` takes it."""
        if self.sources.values.ndim == 1:
            return self.pairs[row].input if self.conditions else self.pairs[row].source
        end = self._source_ends[row]
        return ImagePixels(self.sources.values[end - self.sources.lengths[row] : end])

    def shown(self, row: int) -> str:
        """The source, with any condition."""
        return self.pairs[row].input.replace("\t", "  ") if self.conditions else self.pairs[row].source

    @functools.cached_property
    def _source_ends(self) -> Longs:
        return np.cumsum(self.sources.lengths)

    def select(self, wanted: NDArray[np.bool_]) -> "Examples":
        def of(side: Sequences) -> Sequences:
            blocks = zip(in_blocks(side.values), in_blocks(np.repeat(wanted, side.lengths)), strict=True)
            return Sequences(concatenated([values[own]] for values, own in blocks)[0], side.lengths[wanted])

        conditions = self.conditions and of(self.conditions)
        return Examples(select(self.pairs, wanted), of(self.sources), of(self.targets), conditions)


class PairCorpus:
    """The training and validation examples, and the two sides' vocabularies. `chosen` names their units."""

    def __init__(
        self,
        job: Job,
        settings: Seq2SeqSettings,
        parent: Model[Any, Any] | None,
        teach: Teaching | None = None,
    ) -> None:
        self._settings, self._rules, self.misaligned = settings, job.rules, False
        data, valid = apart(job.data, job.valid, job.rules)
        inherited = parent.spec.conditions if parent else ()
        self._columns = (
            None
            if settings.condition_column or (job.rules.finds_conditions and not parent)
            else columns_of(inherited)
        )
        everything, self._form = self._read(data)
        self.conditions = self._learn_conditions(everything, inherited, has_parent=bool(parent))
        self._columns = columns_of(self.conditions)
        valid_pairs = (
            read_valid(lambda source: self._read(source, is_valid=True)[0], valid, data) if valid else []
        )
        unit = settings.source_unit
        images = unit == "image" if unit else are_images(column(everything, "source"))

        header = parent.file.header if parent else None
        self.holdout = Holdout(settings.holdout, job.rules, header, has_valid=bool(valid))
        is_seen, is_held = self._split(everything, valid_pairs, images, job.rules.split == "content")
        if images and self.conditions:
            raise DataError(
                "a model of images takes no conditions. To ignore them, give --source-column and "
                "--target-column"
            )
        seen, self._taught = select(everything, is_seen), 0
        if teach:
            taught = self._new_inputs(teach(seen), chain(select(everything, ~is_seen), valid_pairs))
            self._taught, everything = len(taught), Spooled(chain(everything, taught))
            is_seen = np.append(is_seen, np.ones(len(taught), bool))
            is_held = np.append(is_held, np.zeros(len(taught), bool))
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
        self.cases = (
            tuple(
                dict.fromkeys(
                    cases_of(sample_of(column(seen, "source"), _CASES_COUNTED))
                    + (parent.spec.cases if parent else ())
                )
            )
            if self.source
            else ()
        )
        self.copies = (
            parent.spec.copies
            if parent
            else bool(
                self.source and are_copied(self.source, self.target, self.train.sources, self.train.targets)
            )
        )
        self._warn_of_unknown("source", self.source, self.train.sources)
        self._warn_of_unknown("target", self.target, self.train.targets)

    @property
    def symbol_counts(self) -> tuple[int, int, int]:
        return len(self.source or ()), len(self.target), len(self.conditions)

    @property
    def can_align(self) -> bool:
        """In a few seconds, with a table of modest size."""
        cells = float(self.train.sources.lengths @ self.train.targets.lengths)
        return (
            bool(self.source)
            and cells <= MOST_CELLS
            and math.prod(self.symbol_counts[:2]) <= MOST_SYMBOL_PAIRS
        )

    @functools.cached_property
    def aligner(self) -> Aligner:
        assert self.source
        return Aligner(self.source, self.target, self.copies, self.train.sources, self.train.targets)

    def target_counts(self) -> Longs:
        return occurrences(self.train.targets.values, len(self.target))

    def fingerprint(self) -> str:
        """Of the parsed data, however and wherever it was stored."""
        digest = hashlib.sha256(
            json.dumps([side.to_json() for side in (self.source, self.target) if side]).encode()
        )
        digest.update(json.dumps(self.conditions).encode() * bool(self.conditions))
        for examples in filter(None, (self.train, self.valid)):
            for array in (*examples.sources, *examples.targets, *(examples.conditions or ())):
                digest.update(array.data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        first = self.train.pairs[0]
        held_out = self.holdout.describe(counted(len(self.valid), "pair") if self.valid else None)
        images = f"images, {self._settings.image_height} pixels high"
        taught = f", of which the teacher made {self._taught:,}" * bool(self._taught)
        names = [repr(symbol) for _, symbol in self.conditions]
        listed = ", ".join(names[:_SYMBOLS_SHOWN] + ["..."] * (len(names) > _SYMBOLS_SHOWN))
        return [
            self._form,
            f"training on {counted(len(self.train), 'pair')}{taught}; {held_out}",
            f"source: {_describe(self.source) if self.source else images}; target: {_describe(self.target)}",
            *[f"conditions: {counted(len(names), 'value')}, {listed}"] * bool(names),
            f"example: {_shown(self.source, first.source)} -> {_shown(self.target, first.target)}",
        ]

    def _read(self, data: Source, is_valid: bool = False) -> tuple[Sequence[Pair], str]:
        reading = Reading.of(**vars(self._settings))
        found = read_pairs(data, reading.validation if is_valid else reading, self._columns)
        self.misaligned |= found.misaligned
        return self._with_known_conditions(found.items) if is_valid else found.items, found.form

    def _learn_conditions(
        self, pairs: Sequence[Pair], known: Sequence[Symbol], has_parent: bool
    ) -> tuple[Symbol, ...]:
        conditions, is_asked = (
            distinct(column(pairs, "condition")),
            bool(self._settings.condition_column or known),
        )
        if not is_asked and len(conditions) == 1:
            return ()
        if not any(conditions):
            raise DataError(
                "the data has no conditions. Give a table, and name their column with --condition-column"
            )
        found = learn_conditions(conditions, known)
        if has_parent and columns_of(found) != columns_of(known):
            raise DataError(
                f"the model of --from takes {counted(columns_of(known), 'condition')}; give as many of "
                "--condition-column"
            )
        return found

    def _with_known_conditions(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        if not self.conditions:
            return pairs
        known = set(self.conditions)
        judged = ((pair, symbols_of(pair.condition) <= known) for pair in pairs)
        return Spooled(kept(judged, "with a condition that training lacks", "validation pair"))

    def _new_inputs(self, taught: Iterable[Pair], held: Iterable[Pair]) -> Sequence[Pair]:
        """What is held out stays unseen."""
        keys = {hash(pair.source.casefold()) for pair in held}
        return Spooled(pair for pair in taught if hash(pair.source.casefold()) not in keys)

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
            decompose: bool | None = settings.decompose
            if name == "target":  # in parts like the source, or nothing could be copied
                follows = self._rules.decomposes_targets and self.source and self.source.decompose
                decompose = inherited.decompose if inherited else None if follows else False
            if decompose is None:
                decompose = unit == "char" and decomposing_helps(texts)
            size, rows = settings.vocabulary_size, (f"{pair.source}\0{pair.target}" for pair in seen)
            return learn_side(seen_texts, unit, decompose, size, inherited, self._rules.min_count, rows)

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
        examples = Examples(
            pairs, sources, targets, self._encode_conditions(pairs) if self.conditions else None
        )
        # --longest does not count the end symbol.
        fits = np.maximum(positions_of(sources) - bool(self.source), targets.lengths - 1) <= longest
        if fits.all():
            return examples, fits
        deque(kept(zip(pairs, fits, strict=True), f"longer than --longest {longest}"), 0)  # for its warning
        return examples.select(fits), fits

    def _encode_conditions(self, pairs: Sequence[Pair]) -> Sequences:
        native = _core.Conditions(self.conditions)
        ids_of = functools.lru_cache(4096)(lambda condition: np.array(native.encode(condition), np.int32))
        return Sequences(*concatenated(map(Sequences.of, batched(map(ids_of, column(pairs, "condition"))))))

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
