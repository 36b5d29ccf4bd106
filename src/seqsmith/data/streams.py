"""Bytes from a file or a pipe, a chunk at a time, with gzip undone."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from seqsmith.errors import DataError

CHUNK_BYTES = 1 << 18
SMILES_SUFFIXES = (".smi", ".smiles")
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_USUAL_GZIP_RATIO = 4


class ByteStream:
    """The content of an open file or pipe. It is read once, from start to end."""

    def __init__(self, file: BinaryIO) -> None:
        self.name = stream_name(file)
        # Whoever writes to a pipe or a terminal may be waiting for the answer to each line.
        self._interactive = not file.seekable() or file.isatty()
        self._chunks = _content(file, self.name)

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def look_ahead(self, size: int, start: bytes = b"") -> bytes:
        """Read on from `start` until there are `size` bytes or, from a pipe, a whole line."""
        ahead = bytearray(start)
        while len(ahead) < size and not (self._interactive and b"\n" in ahead):
            if not (chunk := next(self._chunks, b"")):
                break
            ahead += chunk
        return bytes(ahead)


def stream_name(file: BinaryIO) -> str:
    name = getattr(file, "name", None)
    return "standard input" if name == "<stdin>" else name if isinstance(name, str) else "the input"


@contextmanager
def reading(name: Path | str) -> Iterator[None]:
    """Turn a failure of the operating system into an error that names the file."""
    try:
        yield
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


def is_arrow_file(path: Path) -> bool:
    """Parquet or Arrow, by its first bytes."""
    if not path.is_file():
        return False
    with open_file(path) as file, reading(path):
        head = file.read(6)
    return head.startswith((b"PAR1\x15", b"ARROW1")) or (
        head[:4] in (b"PAR1", b"\xff" * 4) and suffix(path) in (".parquet", ".arrow")
    )


def is_saved_data_set(path: Path) -> bool:
    """A folder that Hugging Face's `save_to_disk` wrote."""
    return (path / "dataset_dict.json").exists() or all(
        (path / name).exists() for name in ("state.json", "dataset_info.json")
    )


def is_beir_folder(path: Path) -> bool:
    return all((path / name).exists() for name in ("corpus.jsonl", "queries.jsonl", "qrels"))


def content_size(path: Path) -> int:
    """The size of a regular file once gzip is undone: an estimate, if it is compressed."""
    with open_file(path) as file, reading(path):
        compressed = file.read(2) == GZIP_MAGIC
        size = file.seek(0, 2)
        if not compressed:
            return size
        # The trailer tells the size of the last member only, and modulo 4 GB.
        file.seek(max(size - 4, 0))
        return max(int.from_bytes(file.read(4), "little"), size * _USUAL_GZIP_RATIO)


def _content(file: BinaryIO, name: str) -> Iterator[bytes]:
    # read1 returns what has arrived, where read would wait for a full chunk.
    read: Callable[[int], bytes] = getattr(file, "read1", file.read)
    chunks = iter(lambda: read(CHUNK_BYTES), b"")
    with reading(name):
        first = next(chunks, b"")
        if first == GZIP_MAGIC[:1]:
            first += next(chunks, b"")
        if first.startswith(GZIP_MAGIC):
            yield from _decompress(chain([first], chunks), name)
        elif first:
            yield first
            yield from chunks


def _decompress(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    # gzip.GzipFile would do, but it blocks on a pipe until its buffer is full.
    member = zlib.decompressobj(_GZIP_WINDOW)
    position = 0
    for chunk in chunks:
        position += len(chunk)
        while chunk:
            if member.eof:
                if not (chunk := chunk.lstrip(b"\0")):  # padding between or after members
                    break
                member = zlib.decompressobj(_GZIP_WINDOW)
            try:
                content = member.decompress(chunk, CHUNK_BYTES)
            except zlib.error as error:
                raise DataError(
                    f"{name}: the gzip data is damaged before byte {position:,} ({error}). "
                    "Copy or download the file again"
                ) from error
            if content:
                yield content
            chunk = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise DataError(
            f"{name}: the gzip data is truncated at byte {position:,}. Copy or download the file again"
        )
