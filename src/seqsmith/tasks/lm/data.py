"""A language model's corpus as arrays of ids: split and encoded in a stream, and cached on disk if large."""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqsmith.data.folders import find_files
from seqsmith.data.holdout import (
    Holdout,
    split_lines,
    split_lines_by_position,
    split_off_overlap,
    split_off_passages,
)
from seqsmith.data.records import Reading
from seqsmith.data.sources import DataRules, Source, Texts, counted, name_of
from seqsmith.data.spool import Joiner, Spool, as_text
from seqsmith.data.streams import content_size, reading
from seqsmith.data.tokenizers import (
    UNIT_NOUNS,
    UNKNOWN,
    Unit,
    Vocabulary,
    learn_vocabulary,
    train_subwords,
)
from seqsmith.errors import DataError, SettingError, StorageError, collect_warnings, warn
from seqsmith.files import PARTIAL_SUFFIX, take_lock

LARGE_CORPUS_BYTES = 16 << 20

_FEWEST_SYMBOLS = 2  # one to read and one to predict
_SUBWORD_SAMPLE_BYTES = 1 << 22
_UNSEEN_SHOWN = 8
_IDS_AT_ONCE = 1 << 18

# Raise this whenever the same files and settings would give other arrays.
_VERSION = 5
_MANIFEST = "manifest.json"
_CHECKSUM = "checksum"
_DIGEST = "[0-9a-f]{32}"
_UNUSED_SECONDS = 40 * 24 * 3600


# What goes with the arrays, in JSON's types.
Manifest = dict[str, Any]


@dataclass(frozen=True)
class Split:
    """In lines mode `ids` is newline, item, newline, ..., newline, and `starts` indexes the newlines."""

    ids: NDArray[np.unsignedinteger]
    starts: NDArray[np.int64] | None

    def item_lengths(self) -> Iterator[NDArray[np.int64]]:
        """With their end symbols, a block of items at a time."""
        assert self.starts is not None
        for first in range(0, len(self.starts) - 1, _IDS_AT_ONCE):
            yield np.diff(self.starts[first : first + _IDS_AT_ONCE + 1])


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    train: Split
    valid: Split | None
    fingerprint: str  # of the parsed data, however and wherever it was stored
    encoding_seconds: float = 0.0  # spent on the cache: to check it, to build it or to wait for it
    origin: str = "memory"
    held_out: float = 0.0  # as in `Holdout`
    overlap: Sequence[str] = ()

    @property
    def most_frequent(self) -> int:
        """The commonest training symbol, never UNKNOWN."""
        ids, counts = self.train.ids, np.zeros(len(self.vocabulary), np.int64)
        for start in range(0, len(ids), _IDS_AT_ONCE):  # bincount widens its whole input to 64 bits
            counts += np.bincount(ids[start : start + _IDS_AT_ONCE], minlength=len(counts))
        return int(counts[1:].argmax()) + 1

    def describe(self, holdout: Holdout) -> list[str]:
        """What was understood of the data, in a few short lines."""
        layout = "running text" if self.train.starts is None else "one item a line"
        held_out = holdout.describe(self._size(self.valid) if self.valid else None)
        return [
            f"{layout}: {self.origin}",
            f"training on {self._size(self.train)}; {held_out}",
            f"vocabulary: {counted(len(self.vocabulary) - 1, self._noun)} and the unknown symbol",
            f"example: {self._example()}",
        ]

    @property
    def _noun(self) -> str:
        return UNIT_NOUNS[self.vocabulary.unit]

    def _size(self, split: Split) -> str:
        if split.starts is None:
            return counted(len(split.ids), self._noun)
        return f"{counted(len(split.starts) - 1, 'item')} ({counted(len(split.ids) - 1, self._noun)})"

    def _example(self) -> str:
        ids, starts = self.train.ids, self.train.starts
        shown = (ids if starts is None else ids[1 : starts[1]])[:60]
        if self.vocabulary.unit in ("char", "byte"):
            return repr(self.vocabulary.decode(shown))
        return " ".join(repr(self.vocabulary.symbols[index]) for index in shown[:12].tolist())


@dataclass(frozen=True)
class _Options:
    unit: Unit = "char"
    lines: bool = False
    holdout: float = 0.1  # the share to hold out, if there is no validation data
    holdout_limit: float = 1.0  # the most that it may grow to, so as to hold out an item
    reading: Reading = Reading()  # noqa: RUF009
    vocabulary_size: int | None = None
    base: Vocabulary | None = None  # keeps its unit and ids, and gains the data's new symbols unless `frozen`
    frozen: bool = False
    rules: DataRules = DataRules()  # noqa: RUF009


