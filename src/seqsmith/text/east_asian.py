"""Tells the encodings of Chinese, Japanese and Korean apart.

Each standard puts its everyday characters in a block of their own. Text keeps to these, and bytes that
are decoded wrongly do not. Unlike letter frequencies, that also holds for poems and lists of words.
"""

import functools
import re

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
