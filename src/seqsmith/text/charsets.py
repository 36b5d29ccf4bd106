"""From bytes to characters, in the encoding that is named, declared or detected."""

import codecs
from collections.abc import Callable, Iterator
from itertools import chain

from seqsmith.errors import DataError, SettingError
from seqsmith.text import detection
from seqsmith.text.streams import ByteStream
from seqsmith.text.workbooks import workbook_text

_SAMPLE_BYTES = 1 << 16
_ASCII = bytes(range(128))


class BinaryFileError(DataError):
    """The file is not text."""


class UndecodableError(DataError):
    """The file is text, but its encoding is unknown or some bytes break it."""


def check_encoding(name: str | None) -> str | None:
    """Python's own name for the value of --encoding."""
    if name is None:
        return None
    try:
        "a".encode(name)  # refuses codecs that are not text encodings, such as base64
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise SettingError(
            f"--encoding {name!r} is not a known text encoding. Give a name such as utf-8, utf-16, "
            "cp1252, cp1251, shift_jis or gb18030, or leave it out to have it detected"
        ) from None


def opening_encoding(head: bytes, name: str, requested: str | None) -> str | None:
    """The encoding that the start of a file settles, or None if it is UTF-8 until proven otherwise."""
    if marked := detection.marked_encoding(head):
        return marked
    if kind := detection.signed_kind(head):
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is {kind}. Unpack it, or save it as plain text, CSV "
            "or .xlsx"
        )
    if requested in ("utf-16", "utf-32"):
        order = (detection.wide_encoding(head) or "le")[-2:]
        return f"{requested}-{order}"
    if requested and requested.startswith(("utf-16", "utf-32")):
        return requested
    if wide := detection.wide_encoding(head):
        return wide
    if kind := detection.binary_kind(head):
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is {kind}. Give plain or gzipped text; "
            "if this is UTF-16 text, say so with --encoding"
        )
    return requested


def decode(stream: ByteStream, requested: str | None, announce: Callable[[str], None]) -> Iterator[str]:
    """The characters of `stream`, not yet normalised. A guessed encoding is passed to `announce`."""
    head = stream.look_ahead(detection.HEAD_BYTES)
    if detection.is_office_file(head):
        yield workbook_text(chain([head], stream), stream.name, announce)
        return
    encoding = opening_encoding(head, stream.name, requested)
    decoder = _Decoder(stream.name, encoding or "utf-8")
    chunks = chain([head], stream)
    if encoding is None:
        # All candidates agree on ASCII, so the choice can wait for the first other byte.
        for chunk in chunks:
            plain = len(chunk) if chunk.isascii() else len(chunk) - len(chunk.lstrip(_ASCII))
            yield decoder.decode(chunk[:plain])
            if plain < len(chunk):
                sample = stream.look_ahead(_SAMPLE_BYTES, chunk[plain:])
                decoder.settle(sample, announce)
                yield decoder.decode(sample)
                break
    for chunk in chunks:
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


class _Decoder:
    """An incremental decoder that knows where it is in the file."""

    def __init__(self, name: str, encoding: str) -> None:
        self._name = name
        self._encoding = encoding
        self._codec = codecs.getincrementaldecoder(encoding)()
        self._position = 0
        self._line = 1
        self._if_utf8: UndecodableError | None = None
        self._tail = b""

    def settle(self, sample: bytes, announce: Callable[[str], None]) -> None:
        """Choose the encoding from `sample`, the bytes that come next."""
        try:
            # A sample shorter than asked for ends with a line or with the file.
            codecs.utf_8_decode(sample, "strict", len(sample) < _SAMPLE_BYTES and b"\n" not in sample)
        except UnicodeDecodeError as error:
            refusal = self._refusal(error, self._position)
            guess = detection.legacy_encoding(sample[: error.start + _SAMPLE_BYTES])
            if guess is None:
                raise refusal from None
            line = self._line + sample.count(b"\n", 0, error.start)
            example = sample.decode(guess, "ignore").partition("\n")[0][:30].strip()
            announce(
                f"{self._name} is not UTF-8 (line {line:,}), so it is read as {guess}, which gives "
                f"{example!r}. If that is wrong, name the right one with --encoding"
            )
            self._encoding = guess
            self._codec = codecs.getincrementaldecoder(guess)()
            self._if_utf8 = refusal if guess == "cp1252" else None

    def decode(self, chunk: bytes, final: bool = False) -> str:
        if self._if_utf8:
            # Real UTF-8 further on shows that the bytes taken for cp1252 were damage.
            if detection.has_utf8_characters(seen := self._tail + chunk):
                raise self._if_utf8
            self._tail = seen[-5:]
        self._position += len(chunk)
        try:
            text = self._codec.decode(chunk, final)
        except UnicodeDecodeError as error:
            raise self._refusal(error, self._position - len(error.object)) from None
        self._line += text.count("\n")
        return text

    def _refusal(self, error: UnicodeDecodeError, offset: int) -> UndecodableError:
        line = self._line + error.object[: error.start].decode(self._encoding, "ignore").count("\n")
        return UndecodableError(
            f"{self._name}, line {line:,}: byte 0x{error.object[error.start]:02X} at position "
            f"{offset + error.start} is not valid {self._encoding.upper()}. Mend the file, name its "
            "encoding with --encoding, or train on its raw bytes with --unit byte"
        )
