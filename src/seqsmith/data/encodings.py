"""From bytes to characters: by the byte order mark, else as UTF-8, else as chardet says."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain

from seqsmith.data.formats import workbook
from seqsmith.errors import DataError, SettingError

_HEAD_BYTES = 8192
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


def is_text(head: bytes) -> bool:
    """Whether a file that begins so is text, and has some."""
    try:
        return head not in (b"", "\ufeff".encode(_opening_encoding(head, "", None) or "utf-8"))
    except DataError:
        return False


def decode(
    chunks: Iterator[bytes], name: str, requested: str | None, announce: Callable[[str], None]
) -> Iterator[str]:
    """Not yet normalised. A detected encoding is passed to `announce`."""
    chunks = chain([head := next(chunks, b"")], chunks)
    if workbook.is_office_file(head):
        yield from map(workbook.as_line, workbook.read(chunks, name, announce))
        return
    encoding = _opening_encoding(head, name, requested)  # None for as long as the text is ASCII
    decoder, position, line = codecs.getincrementaldecoder(encoding or "utf-8")(), 0, 1
    as_utf8: UndecodableError | None = None

    def refusal(error: UnicodeDecodeError) -> UndecodableError:
        used, before = encoding or "utf-8", error.object[: error.start]
        at = line + before.decode(used, "ignore").count("\n")
        return UndecodableError(
            f"{name}, line {at:,}: byte 0x{error.object[error.start]:02X} at position "
            f"{position - len(error.object) + error.start} is not valid {used.upper()}. Mend the file, or "
            "name its encoding with --encoding"
        )

    for chunk in chain(chunks, [b""]):
        position += len(chunk)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            if encoding or not (detected := _legacy_encoding(error.object)):
                raise refusal(error) from None
            as_utf8, encoding = refusal(error), detected
            decoder = codecs.getincrementaldecoder(detected)()
            try:
                text = decoder.decode(error.object, final=not chunk)
            except UnicodeDecodeError as other:
                raise refusal(other) from None
            above = error.object.count(b"\n", 0, error.start)
            example = text.split("\n", above + 1)[above][:60].strip()
            announce(
                f"{name} is not UTF-8 (line {line + above:,}), so it is read as {detected}, which gives "
                f"{example!r}. If that is wrong, name the right one with --encoding"
            )
        if as_utf8 and encoding == "cp1252" and _SURELY_UTF8.search(chunk):  # so those bytes were damage
            raise as_utf8
        encoding = encoding or (None if text.isascii() else "utf-8")
        line += text.count("\n")
        yield text


def _opening_encoding(head: bytes, name: str, requested: str | None) -> str | None:
    """The encoding that the start of a file settles, if any. Refuses what is not text."""
    head = head[:_HEAD_BYTES]
    if marked := next((own for own in _UNICODE if head.startswith("\ufeff".encode(own))), None):
        return marked
    if kind := next((kind for sign, kind in _SIGNATURES.items() if re.match(sign, head, re.DOTALL)), None):
        raise DataError(
            f"{name} is a binary file, not text: it is {kind}. Unpack it, or save it as plain text, CSV "
            "or .xlsx"
        )
    if requested in _UNICODE[:-1]:
        return requested
    if re.fullmatch(rb"(?:[\t-\xff]\0){2,}|(?:\0[\t-\xff]){2,}", head):  # may be too short for chardet
        return "utf-16-le" if head[0] else "utf-16-be"
    if b"\0" in head and (wide := _detect(head)) in _UNICODE[:-1]:
        return wide
    if requested in ("utf-16", "utf-32"):
        return f"{requested}-le"
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if controls > max(3, len(head) * 0.04) or controls == len(head) > 0:  # random bytes have 8%
        raise DataError(
            f"{name} is a binary file, not text: it is full of control bytes. Give plain or gzipped text; "
            "if this is UTF-16 text, say so with --encoding"
        )
    return requested


def _legacy_encoding(sample: bytes) -> str | None:
    """Of bytes that are not valid UTF-8. None if they are damaged UTF-8, which chardet would not say."""
    foreign = re.sub(r"[\0-\x7f]+", "", sample.decode("utf-8", "replace"))
    if 2 * foreign.count("\ufffd") <= len(foreign):
        return None
    if sum(byte > 0x7F for byte in set(sample)) <= 2:  # too few letters for chardet
        return "cp1252"
    detected = _detect(b"\n".join(line for line in sample.split(b"\n") if not line.isascii()))
    return None if detected in _UNICODE else detected


def _detect(sample: bytes) -> str | None:
    import chardet

    found = chardet.detect(sample, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB)
    return check_encoding(found["encoding"])
