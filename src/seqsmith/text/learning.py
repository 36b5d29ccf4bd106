"""Chooses the symbols of a vocabulary from text."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from seqsmith.text.privacy import Sightings, is_character, rows_in
from seqsmith.text.rules import MIN_COUNT
from seqsmith.text.units import BYTE_SYMBOLS, SPLITTERS, Unit, code_points, utf8
from seqsmith.text.vocabulary import Vocabulary

_DEFAULT_WORDS = 20_000
_FEWEST_WORDS = 100
# These two bound the memory that counting takes. Rare words beyond them would not be kept anyway.
_WORDS_COUNTED = 400_000
_LONGEST_WORD = 200
_LONGEST_PHONE = 3  # in letters, as a triphthong
_NUMBER_OR_CJK = re.compile(r"\d{3}|[\u2e80-\u9fff\uac00-\ud7ff]")


def learn_vocabulary(
    unit: Unit,
    texts: Iterable[str],
    size: int | None,
    base: Vocabulary | None,
    newline: bool,
    min_count: int = MIN_COUNT,
    rows: Sequence[str] = (),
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
        counts = np.bincount(code_points(text) if unit == "char" else np.frombuffer(utf8(text), np.uint8))
        totals[: len(counts)] += counts
        top = max(top, len(counts))
    return {
        chr(code) if unit == "char" else BYTE_SYMBOLS[code]: int(totals[code])
        for code in np.flatnonzero(totals[:top]).tolist()
    }


def _count_words(
    unit: Unit, texts: Iterable[str], most: int, seen: Sightings, rows: Sequence[str]
) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update([word for word in SPLITTERS[unit](text) if len(word) <= _LONGEST_WORD])
        lines = text.split("\n") if rows else rows_in(text)
        for row, line in zip(rows or lines, lines, strict=False):
            seen.add(row, filter(counts.__contains__, SPLITTERS[unit](line)))
        if len(counts) > most:
            counts = Counter(dict(counts.most_common(most // 2)))
            seen.rare = {word: keys for word, keys in seen.rare.items() if word in counts}
    return counts
