"""Keeps large encoded corpora on disk, so that each is encoded once."""

import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from seqsmith.errors import StorageError
from seqsmith.files import PARTIAL_SUFFIX, take_lock
from seqsmith.text.preparation import Prepared
from seqsmith.text.store import FolderStore, Store

# Raise this whenever the same files and settings would give other arrays.
_VERSION = 2
_MANIFEST = "manifest.json"
_CHECKSUM = "checksum"
_DIGEST = "[0-9a-f]{32}"
_UNUSED_SECONDS = 30 * 24 * 3600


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
