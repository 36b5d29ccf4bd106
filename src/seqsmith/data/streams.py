"""Bytes from a file or a pipe, a chunk at a time, with gzip undone."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from seqsmith.errors import DataError

CHUNK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
_USUAL_GZIP_RATIO = 4


def read_bytes(source: Path | BinaryIO) -> Iterator[bytes]:
    """Chunks that hold a whole line, unless it is very long. From a pipe, each comes as it arrives."""
    if isinstance(source, Path):
        with open_file(source) as opened:
            yield from read_bytes(opened)
        return
    file: Any = source if isinstance(source, io.BufferedReader) else io.BufferedReader(source)
    with reading(source_name(source)):
        # Whoever writes to a pipe or a terminal may be waiting for the answer to each line.
        is_awaited = not file.seekable() or file.isatty()
        if not (first := file.peek(2)):
            return
        if first.startswith(_GZIP_MAGIC):
            file, is_awaited = gzip.GzipFile(fileobj=file), False
        while chunk := file.read1(CHUNK_BYTES) if is_awaited else file.read(CHUNK_BYTES):
            yield chunk if is_awaited and b"\n" in chunk else chunk + file.readline(CHUNK_BYTES)


def source_name(source: Path | BinaryIO) -> str:
    name = str(source) if isinstance(source, Path) else getattr(source, "name", None)
    return name if isinstance(name, str) and name != "<stdin>" else "standard input"


@contextmanager
def reading(name: Path | str) -> Iterator[None]:
    """Turn a failure of the operating system or of gzip into an error that names the file."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        fault = "truncated" if isinstance(error, EOFError) else f"damaged ({error})"
        raise DataError(f"{name}: the gzip data is {fault}. Copy or download the file again") from error
    except IsADirectoryError as error:
        raise DataError(f"cannot read {name}: it is a folder. Name a file") from error
    except OSError as error:
        raise DataError(
            f"cannot read {name}: {error.strerror or error}. Check the path and its permissions"
        ) from error


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def as_argument(text: str) -> str:
    """As the command line would give it. In an ASCII locale, only this spelling of a path opens."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode("utf-8", "replace"))
    return text


def from_argument(text: str) -> str:
    """In an ASCII locale, Python leaves the bytes of an argument undecoded."""
    with suppress(UnicodeError):
        return text.encode("utf-8", "surrogateescape").decode()
    return text


def open_file(path: Path) -> BinaryIO:
    if "\0" in str(path):
        raise DataError(f"cannot read {str(path)!r}: no path holds a NUL. Check the path")
    with reading(path):
        return Path(as_argument(str(path))).open("rb")


def content_size(path: Path) -> int:
    """The size of a regular file once gzip is undone: an estimate, if it is compressed."""
    with open_file(path) as file, reading(path):
        compressed = file.read(2) == _GZIP_MAGIC
        size = file.seek(0, 2)
        if not compressed:
            return size
        # The trailer tells the size of the last member only, and modulo 4 GB.
        file.seek(max(size - 4, 0))
        return max(int.from_bytes(file.read(4), "little"), size * _USUAL_GZIP_RATIO)
