"""Joins files or texts, and encodes them into arrays, in a stream."""

import hashlib
import io
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqsmith.data.decoding import read_chunks, read_raw_chunks
from seqsmith.data.encodings import UndecodableError
from seqsmith.data.examples import tidied
from seqsmith.data.holdout import split_lines, split_lines_by_position, split_off_new_tail, split_off_overlap
from seqsmith.data.normalisation import INVISIBLE, normalise
from seqsmith.data.sources import DataRules, Source, Texts, counted, name_of
from seqsmith.data.spool import Spool, as_text
from seqsmith.data.streams import open_file
from seqsmith.data.tables import is_sheet, item_rows, table_rows
from seqsmith.data.tokenizers import UNKNOWN, Subwords, Unit, Vocabulary, learn_vocabulary, train_subwords
from seqsmith.errors import DataError, SettingError, collect_warnings, warn

_GUESSES_SHOWN = 3
_SPACES = "".join(re.findall(r"\s", "".join(map(chr, range(0x3001)))))  # what str.strip removes
_ITEM_NAMES = ("name", "names", "word", "words", "item", "items", "text")  # of a column
_LARGEST_SHEET = 1 << 24  # characters; a sheet is held whole

_FEWEST_SYMBOLS = 2  # one to read and one to predict
_SUBWORD_SAMPLE_BYTES = 1 << 22
_UNSEEN_SHOWN = 8
_SLICE_IDS = 1 << 18
_STAGES = 3  # reading, learning the vocabulary, encoding


class Store(Protocol):
    def scratch(self) -> BinaryIO:
        """A nameless file for work in progress."""

    def append(self, name: str, values: NDArray[Any]) -> None: ...

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """All that was appended under `name`."""


class MemoryStore:
    def __init__(self) -> None:
        self._buffers: dict[str, bytearray] = {}

    def scratch(self) -> BinaryIO:
        return io.BytesIO()

    def append(self, name: str, values: NDArray[Any]) -> None:
        self._buffers.setdefault(name, bytearray()).extend(values.tobytes())

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self._buffers[name], dtype)


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def scratch(self) -> BinaryIO:
        # Beside the arrays, since the system's temporary folder is often held in memory.
        return tempfile.TemporaryFile(dir=self.folder)

    def append(self, name: str, values: NDArray[Any]) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(values.tobytes())

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.memmap(self.folder / name, dtype, mode="r")


@dataclass
class _Tally:
    lines: int = 0
    blank_lines: int = 0
    padded_items: int = 0
    returns: int = 0  # CR inside items
    has_content: bool = False


