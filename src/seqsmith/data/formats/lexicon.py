"""Recognises pairs with spaces between the sides, as in CMUdict and Kaldi's lexicons."""

import re
import statistics

_LINES_SAMPLED = 2000
_LARGEST_INVENTORY = 500


def lexicon_as_tsv(text: str) -> str | None:
    """None unless the place of the cut is plain: a file of sentences must not pass for a lexicon."""
    lines = ["" if line.startswith((";;;", "# ")) else line.strip() for line in text.split("\n")]
    entries = list(filter(None, lines))
    sample = entries[:: len(entries) // _LINES_SAMPLED + 1]
    if 2 * sum(bool(re.search("[\t,;|]", line)) for line in sample) >= len(sample):
        return None
    if sum(len(re.findall("  +", line)) == 1 for line in sample) > 0.9 * len(sample):
        gap = "\t|  +"
    elif _are_words_with_symbols([line.split() for line in sample]):
        gap = r"\s+"
    else:
        return None
    return "\n".join(_as_row(*re.split(gap, line, maxsplit=1)) if line else "" for line in lines)


def _as_row(word: str, sounds: str = "") -> str:
    """CMUdict numbers a word's variants, as in read(2), and ends some lines with a comment."""
    word, sounds = re.sub(r"(?<=.)\(\d\)$", "", word), re.sub(" # [a-z]{3}.*", "", sounds)
    return f"{word}\t{' '.join(sounds.split())}"


def _are_words_with_symbols(rows: list[list[str]]) -> bool:
    if sum(len(row) > 1 for row in rows) <= 0.9 * len(rows):
        return False
    if all(len(row) <= 2 for row in rows):
        return True
    words, symbols = [row[0] for row in rows], [symbol for row in rows for symbol in row[1:]]
    size = statistics.fmean(map(len, symbols))
    if 2 * len(set(words)) < len(words) or size > 3:
        return False
    is_inventory = len(set(symbols)) <= min(_LARGEST_INVENTORY, len(symbols) / 10)
    return is_inventory or statistics.fmean(map(len, words)) > 1.8 * size
