"""Normalised text, kept as UTF-8 in a scratch file so that its sources are read only once."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO

BLOCK_BYTES = 1 << 18
_SAMPLE_PIECES = 1024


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
            block = self._read(position, min(BLOCK_BYTES, stop - position))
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
            return self._read(0, stop).decode("utf-8", "ignore")
        starts = (index * stop // _SAMPLE_PIECES for index in range(_SAMPLE_PIECES))
        pieces = (self._read(start, size // _SAMPLE_PIECES) for start in starts)
        return b"\n".join(pieces).decode("utf-8", "ignore")

    def _read(self, position: int, size: int) -> bytes:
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
