"""From bytes to characters, in the encoding that is named, declared or detected."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain

from seqsmith.data.formats.workbook import is_office_file, workbook_text
from seqsmith.data.streams import ByteStream
from seqsmith.errors import DataError, SettingError

HEAD_BYTES = 8192
_SAMPLE_BYTES = 1 << 16
_ASCII = bytes(range(128))

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_UNICODE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_SIGNATURES = {
    rb"PK\x03\x04.{26}mimetype.{0,40}opendocument": "an OpenDocument file (.ods or .odt)",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive or an office document",
    rb"\xd0\xcf\x11\xe0\xa1\xb1": "an old Office file (.xls or .doc), or one with a password",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,8}[\0-\x08]": "an image",
    rb"%PDF-\d": "a PDF document",
    rb"PAR1\x15": "Parquet, which is read only from a file of its own",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, and not with gzip",
    rb".{257}ustar[\0 ]": "a tar archive",
}
# Bell, backspace, escape and the ASCII separators are left out: logs and exports hold them.
_CONTROLS = bytes([*range(0x07), *range(0x0E, 0x1B)])
# Accented Latin letters, punctuation and emoji in UTF-8, which other Latin text hardly forms by chance.
_SURELY_UTF8 = re.compile(rb"[\xc2-\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}")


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
    if marked := next((own for own in _UNICODE if head.startswith("\ufeff".encode(own))), None):
        return marked
    if kind := next((kind for sign, kind in _SIGNATURES.items() if re.match(sign, head, re.DOTALL)), None):
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is {kind}. Unpack it, or save it as plain text, CSV "
            "or .xlsx"
        )
    head = head[:HEAD_BYTES]
    wide = _wide_encoding(head) if b"\0" in head else None
    if requested in ("utf-16", "utf-32"):
        return f"{requested}-{(wide or 'le')[-2:]}"
    if wide or requested in _UNICODE[:-1]:
        return requested if requested in _UNICODE[:-1] else wide
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if controls > max(3, len(head) * 0.04) or (head and not head.strip(b"\0")):  # random bytes have 8%
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is full of control bytes. Give plain or gzipped text; "
            "if this is UTF-16 text, say so with --encoding"
        )
    return requested


def decode(stream: ByteStream, requested: str | None, announce: Callable[[str], None]) -> Iterator[str]:
    """The characters of `stream`, not yet normalised. A guessed encoding is passed to `announce`."""
    head = stream.look_ahead(HEAD_BYTES)
    chunks = chain([head], stream)
    if is_office_file(head):
        yield workbook_text(chunks, stream.name, announce)
        return
    encoding = opening_encoding(head, stream.name, requested)
    decoder, position, line = codecs.getincrementaldecoder(encoding or "utf-8")(), 0, 1
    if_utf8: UndecodableError | None = None

    def refusal(error: UnicodeDecodeError) -> UndecodableError:
        used, before = encoding or "utf-8", error.object[: error.start]
        at = line + before.decode(used, "ignore").count("\n")
        return UndecodableError(
            f"{stream.name}, line {at:,}: byte 0x{error.object[error.start]:02X} at position "
            f"{position - len(error.object) + error.start} is not valid {used.upper()}. Mend the file, or "
            "name its encoding with --encoding"
        )

    for chunk in chain(chunks, [b""]):
        # All candidates agree on ASCII, so the choice waits for the first other byte.
        if is_open := encoding is None and not chunk.isascii():
            chunk = stream.look_ahead(len(chunk) - len(chunk.lstrip(_ASCII)) + _SAMPLE_BYTES, chunk)
            chunk += b"" if chunk.endswith(b"\n") else stream.look_ahead(4)
        elif if_utf8 and _SURELY_UTF8.search(chunk):  # so the bytes that were taken for cp1252 were damage
            raise if_utf8
        position += len(chunk)
        try:
            text = decoder.decode(chunk, not chunk or (is_open and len(chunk.lstrip(_ASCII)) < _SAMPLE_BYTES))
        except UnicodeDecodeError as error:
            if not is_open or not (guess := _legacy_encoding(chunk)):
                raise refusal(error) from None
            if_utf8 = refusal(error) if guess == "cp1252" else None
            encoding, decoder = guess, codecs.getincrementaldecoder(guess)()
            try:
                text = decoder.decode(chunk)
            except UnicodeDecodeError as other:
                raise refusal(other) from None
            above = chunk.count(b"\n", 0, error.start)
            example = text.split("\n", above + 1)[above][:60].strip()
            announce(
                f"{stream.name} is not UTF-8 (line {line + above:,}), so it is read as {guess}, which gives "
                f"{example!r}. If that is wrong, name the right one with --encoding"
            )
        encoding = encoding or ("utf-8" if is_open else None)
        line += text.count("\n")
        yield text


def _detect(sample: bytes) -> str | None:
    import chardet

    found = chardet.detect(sample, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB)
    return check_encoding(found["encoding"])


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark. A few Latin letters are too little for chardet."""
    if re.fullmatch(rb"(?:[\t-\xff]\0){2,}", head) or re.fullmatch(rb"(?:\0[\t-\xff]){2,}", head):
        return "utf-16-le" if head[0] else "utf-16-be"
    return found if (found := _detect(head)) in _UNICODE[:-1] else None


def _legacy_encoding(sample: bytes) -> str | None:
    """Of bytes that are not valid UTF-8. None if they are damaged UTF-8, which chardet would not say."""
    as_utf8 = sample.decode("utf-8", "replace")
    if 2 * as_utf8.count("\ufffd") <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return None
    # Whole lines only, since a character cut in two would rule out the right encoding.
    is_cut = len(sample.lstrip(_ASCII)) >= _SAMPLE_BYTES
    lines = whole if is_cut and not (whole := sample[: sample.rfind(b"\n") + 1]).isascii() else sample
    is_scant = len(set(sample.translate(None, _ASCII))) <= 2  # no evidence against the commonest
    guess = (
        "cp1252" if is_scant else _detect(b"\n".join(own for own in lines.split(b"\n") if not own.isascii()))
    )
    return None if guess in _UNICODE or (guess == "cp1252" and _SURELY_UTF8.search(sample)) else guess
