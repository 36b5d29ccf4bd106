"""Tokenizers for characters, bytes, words, spaced symbols and subwords, and how they are learnt from text."""

import base64
import codecs
import io
import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby, islice, repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith.data.sources import MIN_COUNT
from seqsmith.data.tokens import clusters
from seqsmith.errors import ModelError, SettingError

Unit = Literal["char", "byte", "word", "subword", "symbols"]
Ids = NDArray[np.int32]

UNIT_NOUNS = {"char": "character", "byte": "byte", "word": "word", "subword": "subword", "symbols": "symbol"}
UNKNOWN = 0
UNKNOWN_SYMBOL = "<unk>"
BYTE_SYMBOLS = tuple(chr(value) if value < 0x80 else f"<0x{value:02X}>" for value in range(256))

_HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"

# Running text may have no line breaks at all, so a very long line counts as several rows.
# A heading, such as a speaker's name and a colon, is part of the row that it begins.
_ROW = re.compile(r"(?:[^\n]{1,40}:\n)?[^\n]{1,2000}\S{0,200}")

# sentencepiece writes a space as this character, and so cannot tell the two apart.
_SPACE_MARK = "\u2581"
_SURROGATES = "\ud800-\udfff"
_BYTE_PIECES = 256
_PROBE = " a  b\t\ufb01 "  # what a normaliser would change
_LARGEST_SIZE = 1 << 24  # more than any sample yields; the trainer counts up to it, in 32 bits
_SMALLEST_SIZE = 300
_DEFAULT_SIZES = (500, 8000)
_ALPHABET_SHARE = 0.75  # of the pieces beyond the bytes; the rest is left for merges
_SENTENCE_CHARACTERS = 1000  # the trainer skips sentences over 4,192 bytes

_DEFAULT_WORDS = 20_000
_FEWEST_WORDS = 100
# These two bound the memory that counting takes. Rare words beyond them would not be kept anyway.
_WORDS_COUNTED = 400_000
_LONGEST_WORD = 200
_LONGEST_PHONE = 3  # in letters, as a triphthong
_NUMBER_OR_CJK = re.compile(r"\d{3}|[\u2e80-\u9fff\uac00-\ud7ff]")


