"""From bytes to characters, in the encoding that is named, declared or detected."""

import codecs
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

from seqsmith.data.formats.workbook import workbook_text
from seqsmith.data.streams import ByteStream
from seqsmith.errors import DataError, SettingError

_FEWEST_CHARACTERS = 12  # different ones
_SAMPLE_CHARACTERS = 4000
_KANA = re.compile("[\u3041-\u30ff]")
# An encoding, and the first and last code of its everyday characters.
_BLOCKS = {
    "Korean": [("euc_kr", 0xB0A1, 0xC8FE)],
    "Japanese": [("euc_jp", 0xA4A1, 0xA5FE), ("euc_jp", 0xB0A1, 0xCFD3)],
    "Chinese": [("gb2312", 0xB0A1, 0xD7F9), ("big5", 0xA440, 0xC67E)],
}
# Korean is first: all of its block is everyday Chinese as well, but not the other way round.
_CANDIDATES = (
    ("cp949", "Korean", 0.95),
    ("cp932", "Japanese", 0.9),
    ("euc_jp", "Japanese", 0.9),
    ("gb18030", "Chinese", 0.88),
    ("big5", "Chinese", 0.88),
    ("cp950", "Chinese", 0.88),
)

HEAD_BYTES = 8192

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")

_SIGNATURES = {
    rb"PK\x03\x04.{26}mimetype.{0,40}opendocument": "an OpenDocument file (.ods or .odt)",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive or an office document",
    rb"\xd0\xcf\x11\xe0\xa1\xb1": "an old Office file (.xls or .doc), or one with a password",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,8}[\0-\x08]": "an image",
    rb"%PDF-\d": "a PDF document",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "compressed, and not with gzip",
    rb".{257}ustar[\0 ]": "a tar archive",
}
# Bell, backspace, escape and the ASCII separators are left out: logs and exports hold them.
_CONTROLS = bytes([*range(0x07), *range(0x0E, 0x1B)])
_STRAY_CONTROLS = 3
_BINARY_CONTROL_SHARE = 0.04  # random bytes have 0.08

# Sequences that UTF-8 text is full of, and that cp1252 text hardly ever forms by chance: accented
# Latin letters, punctuation and symbols, emoji, or two multi-byte characters in a row.
_SURELY_UTF8 = (
    rb"[\xc2-\xc5][\x80-\xbf]|[\xe2\xef][\x80-\xbf]{2}|\xf0[\x80-\xbf]{3}"
    rb"|(?:[\xc6-\xdf][\x80-\xbf]|[\xe0-\xee][\x80-\xbf]{2}){2}"
)
# What other code pages look like when read as cp1252: words made of accented letters, symbols or
# capitals inside a word, runs of assorted symbols.
_NOT_WESTERN = r"[À-ÖØ-öø-ÿ]{4,}|[a-z][¡-¬¯-³µ¶¸-º¼-ÞŠŒŽŸƒ‚†‡ˆ‰˜][a-z]|[^\0-\x7f\xa0«»“”„‘’…–—•]{5,}"
# Letters that no Western language uses together. Czech, Polish, Turkish, Hungarian, Romanian.
_FOREIGN_ALPHABETS = ("øì", "ê³", "êæ", "ýþç", "õûö", "ãþî")

# Latin code pages are left out: they differ in so few letters that a guess would often be wrong.
_OTHER_ENCODINGS = (
    *("cp1251", "koi8_r", "cp866", "iso8859_5", "cp1253", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "euc_jp", "cp949"),
)
_ENOUGH_EVIDENCE_BYTES = 100

_SAMPLE_BYTES = 1 << 16
_ASCII = bytes(range(128))


def east_asian_encoding(lines: bytes) -> str | None:
    for encoding, language, least_share in _CANDIDATES:
        try:
            text = lines.decode(encoding)[:_SAMPLE_CHARACTERS]
        except UnicodeDecodeError:
            continue
        runs = re.findall("[^\0-\x7f\u2010-\u2027\u3000-\u301f\uff01-\uff5e]+", text)
        letters = "".join(runs)
        # An accent and the letter after it make one character too, but hardly two in a row.
        if len(set(letters)) < _FEWEST_CHARACTERS or 3 * len(runs) > 2 * len(letters):
            continue
        if language == "Japanese" and 10 * len(_KANA.findall(letters)) < len(letters):
            continue
        if sum(map(_everyday(language).__contains__, letters)) >= least_share * len(letters):
            return encoding
    return None


