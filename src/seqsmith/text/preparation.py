"""Encodes training and validation text into arrays, in a stream."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import DataError, SettingError
from seqsmith.text.holdout import split_lines, split_lines_by_position, split_off_new_tail
from seqsmith.text.joining import Joiner
from seqsmith.text.learning import learn_vocabulary
from seqsmith.text.rules import DataRules
from seqsmith.text.sources import Source, counted, name_of
from seqsmith.text.spool import Spool, as_text
from seqsmith.text.store import Store
from seqsmith.text.subwords import Subwords, train_subwords
from seqsmith.text.vocabulary import UNKNOWN, Unit, Vocabulary

_FEWEST_SYMBOLS = 2  # one to read and one to predict
_SUBWORD_SAMPLE_BYTES = 1 << 22
_UNSEEN_SHOWN = 8
_SLICE_IDS = 1 << 18
_STAGES = 3  # reading, learning the vocabulary, encoding


@dataclass(frozen=True)
class Settings:
    unit: Unit
    lines: bool
    holdout: float
    holdout_limit: float  # the most that it may grow to, so as to hold out an item
    encoding: str | None
    vocabulary_size: int | None
    base: Vocabulary | None
    frozen: bool
    rules: DataRules


@dataclass(frozen=True)
class Prepared:
    """What goes with the arrays in a store, as plain JSON values.

    The array `ids` is the training part and then the validation part. In lines mode,
    `train-starts` and `valid-starts` index the newlines of each part.
    """

    vocabulary: dict[str, Any]
    train_symbols: int
    fingerprint: str
    most_frequent: int
    notes: list[str]
    held_out: float  # with lines, the share of all possible items


def id_type(vocabulary: Vocabulary) -> np.dtype[Any]:
    return np.min_scalar_type(len(vocabulary) - 1)


class Preparation:
    """One run through the data. `progress` is called with the share of the work that is done."""

    def __init__(self, settings: Settings, store: Store, progress: Callable[[float], None]) -> None:
        self._settings = settings
        self._store = store
        self._progress = progress
        self._scratch = ExitStack()
        self._notes: list[str] = []
        self._unseen: dict[str, None] = {}
        self._stage = self._stage_done = self._stage_bytes = 0
        self._has_newline = False
        self._held_out = self._tail_share = 0.0

    def run(self, sources: Sequence[Source], file_bytes: int) -> Prepared:
        """`sources` is the data and, if there is any, the validation data."""
        with self._scratch:
            self._begin(0, file_bytes)
            parts = self._read_parts(*sources)
            # Running text is cut once it is counted in symbols, which needs the vocabulary.
            tail_share = self._tail_share
            text_bytes = sum(part.size for part in parts)
            self._begin(1, text_bytes)
            vocabulary = self._choose_vocabulary(parts, tail_share)
            self._begin(2, text_bytes)
            names = ("train", "valid")
            sizes = [self._encode(part, name, vocabulary) for part, name in zip(parts, names, strict=False)]

        for source, size in zip(sources, sizes, strict=False):
            _check_size(source, size, _FEWEST_SYMBOLS * (2 if tail_share else 1))
        train_symbols = sizes[0]
        if tail_share:
            wanted = int(train_symbols * (1 - tail_share))
            train_symbols = min(max(wanted, _FEWEST_SYMBOLS), train_symbols - _FEWEST_SYMBOLS)
        return self._summarise(vocabulary, train_symbols)

    def _read_parts(self, data: Source, valid: Source | None = None) -> list[Spool]:
        text, items = self._read(data)
        if valid is not None:
            return [text, self._read(valid)[0]]
        share, by_content = self._settings.holdout, self._settings.rules.split == "content"
        if not share:
            return [text]
        train, held = self._new_spool(), self._new_spool()
        if not self._settings.lines:
            if not (by_content and split_off_new_tail(text, share, train, held)):
                self._tail_share = share
                return [text]
            self._notes.append(
                f"the data's end repeats earlier passages, so only {held.size / text.size:.1%} is held out"
            )
        elif items < 2:
            raise DataError(
                f"the data ({name_of(data)}) has one line, and --lines needs one item to train on and one "
                "to hold out. Give one item a line, or leave out --lines"
            )
        elif by_content:
            self._held_out = split_lines(text, share, self._settings.holdout_limit, train, held)
        else:
            split_lines_by_position(text, items, share, train, held)
        text.truncate(0)
        return [train, held] if held.size >= _FEWEST_SYMBOLS else [train]

    def _read(self, source: Source) -> tuple[Spool, int]:
        settings, spool = self._settings, self._new_spool()
        joiner = Joiner(
            spool, lines=settings.lines, raw_bytes=settings.unit == "byte", encoding=settings.encoding
        )
        joiner.join(source, self._advance)
        self._notes += joiner.notes
        self._has_newline |= joiner.items > 0
        return spool, joiner.items

    def _new_spool(self) -> Spool:
        return Spool(self._scratch.enter_context(self._store.scratch()))

    def _choose_vocabulary(self, parts: list[Spool], tail_share: float) -> Vocabulary:
        unit, size, base = self._settings.unit, self._settings.vocabulary_size, self._settings.base
        if base and (self._settings.frozen or unit == "subword"):
            if self._settings.lines and base.newline is None:
                raise SettingError("this model knows no newline, so it cannot read items. Leave out --lines")
            return base
        train_bytes, min_count = int(parts[0].size * (1 - tail_share)), self._settings.rules.min_count
        if unit == "subword":
            sample = parts[0].sample(_SUBWORD_SAMPLE_BYTES, train_bytes)
            return Vocabulary(Subwords(train_subwords(sample, train_bytes, size, min_count)))
        # Characters and bytes are all kept, so that the held-out loss has no cheap unknown symbols.
        blocks = parts[0].blocks(train_bytes) if unit == "word" else chain(*map(Spool.blocks, parts))
        vocabulary = learn_vocabulary(unit, self._texts(blocks), size, base, self._has_newline, min_count)
        if len(vocabulary) == 1:
            raise DataError("the training text has no words to learn. Give more text, or use --unit char")
        return vocabulary

    def _encode(self, part: Spool, name: str, vocabulary: Vocabulary) -> int:
        written = 0
        for text in chain(["\n"] if self._settings.lines else [], self._texts(part.blocks())):
            ids = vocabulary.encode(text)
            self._store.append("ids", ids.astype(id_type(vocabulary)))
            if self._settings.lines:
                self._store.append(f"{name}-starts", written + np.flatnonzero(ids == vocabulary.newline))
            if len(self._unseen) <= _UNSEEN_SHOWN and (ids == UNKNOWN).any():
                self._unseen |= dict.fromkeys(vocabulary.unseen(text))
            written += len(ids)
        return written

    def _summarise(self, vocabulary: Vocabulary, train_symbols: int) -> Prepared:
        ids = self._store.array("ids", id_type(vocabulary))
        shape = [vocabulary.unit, vocabulary.symbols, self._settings.lines, train_symbols]
        digest = hashlib.sha256(json.dumps(shape).encode())
        digest.update(ids.data)
        counts = _count_ids(ids[:train_symbols], len(vocabulary))
        if self._unseen:
            unknown = counts[UNKNOWN] + _count_ids(ids[train_symbols:], len(vocabulary))[UNKNOWN]
            examples = ", ".join(repr(symbol[:30]) for symbol in list(self._unseen)[:_UNSEEN_SHOWN])
            self._notes.append(
                f"the vocabulary lacks {unknown:,} of {counted(len(ids), 'symbol')} in the data, which "
                f"are read as unknown: {examples}{', ...' * (len(self._unseen) > _UNSEEN_SHOWN)}"
            )
        counts[UNKNOWN] = -1
        return Prepared(
            vocabulary.to_json(),
            train_symbols,
            digest.hexdigest(),
            int(counts.argmax()),
            self._notes,
            self._held_out,
        )

    def _texts(self, blocks: Iterable[bytes]) -> Iterator[str]:
        for block in blocks:
            yield as_text(block)
            self._advance(len(block))

    def _begin(self, stage: int, size: int) -> None:
        self._stage, self._stage_done, self._stage_bytes = stage, 0, max(size, 1)
        self._advance(0)

    def _advance(self, size: int) -> None:
        self._stage_done += size
        self._progress((self._stage + min(self._stage_done / self._stage_bytes, 1)) / _STAGES)


def _check_size(source: Source, symbols: int, needed: int) -> None:
    if symbols < needed:
        raise DataError(
            f"the data ({name_of(source)}) is too small: it has {counted(symbols, 'symbol')}, and at "
            f"least {needed} are needed. Give more text"
        )


def _count_ids(ids: NDArray[np.unsignedinteger], size: int) -> NDArray[np.int64]:
    counts = np.zeros(size, np.int64)
    for start in range(0, len(ids), _SLICE_IDS):  # bincount widens its whole input to 64 bits
        counts += np.bincount(ids[start : start + _SLICE_IDS], minlength=size)
    return counts
