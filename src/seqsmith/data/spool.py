"""Joins files or texts into one scratch file of normalised UTF-8, so that each is read only once."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from seqsmith.data.decoding import read_chunks, read_raw_chunks
from seqsmith.data.encodings import UndecodableError
from seqsmith.data.items import has_items, item_texts
from seqsmith.data.normalisation import INVISIBLE
from seqsmith.data.records import Reading
from seqsmith.data.sources import Source, Texts, counted, name_of, normalised
from seqsmith.data.streams import open_file, read_bytes
from seqsmith.errors import DataError, warn
from seqsmith.machine import in_chunks

BLOCK_BYTES = 1 << 18
_SAMPLE_PIECES = 1024
_GUESSES_SHOWN = 3
_SPACES = "".join(re.findall(r"\s", "".join(map(chr, range(0x3001)))))  # what str.strip removes


class Spool:
    """What is read back depends only on the text, never on how it was cut when written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = 0

    def write(self, data: bytes) -> None:
        self._file.seek(self.size)
        self.size += self._file.write(data)

    def truncate(self, size: int) -> None:
        self.size = self._file.truncate(size)

    def blocks(self, stop: int | None = None) -> Iterator[bytes]:
        """The first `stop` bytes, cut between lines or else between words or characters."""
        stop = self.size if stop is None else stop
        position = 0
        while position < stop:
            block = self.read(position, min(BLOCK_BYTES, stop - position))
            if position + len(block) < stop:
                block = block[: _last_boundary(block)]
            elif stop < self.size:  # `stop` may lie inside a word or a character
                yield block[: max(block.rfind(b" "), _last_boundary(block))]
                return
            position += len(block)
            yield block

    def sample(self, size: int, stop: int) -> str:
        """About `size` bytes of text, evenly spread over the first `stop`."""
        if stop <= size:
            return self.read(0, stop).decode("utf-8", "ignore")
        starts = (index * stop // _SAMPLE_PIECES for index in range(_SAMPLE_PIECES))
        pieces = (self.read(start, size // _SAMPLE_PIECES) for start in starts)
        return b"\n".join(pieces).decode("utf-8", "ignore")

    def read(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        return self._file.read(size)


def as_text(block: bytes) -> str:
    return block.decode("utf-8", "surrogateescape")


def _last_boundary(block: bytes) -> int:
    if after_line := block.rfind(b"\n") + 1:
        return after_line
    if (before_space := block.rfind(b" ")) > 0:
        return before_space
    return codecs.utf_8_decode(block, "surrogateescape", False)[1]


@dataclass
class _Tally:
    lines: int = 0
    blank_lines: int = 0
    padded_items: int = 0
    returns: int = 0  # CR inside items
    has_content: bool = False


class Joiner:
    """Writes one source to `spool`. In lines mode that is its items, each with a newline after it."""

    def __init__(self, spool: Spool, *, lines: bool, raw_bytes: bytes | None, reading: Reading) -> None:
        """With `raw_bytes`, a file is kept raw if it cannot be decoded, or has only those beyond ASCII."""
        self._spool = spool
        self._lines_mode = lines
        self._raw_bytes = None if raw_bytes is None else raw_bytes + bytes(range(128))
        self._reading, self._encoding = reading, reading.encoding
        self._tally = _Tally()

    @property
    def items(self) -> int:
        return self._tally.lines - self._tally.blank_lines

    def join(self, source: Source, advance: Callable[[int], None]) -> None:
        """`advance` is told how many bytes of files have been read since it was last called."""
        if isinstance(source, Texts) and source.names:
            self._add_items(source)
        elif isinstance(source, Texts):
            self._add_texts(source.items)
        else:
            guesses = [guess for path in source for guess in self._add_file(path, len(source) == 1, advance)]
            for guess in guesses[:_GUESSES_SHOWN]:
                warn(guess)
            if more := len(guesses[_GUESSES_SHOWN:]):
                warn(f"not UTF-8 either: {counted(more, 'more file')}")
        if not self._tally.has_content:
            cause = "holds only white space" if self._spool.size or self._tally.lines else "is empty"
            raise DataError(f"the data ({name_of(source)}) {cause}. Give some text")
        if self._tally.blank_lines:
            warn(f"dropped {counted(self._tally.blank_lines, 'blank line')} of {name_of(source)}")
        if padded := self._tally.padded_items:
            warn(f"dropped white space at the end of {counted(padded, 'item')}")
        if returns := self._tally.returns:
            warn(
                f"kept {counted(returns, 'carriage return')} inside items, as CR ends no line in a file with "
                "LF. If it should, save the file with one kind of line end"
            )

    def _add_texts(self, texts: Sequence[str]) -> None:
        cleaned = list(normalised(texts))
        if self._lines_mode:
            cleaned = [text.removesuffix("\n") + "\n" for text in cleaned]
            if multiline := sum(text.count("\n") > 1 for text in cleaned):
                warn(f"split {counted(multiline, 'text')} with line breaks into one item a line")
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

    def _add_items(self, source: Path | Texts) -> None:
        items = item_texts(source, self._reading, self._lines_mode)
        self._add(map("".join, in_chunks(items, len, BLOCK_BYTES, BLOCK_BYTES)), alone=False)

    def _add_file(self, path: Path, alone: bool, advance: Callable[[int], None]) -> list[str]:
        """Returns what had to be guessed."""
        if has_items(path, self._reading, self._lines_mode):
            self._add_items(path)
            advance(path.stat().st_size)
            return []
        guesses: list[str] = []
        size, tally = self._spool.size, replace(self._tally)
        with open_file(path) as file:
            try:
                chunks = read_chunks(file, self._encoding, announce=guesses.append)
                chunks = _watched(chunks, file, advance)
                self._add(chunks, alone)
                is_raw = bool(guesses) and file.seekable() and self._has_only_raw_bytes(path)
            except UndecodableError as error:
                if not self._raw_bytes:
                    raise UndecodableError(f"{error}; or train on its raw bytes with --unit byte") from None
                if self._encoding or not file.seekable():
                    raise
                is_raw = True
            if is_raw:
                guesses = [f"{path} is not valid in any encoding that was tried, so it is read as raw bytes"]
                self._spool.truncate(size)
                self._tally = tally
                file.seek(0)
                self._add(read_raw_chunks(file), alone)
        if self._spool.size == size and self._tally == tally:
            raise DataError(f"{path} is empty. Give a file with text in it, or leave it out")
        return guesses

    def _has_only_raw_bytes(self, path: Path) -> bool:
        known = self._raw_bytes
        return known is not None and not any(chunk.translate(None, known) for chunk in read_bytes(path))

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


def _watched(chunks: Iterator[str], file: BinaryIO, advance: Callable[[int], None]) -> Iterator[str]:
    done = 0
    for chunk in chunks:
        if file.seekable():
            advance(file.tell() - done)
            done = file.tell()
        yield chunk