class Joiner:
    """Writes one source to `spool`. In lines mode that is its items, each with a newline after it."""

    def __init__(self, spool: Spool, *, lines: bool, raw_bytes: bool, encoding: str | None) -> None:
        self._spool = spool
        self._lines_mode = lines
        self._raw_bytes = raw_bytes
        self._encoding = encoding
        self._tally = _Tally()
        self.notes: list[str] = []

    @property
    def items(self) -> int:
        return self._tally.lines - self._tally.blank_lines

    def join(self, source: Source, advance: Callable[[int], None]) -> None:
        """`advance` is told how many bytes of files have been read since it was last called."""
        if isinstance(source, Texts):
            self._add_texts(source.items)
        else:
            guesses = [guess for path in source for guess in self._add_file(path, len(source) == 1, advance)]
            self.notes += guesses[:_GUESSES_SHOWN]
            if more := len(guesses[_GUESSES_SHOWN:]):
                self.notes.append(f"not UTF-8 either: {counted(more, 'more file')}")
        if not self._tally.has_content:
            cause = "holds only white space" if self._spool.size or self._tally.lines else "is empty"
            raise DataError(f"the data ({name_of(source)}) {cause}. Give some text")
        if self._tally.blank_lines:
            self.notes.append(
                f"dropped {counted(self._tally.blank_lines, 'blank line')} of {name_of(source)}"
            )
        if padded := self._tally.padded_items:
            self.notes.append(f"dropped white space at the end of {counted(padded, 'item')}")
        if returns := self._tally.returns:
            self.notes.append(
                f"kept {counted(returns, 'carriage return')} inside items, as CR ends no line in a file with "
                "LF. If it should, save the file with one kind of line end"
            )

    def _add_texts(self, texts: Sequence[str]) -> None:
        for number, text in enumerate(texts, start=1):
            if not isinstance(text, str):
                raise DataError(f"text {number:,} is of type {type(text).__name__}. Give a list of strings")
        cleaned = [normalise(text) for text in texts]
        if self._lines_mode:
            cleaned = [text.removesuffix("\n") + "\n" for text in cleaned]
            if multiline := sum(text.count("\n") > 1 for text in cleaned):
                self.notes.append(f"split {counted(multiline, 'text')} with line breaks into one item a line")
        elif len(cleaned) > 1:
            cleaned = [text.removesuffix("\n") + "\n" for text in cleaned if text]
        try:
            self._add(["".join(cleaned)], alone=True)
        except UnicodeEncodeError as error:
            surrogate = error.object[error.start]
            number = next(number for number, text in enumerate(texts, start=1) if surrogate in text)
            raise DataError(
                f"text {number:,} holds the lone surrogate {surrogate!r}, which is not a character. "
                "Decode its source with the right encoding"
            ) from None

    def _add_file(self, path: Path, alone: bool, advance: Callable[[int], None]) -> list[str]:
        """Returns what had to be guessed."""
        guesses: list[str] = []
        size, tally = self._spool.size, replace(self._tally)
        with open_file(path) as file:
            try:
                chunks = read_chunks(file, self._encoding, announce=guesses.append)
                chunks = _watched(chunks, file, advance)
                if self._lines_mode and is_sheet(path):
                    with collect_warnings(remarks := list[str]()):
                        chunks = _items_of_sheet(path, chunks)
                    self.notes += remarks
                self._add(chunks, alone)
            except UndecodableError:
                if not self._raw_bytes or self._encoding or not file.seekable():
                    raise
                guesses = [f"{path} is not valid in any encoding that was tried, so it is read as raw bytes"]
                self._spool.truncate(size)
                self._tally = tally
                file.seek(0)
                self._add(read_raw_chunks(file), alone)
        if self._spool.size == size and self._tally == tally:
            raise DataError(f"{path} is empty. Give a file with text in it, or leave it out")
        return guesses

    def _add(self, chunks: Iterable[str], alone: bool) -> None:
        errors = "surrogateescape" if self._raw_bytes else "strict"
        chunks = self._ended(chunks, always=self._lines_mode or not alone)
        for chunk in self._without_blank_lines(chunks) if self._lines_mode else chunks:
            self._tally.has_content |= bool(chunk) and not chunk.isspace()
            self._spool.write(chunk.encode("utf-8", errors))

    def _ended(self, chunks: Iterable[str], always: bool) -> Iterator[str]:
        """Adds the missing final newline: always, or only to a text that has other newlines."""
        lines_before = self._tally.lines
        last = "\n"
        for last in filter(None, chunks):
            self._tally.lines += last.count("\n")
            yield last
        if not last.endswith("\n") and (always or self._tally.lines > lines_before):
            self._tally.lines += 1
            yield "\n"

    def _without_blank_lines(self, chunks: Iterable[str]) -> Iterator[str]:
        # A line may be of any length, so only what may yet prove to be padding is ever held back.
        blank, padding = _SPACES + INVISIBLE, _SPACES + "\0"
        held = ""
        inside_item = False
        for chunk in chunks:
            *lines, rest = (held + chunk).split("\n")
            ended = lines[:inside_item]
            kept = ended + [line for line in lines[inside_item:] if line.strip(blank)]
            items = [line.rstrip(padding) for line in kept]
            self._tally.blank_lines += len(lines) - len(kept)
            self._tally.padded_items += sum(map(str.__ne__, kept, items))
            inside_item = (inside_item and not ended) or bool(rest.strip(blank))
            begun = rest.rstrip(padding) if inside_item else ""
            held = rest[len(begun) :]
            text = "\n".join([*items, begun])
            self._tally.returns += text.count("\r")
            yield text


def _items_of_sheet(path: Path, chunks: Iterator[str]) -> Iterator[str]:
    """The cells of its one column, a line each. The rows of a table are items as they stand."""
    read, size = [], 0
    while size <= _LARGEST_SHEET and (chunk := next(chunks, "")):
        read.append(chunk)
        size += len(chunk)
    text = "".join(read)
    if size > _LARGEST_SHEET or table_rows(path, text := tidied(path, text)):
        warn(f"each line of {path} is one item, with any separators and quotes that it has")
        return chain(read, chunks)
    rows = item_rows(path, text, _ITEM_NAMES) if text else []
    return iter(["".join(row.cells[0].replace("\n", " ") + "\n" for row in rows)])


def _watched(chunks: Iterator[str], file: BinaryIO, advance: Callable[[int], None]) -> Iterator[str]:
    done = 0
    for chunk in chunks:
        if file.seekable():
            advance(file.tell() - done)
            done = file.tell()
        yield chunk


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
    overlap: list[str]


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
        self._overlap: list[str] = []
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
            held = self._read(valid)[0]
            if not self._settings.lines or self._settings.rules.split != "content":
                return [text, held]
            train, overlap = self._new_spool(), self._new_spool()
            split_off_overlap(text, held, train, overlap)
            self._overlap = [
                line for block in overlap.blocks() for line in as_text(block).split("\n") if line
            ]
            return [train, held]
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
            return Subwords(train_subwords(sample, train_bytes, size, min_count))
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
            self._overlap,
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
