"""The one decoding layer: a file as people really save it gives the text of a clean one."""

import codecs
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from seqsmith.data import encodings as charsets
from seqsmith.data.encodings import HEAD_BYTES
from seqsmith.data.normalisation import BYTE_ORDER_MARK, normalise_chunks
from seqsmith.data.streams import (
    ByteStream,
    as_argument,
    is_arrow_file,
    is_beir_folder,
    is_saved_data_set,
    open_file,
    reading,
    stream_name,
)
from seqsmith.errors import DataError, warn
from seqsmith.machine import require_memory, require_short

BYTES_A_CHARACTER = 3  # the least that a text takes once it has been parsed
SMALLER = "Give a part of it, or use a machine with more memory"


def find_files(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The files that `paths` name. A folder stands for the text files under it, sorted by path.

    A folder that is one data set, of Hugging Face or BEIR, counts as a file.
    """
    files: list[Path] = []
    skipped: list[Path] = []
    for path in (Path(as_argument(os.fspath(path))) for path in paths):
        with reading(path):
            if not path.exists():
                raise DataError(f"{path} does not exist. Check the path")
            if not path.is_dir() or is_saved_data_set(path) or is_beir_folder(path):
                files.append(path)
                continue
            found_before = len(files)
            for file in _walk(path, set()):
                (files if is_arrow_file(file) or _holds_text(file) else skipped).append(file)
        if len(files) == found_before:
            raise DataError(
                f"the folder {path} holds no text files (hidden, empty and binary files do not count). "
                "Give a folder with text in it, or name the files"
            )
    if skipped:
        names = ", ".join(map(str, skipped[:3])) + (", ..." if len(skipped) > 3 else "")
        warn(f"skipped {len(skipped):,} binary or empty file{'s' * (len(skipped) > 1)}: {names}")
    return files


def read_chunks(
    source: Path | BinaryIO,
    encoding: str | None = None,
    *,
    announce: Callable[[str], None] = warn,
    compose: bool = True,
    line_ends: list[str] | None = None,
) -> Iterator[str]:
    """Normalised text, in chunks that are never empty. From a pipe, each line comes as it arrives.

    Without `compose`, accents stay as they were written, for results that quote the text. For those too,
    `line_ends` is given the end of the first line, LF or CRLF, before that line comes.
    """
    encoding = charsets.check_encoding(encoding)

    def decode(stream: ByteStream) -> Iterator[str]:
        last = ""
        for chunk in filter(None, charsets.decode(stream, encoding, announce)):
            if line_ends == [] and "\n" in chunk:
                line_ends.append("\r\n" if (last + chunk).partition("\n")[0].endswith("\r") else "\n")
            last = chunk[-1]
            yield chunk

    return _read(source, decode, compose)


def read_whole(path: Path) -> str:
    return joined(read_chunks(path), path)


def joined(parts: Iterable[str], name: object, separator: str = "") -> str:
    """The text of a format that is parsed whole. Reading stops as soon as it is too much to hold."""
    text, size = io.StringIO(), 0
    for part in parts:
        size += text.write(part + separator)
        require_room(size, name)
    return text.getvalue()


def require_room(characters: int, name: object) -> None:
    require_memory(BYTES_A_CHARACTER * characters, f"{name} is read whole, and its beginning alone", SMALLER)


def read_raw_chunks(source: Path | BinaryIO) -> Iterator[str]:
    """Like `read_chunks` for UTF-8, but other bytes are kept, as Python's surrogate escapes."""
    return _read(source, lambda stream: codecs.iterdecode(stream, "utf-8", "surrogateescape"))


def read_lines(source: Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Normalised lines without their ends, the empty ones too."""
    return chain.from_iterable(read_line_batches(source, encoding))


def read_line_batches(
    source: Path | BinaryIO,
    encoding: str | None = None,
    *,
    compose: bool = True,
    line_ends: list[str] | None = None,
) -> Iterator[list[str]]:
    """The same lines as they arrive: many at a time from a file, one at a time from a person."""
    name = source if isinstance(source, Path) else stream_name(source)
    unfinished: list[str] = []
    done = waiting = 0  # lines, and the characters of the next
    for chunk in read_chunks(source, encoding, compose=compose, line_ends=line_ends):
        *lines, rest = chunk.split("\n")
        size = waiting + len(lines[0] if lines else rest)  # the other lines are shorter than a chunk
        require_short(size, f"{name}, line {done + 1:,}", "Split it into shorter lines")
        done, waiting = done + len(lines), len(rest) + (0 if lines else waiting)
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            yield lines
        if rest:
            unfinished.append(rest)
    if unfinished:
        yield ["".join(unfinished)]


def _read(
    source: Path | BinaryIO, decode: Callable[[ByteStream], Iterator[str]], compose: bool = True
) -> Iterator[str]:
    if isinstance(source, Path):
        with open_file(source) as file:
            yield from _read(file, decode, compose)
    else:
        yield from normalise_chunks(decode(ByteStream(source)), compose=compose)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # links may form a loop
    with reading(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    for entry in entries:
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in visited and not _is_run_folder(entry):
            yield from _walk(entry, visited)


def _is_run_folder(folder: Path) -> bool:
    """A run kept among the data must not become part of it."""
    return (folder / "run.json").exists() and any(
        (folder / name).exists() for name in (".lock", "checkpoints")
    )


def _holds_text(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        head = ByteStream(file).look_ahead(HEAD_BYTES)
    try:
        encoding = charsets.opening_encoding(head, str(path), None)
    except charsets.BinaryFileError:
        return False
    return head not in (b"", BYTE_ORDER_MARK.encode(encoding or "utf-8"))
