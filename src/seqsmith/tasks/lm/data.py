"""A language model's corpus as arrays of ids, and the cache that keeps a large one on disk."""

import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.decoding import find_files
from seqsmith.data.encodings import check_encoding
from seqsmith.data.holdout import Holdout
from seqsmith.data.sources import DataRules, Source, Texts, counted, name_of
from seqsmith.data.streams import content_size, reading
from seqsmith.data.tokenizers import UNIT_NOUNS, Unit, Vocabulary
from seqsmith.errors import SettingError, StorageError, warn
from seqsmith.files import PARTIAL_SUFFIX, take_lock
from seqsmith.tasks.lm.preparation import (
    FolderStore,
    MemoryStore,
    Preparation,
    Prepared,
    Settings,
    Store,
    id_type,
)

LARGE_CORPUS_BYTES = 16 << 20

_EXAMPLE_SYMBOLS = {"char": 60, "byte": 60, "word": 12, "subword": 12}

# Raise this whenever the same files and settings would give other arrays.
_VERSION = 3
_MANIFEST = "manifest.json"
_CHECKSUM = "checksum"
_DIGEST = "[0-9a-f]{32}"
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Split:
    """In lines mode `ids` is newline, item, newline, ..., newline, and `starts` indexes the newlines."""

    ids: NDArray[np.unsignedinteger]
    starts: NDArray[np.int64] | None


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    train: Split
    valid: Split | None
    fingerprint: str  # of the parsed data, however and wherever it was stored
    most_frequent: int  # the commonest training symbol, never UNKNOWN
    encoding_seconds: float  # spent on checking or building the cache, or on waiting for another process to
    origin: str = "memory"
    held_out: float = 0.0  # with lines, the share of all possible items
    overlap: Sequence[str] = ()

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
        shown = (ids if starts is None else ids[1 : starts[1]])[: _EXAMPLE_SYMBOLS[self.vocabulary.unit]]
        if self.vocabulary.unit in ("char", "byte"):
            return repr(self.vocabulary.decode(shown))
        return " ".join(repr(self.vocabulary.symbols[index]) for index in shown.tolist())


