"""Chooses the symbols of a vocabulary from text."""

import sys
from collections import Counter
from collections.abc import Iterable

import numpy as np

from seqsmith.text.rules import MIN_COUNT
from seqsmith.text.units import BYTE_SYMBOLS, SPLITTERS, Unit, code_points, utf8
from seqsmith.text.vocabulary import Vocabulary

_DEFAULT_WORDS = 20_000
_FEWEST_WORDS = 100
# These two bound the memory that counting takes. Rare words beyond them would not be kept anyway.
_WORDS_COUNTED = 400_000
_LONGEST_WORD = 200


def learn_vocabulary(
    unit: Unit,
    texts: Iterable[str],
    size: int | None,
    base: Vocabulary | None,
    newline: bool,
    min_count: int = MIN_COUNT,
) -> Vocabulary:
    """The `size` most frequent characters, bytes or words, after those of `base`, which keep their ids."""
    known = base.symbols[1:] if base else ()
    if unit in SPLITTERS:
        counts = _count_words(unit, texts, max(_WORDS_COUNTED, 4 * (size or 0)))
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


def _count_words(unit: Unit, texts: Iterable[str], most: int) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update([word for word in SPLITTERS[unit](text) if len(word) <= _LONGEST_WORD])
        if len(counts) > most:
            counts = Counter(dict(counts.most_common(most // 2)))
    return counts