def load_corpus(
    data: Source,
    valid: Source | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **keywords: Any,
) -> Corpus:
    """From files, folders or texts. `keywords` are `_Options`. Only a large corpus reports `progress`."""
    options = _Options(**keywords)
    given = [data, valid] if valid else [data]
    sources = [source if isinstance(source, Texts) else find_files(source) for source in given]
    files = [path for source in sources if not isinstance(source, Texts) for path in source]

    def assemble(manifest: Manifest, store: _Store, seconds: float) -> Corpus:
        for note in manifest["notes"]:
            warn(note)
        vocabulary, cut = Vocabulary(manifest["vocabulary"]), manifest["train_symbols"]
        ids = store.array("ids", _id_type(vocabulary))

        def split(name: str, part: NDArray[np.unsignedinteger]) -> Split:
            return Split(part, store.array(f"{name}-starts", np.int64) if options.lines else None)

        parts = split("train", ids[:cut]), split("valid", ids[cut:]) if cut < len(ids) else None
        origin = "; validation data: ".join(map(name_of, sources))
        return Corpus(vocabulary, *parts, encoding_seconds=seconds, origin=origin, **manifest["facts"])

    # A pipe has no identity to key a cache on, and no size until it has been read.
    if not all(path.is_file() for path in files) or sum(map(content_size, files)) <= LARGE_CORPUS_BYTES:
        store = _Store(None)
        return assemble(_Encoder(options, store, lambda share: None).run(sources, 0), store, 0.0)

    began, total = time.perf_counter(), sum(path.stat().st_size for path in files)

    def encode(store: _Store) -> Manifest:
        return _Encoder(options, store, lambda share: progress(int(share * total), total)).run(sources, total)

    with _cached(*_cache_key(given, sources, options), encode) as (manifest, store):
        return assemble(manifest, store, time.perf_counter() - began)


def _id_type(vocabulary: Vocabulary) -> np.dtype[Any]:
    return np.min_scalar_type(len(vocabulary) - 1)