def load_corpus(
    data: Sequence[Path] | Texts,
    valid: Sequence[Path] | Texts | None = None,
    *,
    unit: Unit = "char",
    lines: bool = False,
    holdout: float = 0.1,
    holdout_limit: float = 1.0,
    encoding: str | None = None,
    vocabulary_size: int | None = None,
    base: Vocabulary | None = None,
    frozen: bool = False,
    rules: DataRules | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Corpus:
    """Read files, folders or texts. Without `valid`, the share `holdout` of the data is held out.

    `base` keeps its unit and ids, and gains the symbols that are new in the data unless `frozen`.
    `progress(done_bytes, total_bytes)` is called only while a large corpus is being encoded.
    """
    settings = Settings(
        unit=base.unit if base else unit,
        lines=lines,
        holdout=0.0 if valid else float(holdout),
        holdout_limit=holdout_limit,
        encoding=check_encoding(encoding),
        vocabulary_size=vocabulary_size,
        base=base,
        frozen=frozen,
        rules=rules or DataRules(),
    )
    _check(settings)
    given = [data, valid] if valid else [data]
    sources = [source if isinstance(source, Texts) else find_files(source) for source in given]
    files = [path for source in sources if not isinstance(source, Texts) for path in source]
    origin = "; validation data: ".join(map(name_of, sources))

    # A pipe has no identity to key a cache on, and no size until it has been read.
    if not all(path.is_file() for path in files) or sum(map(content_size, files)) <= LARGE_CORPUS_BYTES:
        memory = MemoryStore()
        prepared = Preparation(settings, memory, lambda share: None).run(sources, 0)
        return _assemble(prepared, memory, lines, 0.0, origin)

    total = sum(path.stat().st_size for path in files)

    def report(share: float) -> None:
        if progress:
            progress(int(share * total), total)

    def prepare(store: Store) -> Prepared:
        return Preparation(settings, store, report).run(sources, total)

    began = time.perf_counter()
    key = _cache_key(given, sources, settings)
    hashing = time.perf_counter() - began
    with cached(*key, prepare) as (prepared, store, seconds):
        return _assemble(prepared, store, lines, seconds + hashing, origin)


def _check(settings: Settings) -> None:
    if settings.unit not in _EXAMPLE_SYMBOLS:
        raise SettingError(f"--unit {settings.unit!r} is unknown. Choose from {', '.join(_EXAMPLE_SYMBOLS)}")
    if not 0 <= settings.holdout < 1:
        raise SettingError(f"--holdout {settings.holdout} is out of range. Give a share from 0 to under 1")
    if settings.vocabulary_size is not None and settings.vocabulary_size < 2:
        raise SettingError(f"--vocabulary-size {settings.vocabulary_size} is too small. Give at least 2")
    if settings.frozen and settings.base is None:
        raise ValueError("frozen=True needs a base vocabulary")


def _cache_key(given: Sequence[Source], found: Sequence[Source], settings: Settings) -> tuple[object, object]:
    """What a cache entry is about, and the state of that data which makes it current.

    The subject names a folder and not its files, so that adding a file replaces the entry.
    """
    subject: list[object] = [
        vars(settings)
        | {"base": settings.base.to_json() if settings.base else None, "rules": vars(settings.rules)}
    ]
    for source in given:
        subject.append(None if isinstance(source, Texts) else [str(Path(path).resolve()) for path in source])
    state = [
        list(map(repr, source.items) if isinstance(source, Texts) else map(_identity, source))
        for source in found
    ]
    return subject, state


def _identity(path: Path) -> str:
    """By content: an edit may keep a file's size and time."""
    with reading(path), path.open("rb") as file:
        return f"{path.resolve()} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _assemble(prepared: Prepared, store: Store, lines: bool, seconds: float, origin: str) -> Corpus:
    for note in prepared.notes:
        warn(note)
    vocabulary = Vocabulary.from_json(prepared.vocabulary)
    ids = store.array("ids", id_type(vocabulary))

    def split(name: str, part: NDArray[np.unsignedinteger]) -> Split:
        return Split(part, store.array(f"{name}-starts", np.int64) if lines else None)

    cut = prepared.train_symbols
    train = split("train", ids[:cut])
    valid = split("valid", ids[cut:]) if cut < len(ids) else None
    return Corpus(
        vocabulary,
        train,
        valid,
        prepared.fingerprint,
        prepared.most_frequent,
        seconds,
        origin,
        prepared.held_out,
        prepared.overlap,
    )


def cache_folder() -> Path:
    if chosen := os.environ.get("SEQSMITH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqsmith"


@contextmanager
def cached(
    subject: object, state: object, prepare: Callable[[Store], Prepared]
) -> Iterator[tuple[Prepared, Store, float]]:
    """The entry for `subject`, made anew unless it is intact and was made in the same `state`.

    Both are JSON values. Also gives the seconds spent on making the entry or waiting for it.
    The entry is locked until the block ends; arrays mapped by then stay valid for good.
    """
    entry = cache_folder() / "corpora" / _digest(subject)
    stamp = _digest([_VERSION, state])
    started, seconds = time.perf_counter(), 0.0
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = take_lock(entry.with_suffix(".lock"), 0)
        except TimeoutError:
            lock = take_lock(entry.with_suffix(".lock"), -1)
            seconds = time.perf_counter() - started
        with lock:
            prepared = _open(entry, stamp)
            if prepared is None:
                _remove_unused(entry.parent)
                prepared = _make(entry, stamp, prepare)
                seconds = time.perf_counter() - started
            yield prepared, FolderStore(entry), seconds
    except OSError as error:
        raise StorageError(
            f"cannot write the corpus cache in {entry.parent}: {error.strerror or error}. "
            "Make room there, or set SEQSMITH_CACHE to another folder"
        ) from error


def _open(entry: Path, stamp: str) -> Prepared | None:
    with suppress(OSError):
        recorded = (entry / _CHECKSUM).read_bytes()
        # The stamp comes first, which spares reading through an entry that is stale anyway.
        if recorded.startswith(stamp.encode()) and recorded == _checksum(entry, stamp):
            os.utime(entry)
            return Prepared(**json.loads((entry / _MANIFEST).read_bytes()))
    return None


def _make(entry: Path, stamp: str, prepare: Callable[[Store], Prepared]) -> Prepared:
    # Nothing is synced: what a power cut damages fails the checksum, and is made again.
    partial = entry.with_suffix(PARTIAL_SUFFIX)
    for stale in (entry, partial):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        partial.mkdir()
        prepared = prepare(FolderStore(partial))
        (partial / _MANIFEST).write_text(json.dumps(asdict(prepared)), "ascii")
        (partial / _CHECKSUM).write_bytes(_checksum(partial, stamp))
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return prepared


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


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
