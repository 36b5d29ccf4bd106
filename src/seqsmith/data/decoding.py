"""The text of a file or a pipe: in chunks, in lines or whole."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from seqsmith.data.encodings import check_encoding, decode
from seqsmith.data.normalisation import normalise_chunks
from seqsmith.data.streams import read_bytes, source_name
from seqsmith.errors import warn
from seqsmith.machine import require_memory, require_short

BYTES_A_CHARACTER = 3  # the least that a text takes once it has been parsed
SMALLER = "Give a part of it, or use a machine with more memory"


def read_chunks(
    source: Path | BinaryIO,
    encoding: str | None = None,
    *,
    announce: Callable[[str], None] = warn,
    exact: bool = False,
) -> Iterator[str]:
    """Normalised text, in chunks that are never empty. From a pipe, each line comes as it arrives.

    With `exact`, accents and CRLF stay as they were written, for results that quote the text.
    """
    text = decode(read_bytes(source), source_name(source), check_encoding(encoding), announce)
    return normalise_chunks(text, exact=exact)


def read_raw_chunks(source: Path | BinaryIO) -> Iterator[str]:
    """Like `read_chunks` for UTF-8, but other bytes are kept, as Python's surrogate escapes."""
    return normalise_chunks(codecs.iterdecode(read_bytes(source), "utf-8", "surrogateescape"))


def read_lines(source: Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Normalised lines without their ends, the empty ones too."""
    return chain.from_iterable(read_line_batches(source, encoding))


def read_line_batches(
    source: Path | BinaryIO, encoding: str | None = None, *, exact: bool = False, is_document: bool = False
) -> Iterator[list[str]]:
    """The same lines as they arrive: many at a time from a file, one at a time from a person.

    A document may be all one line, so that only memory limits its length.
    """
    unfinished: list[str] = []
    done = waiting = 0  # lines, and the characters of the next
    for chunk in read_chunks(source, encoding, exact=exact):
        *lines, rest = chunk.split("\n")
        size = waiting + len(lines[0] if lines else rest)  # the other lines are shorter than a chunk
        if is_document:
            _require_room(size, source_name(source))
        else:
            require_short(size, f"{source_name(source)}, line {done + 1:,}", "Split it into shorter lines")
        done, waiting = done + len(lines), len(rest) + (0 if lines else waiting)
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
            yield lines
        if rest:
            unfinished.append(rest)
    if unfinished:
        yield ["".join(unfinished)]


def read_whole(path: Path) -> str:
    return joined(read_chunks(path), path)


def joined(parts: Iterable[str], name: object) -> str:
    """The text of a format that is parsed whole. Reading stops as soon as it is too much to hold."""
    text, size = io.StringIO(), 0
    for part in parts:
        _require_room(size := size + text.write(part), name)
    return text.getvalue()


def _require_room(characters: int, name: object) -> None:
    require_memory(BYTES_A_CHARACTER * characters, f"{name} is read whole, and its beginning alone", SMALLER)