class _Store:
    """Named arrays, in a folder or else in memory.

    `ids` is the training part and then the validation part. In lines mode, `train-starts` and
    `valid-starts` index the newlines of each.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._buffers: dict[str, bytearray] = {}

    def append(self, name: str, values: NDArray[Any]) -> None:
        if self.folder:
            with (self.folder / name).open("ab") as file:
                file.write(values.tobytes())
        else:
            self._buffers.setdefault(name, bytearray()).extend(values.tobytes())

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        if self.folder:
            return np.memmap(self.folder / name, dtype, mode="r")
        return np.frombuffer(self._buffers[name], dtype)


class _Encoder:
    """Reads, learns the vocabulary and encodes. `progress` is called with the share of that which is done."""

    def __init__(self, options: _Options, store: _Store, progress: Callable[[float], None]) -> None:
        self._options, self._store, self._progress = options, store, progress
        self._unit = options.base.unit if options.base else options.unit
        self._scratch = ExitStack()
        self._facts: dict[str, Any] = {}  # fields of the Corpus
        self._unseen: dict[str, None] = {}
        self._stage = self._stage_done = self._stage_bytes = self._unknown = 0
        self._has_newline = False
        self._tail_share = 0.0  # running text is cut once it is counted in symbols

    def run(self, sources: Sequence[Source], file_bytes: int) -> Manifest:
        """`sources` is the data and, if there is any, the validation data."""
        with self._scratch, collect_warnings(notes := list[str]()):
            self._begin(0, file_bytes)
            parts = self._read_parts(*sources)
            text_bytes = sum(part.size for part in parts)
            self._begin(1, text_bytes)
            vocabulary = self._choose_vocabulary(parts)
            self._begin(2, text_bytes)
            names = ("train", "valid")
            sizes = [self._encode(part, name, vocabulary) for part, name in zip(parts, names, strict=False)]

        cut, needed = sizes[0], _FEWEST_SYMBOLS * (2 if self._tail_share else 1)
        for source, size in zip(sources, sizes, strict=False):
            if size < needed:
                raise DataError(
                    f"the data ({name_of(source)}) is too small: it has {counted(size, 'symbol')}, and at "
                    f"least {needed} are needed. Give more text"
                )
        if self._tail_share:
            cut = min(max(int(cut * (1 - self._tail_share)), _FEWEST_SYMBOLS), cut - _FEWEST_SYMBOLS)
        if self._unseen:
            examples = ", ".join(repr(symbol[:30]) for symbol in list(self._unseen)[:_UNSEEN_SHOWN])
            notes.append(
                f"the vocabulary lacks {self._unknown:,} of {counted(sum(sizes), 'symbol')} in the data, "
                f"which are read as unknown: {examples}{', ...' * (len(self._unseen) > _UNSEEN_SHOWN)}"
            )
        digest = hashlib.sha256(
            json.dumps([self._unit, vocabulary.symbols, self._options.lines, cut]).encode()
        )
        digest.update(self._store.array("ids", np.uint8).data)
        facts = self._facts | {"fingerprint": digest.hexdigest()}
        return {"vocabulary": vocabulary.to_json(), "train_symbols": cut, "notes": notes, "facts": facts}

    def _read_parts(self, data: Source, valid: Source | None = None) -> list[Spool]:
        options, by_content = self._options, self._options.rules.split == "content"
        (text, items), share = self._read(data, self._options.reading), options.holdout
        train, held = self._new_spool(), self._new_spool()
        if valid is not None:
            given, _ = self._read(valid, self._options.reading.validation)
            if not (options.lines and by_content):
                return [text, given]
            split_off_overlap(text, given, train, held)
            self._facts["overlap"] = as_text(held.read(0, held.size)).split("\n")[:-1]
            held = given
        elif not share:
            return [text]
        elif not options.lines:
            self._facts["held_out"] = share
            if not (by_content and split_off_passages(text, share, train, held)):
                self._tail_share = share
                return [text]
            warn(
                f"the data's end repeats earlier passages, so {held.size / text.size:.1%} of it is held out, "
                f"and training keeps the {train.size / text.size:.1%} that has no copy of that"
            )
        elif items < 2:
            raise DataError(
                f"the data ({name_of(data)}) has one line, and --lines needs one item to train on and one "
                "to hold out. Give one item a line, or leave out --lines"
            )
        elif by_content:
            self._facts["held_out"] = split_lines(text, share, options.holdout_limit, train, held)
        else:
            split_lines_by_position(text, items, share, train, held)
        text.truncate(0)
        return [train, held] if held.size >= _FEWEST_SYMBOLS else [train]

    def _read(self, source: Source, reading: Reading) -> tuple[Spool, int]:
        options, spool = self._options, self._new_spool()
        raw_bytes = bytes.fromhex(options.rules.raw_bytes) if self._unit == "byte" else None
        joiner = Joiner(spool, lines=options.lines, raw_bytes=raw_bytes, reading=reading)
        joiner.join(source, self._advance)
        self._has_newline |= joiner.items > 0
        return spool, joiner.items

    def _new_spool(self) -> Spool:
        # Beside the arrays, since the system's temporary folder is often held in memory.
        folder = self._store.folder
        file: BinaryIO = tempfile.TemporaryFile(dir=folder) if folder else io.BytesIO()  # noqa: SIM115
        return Spool(self._scratch.enter_context(file))

    def _choose_vocabulary(self, parts: list[Spool]) -> Vocabulary:
        unit, size, base = self._unit, self._options.vocabulary_size, self._options.base
        if base and (self._options.frozen or unit == "subword"):
            if self._options.lines and base.newline is None:
                raise SettingError("this model knows no newline, so it cannot read items. Leave out --lines")
            return base
        train_bytes, min_count = int(parts[0].size * (1 - self._tail_share)), self._options.rules.min_count
        if unit == "subword":
            sample = parts[0].sample(_SUBWORD_SAMPLE_BYTES, train_bytes)
            return Vocabulary.from_subwords(train_subwords(sample, train_bytes, size, min_count))
        # Characters and bytes are all kept, so that the held-out loss has no cheap unknown symbols.
        blocks = parts[0].blocks(train_bytes) if unit == "word" else chain(*map(Spool.blocks, parts))
        vocabulary = learn_vocabulary(unit, self._texts(blocks), size, base, self._has_newline, min_count)
        if len(vocabulary) == 1:
            raise DataError("the training text has no words to learn. Give more text, or use --unit char")
        return vocabulary

    def _encode(self, part: Spool, name: str, vocabulary: Vocabulary) -> int:
        written = 0
        for text in chain(["\n"] if self._options.lines else [], self._texts(part.blocks())):
            ids = vocabulary.encode(text)
            self._store.append("ids", ids.astype(_id_type(vocabulary)))
            if self._options.lines:
                self._store.append(f"{name}-starts", written + np.flatnonzero(ids == vocabulary.newline))
            self._unknown += (unknown := int(np.count_nonzero(ids == UNKNOWN)))
            if unknown and len(self._unseen) <= _UNSEEN_SHOWN:
                self._unseen |= dict.fromkeys(vocabulary.unseen(text))
            written += len(ids)
        return written

    def _texts(self, blocks: Iterable[bytes]) -> Iterator[str]:
        for block in blocks:
            yield as_text(block)
            self._advance(len(block))

    def _begin(self, stage: int, size: int) -> None:
        self._stage, self._stage_done, self._stage_bytes = stage, 0, max(size, 1)
        self._advance(0)

    def _advance(self, size: int) -> None:
        self._stage_done += size
        self._progress((self._stage + min(self._stage_done / self._stage_bytes, 1)) / 3)


def _cache_key(given: Sequence[Source], found: Sequence[Source], options: _Options) -> tuple[str, str]:
    """An entry's name, and a stamp of the state of its data.

    The name is of a folder and not of its files, so that adding a file replaces the entry.
    """

    def identity(path: Path) -> str:  # by content: an edit may keep a file's size and time
        with reading(path), path.open("rb") as file:
            return f"{path.resolve()} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    def digest(*values: object) -> str:
        return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:32]

    names = [None if isinstance(own, Texts) else [Path(path).resolve() for path in own] for own in given]
    state = [own if isinstance(own, Texts) else list(map(identity, own)) for own in found]
    base = options.base.to_json() if options.base else None
    return digest(vars(options) | {"base": base}, names), digest(_VERSION, state)


@contextmanager
def _cached(name: str, stamp: str, encode: Callable[[_Store], Manifest]) -> Iterator[tuple[Manifest, _Store]]:
    """The entry, made anew unless it is intact and has this stamp.

    It is locked until the block ends; arrays mapped by then stay valid for good.
    """
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqsmith"
    entry = Path(os.environ.get("SEQSMITH_CACHE") or usual).expanduser() / "corpora" / name
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with take_lock(entry.with_suffix(".lock"), -1):
            if not _is_current(entry, stamp):
                _remove_unused(entry.parent)
                _make(entry, stamp, encode)
            yield json.loads((entry / _MANIFEST).read_bytes()), _Store(entry)
    except OSError as error:
        raise StorageError(
            f"cannot write the corpus cache in {entry.parent}: {error.strerror or error}. "
            "Make room there, or set SEQSMITH_CACHE to another folder"
        ) from error


def _is_current(entry: Path, stamp: str) -> bool:
    with suppress(OSError):
        recorded = (entry / _CHECKSUM).read_bytes()
        # The stamp comes first, which spares reading through an entry that is stale anyway.
        if recorded.startswith(stamp.encode()) and recorded == _checksum(entry, stamp):
            os.utime(entry)
            return True
    return False


def _make(entry: Path, stamp: str, encode: Callable[[_Store], Manifest]) -> None:
    # Nothing is synced: what a power cut damages fails the checksum, and is made again.
    partial = entry.with_suffix(PARTIAL_SUFFIX)
    for stale in (entry, partial):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        partial.mkdir()
        (partial / _MANIFEST).write_text(json.dumps(encode(_Store(partial))), "ascii")
        (partial / _CHECKSUM).write_bytes(_checksum(partial, stamp))
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _remove_unused(folder: Path) -> None:
    """Entries for data that has moved or gone are never replaced, so they expire."""
    for entry in folder.iterdir():
        # A lock that is held raises TimeoutError, and rmtree refuses a link: both are OSErrors.
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _UNUSED_SECONDS and _is_entry(entry):
                with take_lock(entry.with_suffix(".lock"), 0):
                    shutil.rmtree(entry)


def _is_entry(folder: Path) -> bool:
    """Or a killed build of one. It must hold only the files that its own checksum lists."""
    if not re.fullmatch(_DIGEST, folder.name.removesuffix(PARTIAL_SUFFIX)):
        return False
    if folder.suffix:
        return folder.with_suffix(".lock").exists()
    stamp, *sums = (folder / _CHECKSUM).read_text("ascii", "replace").split("\n")
    listed = {_CHECKSUM, *(line.partition(" ")[0] for line in sums)}
    return (
        bool(re.fullmatch(_DIGEST, stamp))
        and {_MANIFEST} < {path.name for path in folder.iterdir()} <= listed
    )


def _checksum(entry: Path, stamp: str) -> bytes:
    sums = [stamp]
    for path in sorted(entry.iterdir()):
        if path.name != _CHECKSUM:
            crc = 0
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    crc = zlib.crc32(block, crc)
            sums.append(f"{path.name} {path.stat().st_size} {crc:08x}")
    return "\n".join(sums).encode()