def utf8(text: str) -> bytes:
    """UTF-8, where a surrogate escape stands for its raw byte and any other surrogate for U+FFFD."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return utf8(re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text))


def split_words(text: str) -> list[str]:
    """Pieces that add up to `text`: a word or a mark, each with its leading space, or white space."""
    return _word_pattern().findall(text)


SPLITTERS: dict[Unit, Callable[[str], list[str]]] = {
    "word": split_words,
    "symbols": re.compile(r" ?\S+|\s").findall,  # whatever stands between spaces, such as phones
}


@cache
def _word_pattern() -> re.Pattern[str]:
    letter = rf"[^\W_{_HAN}]"
    # The look-ahead spares the end of every Latin word a search through hundreds of ranges.
    mark = rf"(?:(?=[^\0-\u02ff])[{_combining_ranges()}\u200c\u200d\U000e0100-\U000e01ef])"
    return re.compile(rf" ?(?:{letter}++(?:{mark}{letter}*+|['’]{letter}++)*+|\S{mark}*+)|\s")


def _combining_ranges() -> str:
    # `re` has no class for combining marks, and its \w leaves them out.
    ranges = []
    characters = map(chr, range(0x300, 0x1F000))
    for is_mark, group in groupby(characters, lambda character: unicodedata.category(character)[0] == "M"):
        if is_mark:
            run = list(group)
            ranges.append(f"{run[0]}-{run[-1]}")
    return "".join(ranges)


class Vocabulary:
    """Text to ids and back. Immutable, so threads may share it. Bad symbols raise ValueError."""

    def __init__(self, unit: Unit, symbols: Sequence[str], spellings: Iterable[bytes]) -> None:
        self.unit = unit
        self.symbols = (UNKNOWN_SYMBOL, *symbols)  # the text of each id; part of a character shows as <0xC3>
        self.spellings = ("\ufffd".encode(), *spellings)  # the UTF-8 of each id
        self._ids = {symbol: index for index, symbol in enumerate(symbols, start=1)}
        self.newline = self._ids.get("\n")
        # Bytes held as Latin-1 strings, which join several times faster than bytes objects.
        self._latin = np.array([spelling.decode("latin-1") for spelling in self.spellings], object)

    @staticmethod
    def from_symbols(unit: Unit, symbols: Sequence[str]) -> "Vocabulary":
        """Characters, bytes or words, numbered from 1 in the order given."""
        if len(set(symbols)) < len(symbols):
            raise ValueError("a symbol is listed twice")
        if any(not symbol or ("\n" in symbol and symbol != "\n") for symbol in symbols):
            raise ValueError("a symbol is empty or spans lines")
        if unit in SPLITTERS:
            return Vocabulary(unit, symbols, map(str.encode, symbols))
        return Characters(symbols) if unit == "char" else Bytes(symbols)

    @classmethod
    def from_json(cls, obj: object) -> "Vocabulary":
        try:
            match obj:
                case {"unit": "subword", "model": str(model)}:
                    return Subwords(base64.b64decode(model, validate=True))
                case {"unit": "char" | "byte" | "word" | "symbols" as unit, "symbols": list(symbols)}:
                    if not symbols or not all(isinstance(symbol, str) for symbol in symbols):
                        raise ValueError("its symbols are not a list of strings")
                    return cls.from_symbols(unit, symbols)
            raise ValueError("it needs a known unit, and symbols or a subword model")
        except ValueError as error:
            raise ModelError(
                f"the model's vocabulary is damaged: {error}. Copy the model again, or train it again"
            ) from error

    def to_json(self) -> dict[str, Any]:
        return {"unit": self.unit, "symbols": list(self.symbols[1:])}

    def __len__(self) -> int:
        return len(self.symbols)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.unit, self.symbols) == (other.unit, other.symbols)

    def __hash__(self) -> int:
        return hash((self.unit, self.symbols))

    def split(self, text: str) -> list[str]:
        """The symbols of normalised text. Unseen ones keep their own text."""
        return SPLITTERS[self.unit](text)

    def encode(self, text: str) -> Ids:
        """The ids of normalised text. Unseen symbols become UNKNOWN."""
        return self.encode_many([text])[0]

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        """The ids of all texts end to end, and each text's length in symbols."""
        pieces = list(map(self.split, texts))
        ids = map(self._ids.get, chain.from_iterable(pieces), repeat(UNKNOWN))
        return np.fromiter(ids, np.int32), _lengths(pieces)

    def unseen(self, text: str) -> list[str]:
        """The distinct symbols of `text` that the vocabulary lacks, in order of appearance."""
        return [symbol for symbol in dict.fromkeys(self.split(text)) if symbol not in self._ids]

    def decode(self, ids: ArrayLike) -> str:
        return self._spell(ids).decode("utf-8", "replace")

    def row_keys(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """For each symbol, a number that its row shares with all repeats of it."""
        # In Latin-1 a place is a byte, whatever the unit.
        rows = list(_ROW.finditer(self._spell(ids).decode("latin-1")))
        keys = [0, *(_row_key(row[0].encode("latin-1").decode("utf-8", "replace")) for row in rows)]
        ends = np.array(list(map(len, self.spellings)))[ids].cumsum()
        firsts = ends.searchsorted([row.start() for row in rows], "right")
        return np.array(keys).astype(np.int32).repeat(np.diff(firsts, prepend=0, append=len(ids)))

    def decoder(self) -> Callable[[NDArray[np.int32], bool], str]:
        """A function of (ids, final) for one stream. It holds back a character until it is whole."""
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        return lambda ids, final: utf8.decode(self._spell(ids), final)

    def _spell(self, ids: ArrayLike) -> bytes:
        return "".join(self._latin.take(np.asarray(ids, np.intp)).tolist()).encode("latin-1")


class Characters(Vocabulary):
    def __init__(self, symbols: Sequence[str]) -> None:
        if any(len(symbol) != 1 for symbol in symbols):
            raise ValueError("a symbol is not one character")
        super().__init__("char", symbols, map(str.encode, symbols))
        self._table = _id_table(list(map(ord, symbols)))

    def split(self, text: str) -> list[str]:
        return list(text)

    def encode(self, text: str) -> Ids:
        return self._table.take(_code_points(text), mode="clip")

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        return self.encode("".join(texts)), _lengths(texts)


class Bytes(Vocabulary):
    def __init__(self, symbols: Sequence[str]) -> None:
        if not set(symbols) <= set(BYTE_SYMBOLS):
            raise ValueError("a symbol is not a byte")
        values = list(map(BYTE_SYMBOLS.index, symbols))
        super().__init__("byte", symbols, (bytes([value]) for value in values))
        self._table = _id_table(values)

    def split(self, text: str) -> list[str]:
        return [BYTE_SYMBOLS[value] for value in utf8(text)]

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        encoded = list(map(utf8, texts))
        return self._table.take(np.frombuffer(b"".join(encoded), np.uint8), mode="clip"), _lengths(encoded)


class Subwords(Vocabulary):
    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
        except RuntimeError as error:
            raise ValueError("the subword model cannot be read") from error
        byte_ids = [processor.piece_to_id(f"<0x{value:02X}>") for value in range(_BYTE_PIECES)]
        if processor.unk_id() != UNKNOWN or UNKNOWN in byte_ids:
            raise ValueError("the subword model has no byte fallback")

        symbols = [processor.id_to_piece(index).replace(_SPACE_MARK, " ") for index in range(len(processor))]
        spellings = [symbol.encode() for symbol in symbols]
        for value, index in enumerate(byte_ids):
            spellings[index] = bytes([value])
        # No learnt piece holds a newline, so it always falls back to its byte.
        symbols[byte_ids[ord("\n")]] = "\n"
        super().__init__("subword", symbols[1:], spellings[1:])
        self._space_mark_ids = [byte_ids[value] for value in _SPACE_MARK.encode()]
        spelt = b"".join(spellings[index] for index in processor.encode(_PROBE))
        # A model that has learnt no space falls back to the bytes of the mark.
        if spelt != (_PROBE if " " in symbols else _PROBE.replace(" ", _SPACE_MARK)).encode():
            raise ValueError("the subword model changes or loses text")

    def to_json(self) -> dict[str, Any]:
        return {"unit": self.unit, "model": base64.b64encode(self._model).decode("ascii")}

    def split(self, text: str) -> list[str]:
        return [self.symbols[index] for index in self.encode(text).tolist()]

    def encode(self, text: str) -> Ids:
        # Line by line is the same, and faster: merging takes n log n.
        return self.encode_many(re.findall(r"[^\n]*\n|[^\n]+", text))[0]

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        encoded = [self._encode(text) for text in texts]
        return np.fromiter(chain.from_iterable(encoded), np.int32), _lengths(encoded)

    def unseen(self, text: str) -> list[str]:
        return list(dict.fromkeys(re.findall(f"[{_SURROGATES}]", text)))

    def _encode(self, text: str) -> list[int]:
        plain, *rest = re.split(f"([{_SPACE_MARK}{_SURROGATES}])", text)
        ids: list[int] = self._processor.encode(plain)
        for special, plain in zip(rest[::2], rest[1::2], strict=True):
            ids += self._space_mark_ids if special == _SPACE_MARK else [UNKNOWN]
            ids += self._processor.encode(plain)
        return ids


def _code_points(text: str) -> NDArray[np.uint8] | NDArray[np.uint32]:
    if text.isascii():
        return np.frombuffer(text.encode("ascii"), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.dtype("<u4"))


def _lengths(sequences: Sequence[Sequence[object]]) -> NDArray[np.int64]:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _id_table(values: list[int]) -> Ids:
    # One spare entry, so that a clipped look-up of any larger value finds UNKNOWN.
    table = np.full(max(values, default=0) + 2, UNKNOWN, np.int32)
    table[values] = np.arange(1, len(values) + 1)
    return table


def _row_key(row: str) -> int:
    """The same for the repeats of a row, in any case or spacing."""
    return hash("".join(row.casefold().split()))


def is_character(text: str) -> bool:
    return len(clusters(text.strip())) < 2


class Sightings:
    """Finds the strings that `min_count` different rows hold."""

    def __init__(self, min_count: int) -> None:
        self.common: set[str] = set()
        self.rare: dict[str, tuple[int, ...]] = {}  # with the keys of their rows
        self._min_count = min_count

    def add(self, row: str, strings: Iterable[str]) -> None:
        if rare := set(strings) - self.common:
            self.add_key(_row_key(row), rare)

    def add_key(self, key: int, strings: Iterable[str]) -> None:
        for string in strings:
            if string not in self.common and key not in (keys := self.rare.get(string, ())):
                self.rare[string] = (*keys, key)
                if len(keys) + 1 >= self._min_count:
                    self.common.add(string)
                    del self.rare[string]


def learn_vocabulary(
    unit: Unit,
    texts: Iterable[str],
    size: int | None,
    base: Vocabulary | None,
    newline: bool,
    min_count: int = MIN_COUNT,
    rows: Iterator[str] | None = None,
) -> Vocabulary:
    """The `size` most frequent characters, bytes or words, after those of `base`, which keep their ids.

    A word must be in `min_count` different lines, or in so many of the `rows` that they were taken from.
    """
    known = base.symbols[1:] if base else ()
    if unit in SPLITTERS:
        seen = Sightings(min_count)
        counts = _count_words(unit, texts, max(_WORDS_COUNTED, 4 * (size or 0)), seen, rows)
        if min_count > 1:
            kept = seen.common | (_phones(counts) if unit == "symbols" else set())
            counts = {word: count for word, count in counts.items() if word in kept or is_character(word)}
    else:
        counts = _count_codes(unit, texts)
    required = ["\n"] if newline and "\n" not in known else []
    candidates = sorted(counts.keys() - {*known, *required}, key=lambda symbol: (-counts[symbol], symbol))

    if size is not None:
        candidates = candidates[: max(size - len(known) - len(required), 0)]
    elif unit == "word":
        repeated = [symbol for symbol in candidates if counts[symbol] > 1]
        enough = len(known) + len(repeated) >= _FEWEST_WORDS
        candidates = (repeated if enough else candidates)[: _DEFAULT_WORDS - len(required)]
    added = sorted(required + candidates, key=BYTE_SYMBOLS.index if unit == "byte" else str)
    return Vocabulary.from_symbols(unit, [*known, *added])


def letters(token: str) -> int:
    """Not counting accents, length marks, or the digits that mark stress and tone."""
    kinds = map(unicodedata.category, re.sub(r"(?<=[^\W\d])\d\d?$", "", token))
    return sum(kind not in ("Mn", "Mc", "Lm", "Sk", "No") for kind in kinds) or 1


def _phones(counts: dict[str, int]) -> set[str]:
    """None, unless the symbols are as short as an inventory's."""
    sizes = {symbol: letters(symbol.strip()) for symbol in counts}
    if sum((sizes[symbol] - 2) * count for symbol, count in counts.items() if symbol.strip()) > 0:
        return set()
    return {
        symbol for symbol in counts if sizes[symbol] <= _LONGEST_PHONE and not _NUMBER_OR_CJK.search(symbol)
    }


def _count_codes(unit: Unit, texts: Iterable[str]) -> dict[str, int]:
    totals = np.zeros(sys.maxunicode + 1, np.int64)
    top = 0
    for text in texts:
        counts = np.bincount(_code_points(text) if unit == "char" else np.frombuffer(utf8(text), np.uint8))
        totals[: len(counts)] += counts
        top = max(top, len(counts))
    return {
        chr(code) if unit == "char" else BYTE_SYMBOLS[code]: int(totals[code])
        for code in np.flatnonzero(totals[:top]).tolist()
    }


def _count_words(
    unit: Unit, texts: Iterable[str], most: int, seen: Sightings, rows: Iterator[str] | None
) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(words := [word for word in SPLITTERS[unit](text) if len(word) <= _LONGEST_WORD])
        lines = text.split("\n")[:-1] if rows else _ROW.findall(text)
        own_rows = list(islice(rows, len(lines))) if rows else lines
        if not rows or set(words) - seen.common - {"\n"}:  # phones are soon all common
            for row, line in zip(own_rows, lines, strict=True):
                seen.add(row, filter(counts.__contains__, SPLITTERS[unit](line)))
        if len(counts) > most:
            counts = Counter(dict(counts.most_common(most // 2)))
            seen.rare = {word: keys for word, keys in seen.rare.items() if word in counts}
    return counts


def train_subwords(sample: str, corpus_bytes: int, size: int | None, min_count: int = MIN_COUNT) -> bytes:
    """A model of `size` pieces, or as many as `sample` allows."""
    import sentencepiece

    if size is not None and size < _SMALLEST_SIZE:
        raise SettingError(
            f"--vocabulary-size {size} is too small for --unit subword, where {_BYTE_PIECES} pieces are "
            f"single bytes. Give at least {_SMALLEST_SIZE}"
        )
    counts = Counter(sample)
    size = min(size or _default_size(corpus_bytes, counts), _LARGEST_SIZE)

    # The trainer fails if the alphabet outgrows the size, so rare characters are left to the bytes.
    room = int((size - _BYTE_PIECES) * _ALPHABET_SHARE)
    left_out = [character for character, _ in counts.most_common()[room:]]
    breaks = dict.fromkeys(map(ord, [*left_out, _SPACE_MARK, "\u2585", "\0", "\t", "\r"]), "\n")
    sentences = re.findall(f"[^\n]{{1,{_SENTENCE_CHARACTERS}}}", sample.translate(breaks))

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences or [" "]),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        unk_id=UNKNOWN,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return _without_rare_pieces(model.getvalue(), sample, min_count) if min_count > 1 else model.getvalue()


def _without_rare_pieces(model: bytes, sample: str, min_count: int) -> bytes:
    """On little text, merging goes on until it has spelt out words that only one row holds."""
    text = "\n".join({_row_key(row): row.replace("\n", "\t") for row in _ROW.findall(sample)}.values()) + "\n"

    def is_common(piece: str) -> bool:
        start = 0
        for _ in range(min_count):
            if (start := text.find(piece, start)) < 0:
                return False
            start = text.index("\n", start)
        return True

    # The protocol buffer begins with a record for each piece: a tag, one byte of length, and the piece.
    kept, rest = [], io.BytesIO(model)
    for number, piece in enumerate(Subwords(model).symbols):
        head = rest.read(2)
        record = head + rest.read(head[1])
        if number <= _BYTE_PIECES or is_character(piece) or is_common(piece):
            kept.append(record)
    return b"".join(kept) + rest.read()


def _default_size(corpus_bytes: int, counts: Counter[str]) -> int:
    smallest, largest = _DEFAULT_SIZES
    alphabet = sum(count > 1 for count in counts.values())
    for_alphabet = _BYTE_PIECES + math.ceil(alphabet / _ALPHABET_SHARE)
    return min(max(smallest, 2 * math.isqrt(corpus_bytes), for_alphabet), largest)
