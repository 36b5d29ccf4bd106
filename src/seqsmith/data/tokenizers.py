"""Vocabularies of characters, bytes, words, spaced symbols and subwords, and how they are learnt."""

import base64
import io
import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith import _core
from seqsmith.data.sources import MIN_COUNT
from seqsmith.data.tokens import clusters
from seqsmith.errors import SettingError

Unit = Literal["char", "byte", "word", "subword", "symbols"]
Ids = NDArray[np.int32]

UNIT_NOUNS = {"char": "character", "byte": "byte", "word": "word", "subword": "subword", "symbols": "symbol"}
UNKNOWN = 0
BYTE_SYMBOLS = tuple(chr(value) if value < 0x80 else f"<0x{value:02X}>" for value in range(256))

# Running text may have no line breaks at all, so a very long line counts as several rows.
# A heading, such as a speaker's name and a colon, is part of the row that it begins.
_ROW = re.compile(r"(?:[^\n]{1,40}:\n)?[^\n]{1,2000}\S{0,200}")

# sentencepiece writes a space as this character, and so cannot tell the two apart.
_SPACE_MARK = "\u2581"
_BYTE_PIECES = 256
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


utf8 = _core.raw_bytes  # a surrogate escape stands for its raw byte, and any other surrogate for U+FFFD


class Vocabulary:
    """Text to ids and back, from its entry in a header. Immutable, so threads may share it."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._native = _core.Vocabulary(stored)
        self._stored = {key: stored[key] for key in ("unit", "symbols", "model") if key in stored}
        self.unit: Unit = stored["unit"]
        # The text of each id. Part of a character shows as <0xC3>.
        self.symbols = tuple(self._native.symbols())
        self.spellings = tuple(self._native.spellings())  # the UTF-8 of each id
        self.newline = self.symbols.index("\n") if "\n" in self.symbols else None

    def __reduce__(self) -> tuple[type[Self], tuple[Mapping[str, Any]]]:
        return type(self), (self._stored,)

    @classmethod
    def from_symbols(cls, unit: Unit, symbols: Iterable[str]) -> Self:
        """Characters, bytes or words, numbered from 1 in the order given."""
        return cls({"unit": unit, "symbols": list(symbols)})

    @classmethod
    def from_subwords(cls, model: bytes) -> Self:
        return cls({"unit": "subword", "model": base64.b64encode(model).decode("ascii")})

    def to_json(self) -> dict[str, Any]:
        return dict(self._stored)

    def __len__(self) -> int:
        return len(self.symbols)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.unit, self.symbols) == (other.unit, other.symbols)

    def __hash__(self) -> int:
        return hash((self.unit, self.symbols))

    def encode(self, text: str) -> Ids:
        """The ids of normalised text. Unseen symbols become UNKNOWN."""
        return self.encode_many([text])[0]

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        """The ids of all texts end to end, and each text's length in symbols."""
        return self._native.encode(texts)

    def unseen(self, text: str) -> list[str]:
        """The distinct symbols of `text` that the vocabulary lacks, in order of appearance."""
        return self._native.unseen(text)

    def spell(self, ids: ArrayLike) -> bytes:
        return self._native.spell(np.ascontiguousarray(ids, np.int32))

    def decode(self, ids: ArrayLike) -> str:
        return self.spell(ids).decode("utf-8", "replace")

    def row_keys(self, ids: NDArray[np.int32]) -> NDArray[np.int32]:
        """For each symbol, a number that its row shares with all repeats of it."""
        # In Latin-1 a place is a byte, whatever the unit.
        rows = list(_ROW.finditer(self.spell(ids).decode("latin-1")))
        keys = [0, *(_row_key(row[0].encode("latin-1").decode("utf-8", "replace")) for row in rows)]
        ends = np.array(list(map(len, self.spellings)))[ids].cumsum()
        firsts = ends.searchsorted([row.start() for row in rows], "right")
        return np.array(keys).astype(np.int32).repeat(np.diff(firsts, prepend=0, append=len(ids)))


def _code_points(text: str) -> NDArray[np.uint8] | NDArray[np.uint32]:
    if text.isascii():
        return np.frombuffer(text.encode("ascii"), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.dtype("<u4"))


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
    if unit in ("word", "symbols"):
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
        counts.update(
            words := [word for word in _core.split_pieces(unit, text) if len(word) <= _LONGEST_WORD]
        )
        lines = text.split("\n")[:-1] if rows else _ROW.findall(text)
        own_rows = list(islice(rows, len(lines))) if rows else lines
        if not rows or set(words) - seen.common - {"\n"}:  # phones are soon all common
            for row, line in zip(own_rows, lines, strict=True):
                seen.add(row, filter(counts.__contains__, _core.split_pieces(unit, line)))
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
    for number, piece in enumerate(Vocabulary.from_subwords(model).symbols):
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