@functools.cache
def _everyday(language: str) -> frozenset[str]:
    codes = (
        code.to_bytes(2).decode(encoding, "ignore")
        for encoding, first, last in _BLOCKS[language]
        for code in range(first, last + 1)
    )
    return frozenset([*codes, "\u30fc"])  # the long vowel of kana stands among the punctuation


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark declares."""
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)


def wide_encoding(head: bytes) -> str | None:
    """The form of UTF-16 or UTF-32 that the start of a file without a mark is in, if any."""
    head = head[:HEAD_BYTES]
    if b"\0" not in head:
        return None
    could_be_utf8 = not _has_many_controls(head) and _decode_start(head, "utf-8") is not None
    gap_bytes = sum(map(head.count, b" \r\n"))
    evidence = {}
    for encoding in _WIDE_ENCODINGS:
        text = _decode_start(head, encoding)
        if not text or sum(map(_is_odd, text)) > len(text) // 50:
            continue
        gaps = sum(map(text.count, " \r\n"))
        latin = len(text.encode("latin-1", "ignore"))
        # Nearly any bytes decode as UTF-16, but only real text has its spaces and line ends there.
        if latin > max(len(text) / 2, 1) or (gaps > gap_bytes / 10 and not could_be_utf8):
            evidence[encoding] = (gaps, latin)
    return max(evidence, key=evidence.__getitem__, default=None)


def is_office_file(head: bytes) -> bool:
    """A workbook, or one of its kin such as .docx."""
    return bool(re.match(rb"PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/)", head, re.DOTALL))


def signed_kind(head: bytes) -> str | None:
    """What a file's first bytes say that it is, if not text."""
    return next((kind for sign, kind in _SIGNATURES.items() if re.match(sign, head, re.DOTALL)), None)


def binary_kind(head: bytes) -> str | None:
    """What the start of a file with no signature is if it is not text. Rule out UTF-16 and UTF-32 first."""
    head = head[:HEAD_BYTES]
    if _has_many_controls(head) or (head and not head.strip(b"\0")):
        return "full of control bytes"
    return None


def has_utf8_characters(data: bytes) -> bool:
    return not data.isascii() and re.search(_SURELY_UTF8, data) is not None


def legacy_encoding(sample: bytes) -> str | None:
    """The encoding of bytes that are not valid UTF-8, or None unless the evidence is good."""
    as_utf8 = sample.decode("utf-8", "replace")
    bad = as_utf8.count("\ufffd")
    good = _count_non_ascii(as_utf8) - bad
    if good >= bad:
        return None
    # Whole lines only, since a character cut in two would rule out the right encoding.
    whole = sample[: sample.rfind(b"\n") + 1] or sample
    lines = b"\n".join(line for line in whole.split(b"\n") if not line.isascii())
    if east_asian := east_asian_encoding(lines):
        return east_asian
    if _is_western(sample):
        return None if has_utf8_characters(sample) else "cp1252"
    return _other_encoding(lines)


def _is_western(sample: bytes) -> bool:
    text = _decode_start(sample, "cp1252")
    if text is None:
        return False
    non_ascii = _count_non_ascii(text)
    # A run of one symbol is a rule or an ornament.
    odd = sum(_count_non_ascii(run) for run in re.findall(_NOT_WESTERN, text) if len(set(run)) > 1)
    counts = Counter(text)
    foreign = any(
        all(counts[letter] > max(non_ascii / 100, 1) for letter in letters) for letters in _FOREIGN_ALPHABETS
    )
    return odd <= non_ascii / 10 and not foreign


def _other_encoding(lines: bytes) -> str | None:
    from charset_normalizer import from_bytes

    if _count_non_ascii(lines.decode("latin-1")) < _ENOUGH_EVIDENCE_BYTES:
        return None
    matches = list(from_bytes(lines, cp_isolation=list(_OTHER_ENCODINGS), preemptive_behaviour=False))
    if not matches:
        return None
    best, *rivals = matches
    if best.chaos > 0.1 or not best.coherence or re.search(r"[a-z][^\W\0-\x7f][a-z]", str(best)[:2000]):
        return None
    if any(rival.chaos < best.chaos + 0.02 and rival.coherence > best.coherence - 0.05 for rival in rivals):
        return None
    return best.encoding


def _decode_start(data: bytes, encoding: str) -> str | None:
    """Decode bytes that may end in the middle of a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeDecodeError:
        return None


def _has_many_controls(head: bytes) -> bool:
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls > max(_STRAY_CONTROLS, len(head) * _BINARY_CONTROL_SHARE)


def _is_odd(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cn", "Co") and not character.isspace()


def _count_non_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))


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
    if marked := marked_encoding(head):
        return marked
    if kind := signed_kind(head):
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is {kind}. Unpack it, or save it as plain text, CSV "
            "or .xlsx"
        )
    if requested in ("utf-16", "utf-32"):
        order = (wide_encoding(head) or "le")[-2:]
        return f"{requested}-{order}"
    if requested and requested.startswith(("utf-16", "utf-32")):
        return requested
    if wide := wide_encoding(head):
        return wide
    if kind := binary_kind(head):
        raise BinaryFileError(
            f"{name} is a binary file, not text: it is {kind}. Give plain or gzipped text; "
            "if this is UTF-16 text, say so with --encoding"
        )
    return requested


def decode(stream: ByteStream, requested: str | None, announce: Callable[[str], None]) -> Iterator[str]:
    """The characters of `stream`, not yet normalised. A guessed encoding is passed to `announce`."""
    head = stream.look_ahead(HEAD_BYTES)
    if is_office_file(head):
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
            guess = legacy_encoding(sample[: error.start + _SAMPLE_BYTES])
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
            if has_utf8_characters(seen := self._tail + chunk):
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
