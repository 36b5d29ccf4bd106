"""Writes that a kill, a power cut or a full disk cannot leave half done, and locks that a kill frees."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from seqsmith.errors import StorageError

PARTIAL_SUFFIX = ".partial"
_LEASE_SECONDS = 15.0


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the operating system into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "make room or mend the path, then give the same command again"
        ) from error


def write_atomically(path: Path, content: bytes, source: Path | None = None) -> None:
    with replacing(path, source) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, source: Path | None = None) -> Iterator[BinaryIO]:
    """Write under another name, sync, then rename: `path` holds the old content or the new.

    A file that is replaced keeps its permissions, and a new one is as private as its `source`.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with writing(path):
        replaces = path.exists()
        mode = 0o600 if replaces else (source.stat().st_mode & 0o666 | 0o600) if source else 0o666
        partial.unlink(missing_ok=True)  # of a killed process that had this id
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if replaces:
                    _copy_permissions(path, partial)
                yield file
                file.flush()
                _sync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    # Makes the rename durable. Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as this user and this file system may. Another group never gains the old one's rights."""
    was = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, was.st_gid)
            os.chown(new, was.st_uid, -1)
    with suppress(OSError):
        if new.stat().st_gid == was.st_gid:
            shutil.copystat(old, new)  # with its access control list
        else:
            new.chmod(was.st_mode & 0o707)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def take_lock(path: Path, seconds: float) -> AbstractContextManager[object]:
    """Held until the result's block ends. Raises TimeoutError after `seconds`, unless they are negative."""
    import filelock

    try:
        # Its own fallback is a marker that stays for good if the holder is killed on another host.
        return filelock.FileLock(path, fallback_to_soft=False).acquire(seconds)
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
    lease = filelock.SoftFileLease(f"{path}.lease", lease_duration=_LEASE_SECONDS)
    return lease.acquire(seconds + _LEASE_SECONDS if seconds > 0 else seconds)
