"""Cuts text into the tokens that an encoder reads, and finds listed phrases among them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from seqsmith.data.normalisation import in_form, normalise

Span = tuple[int, int]  # start and end

_UNSPACED = (
    "".join(
        rf"\p{{{script}}}"
        for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
    )
    + "\u30fc\uff70"
)  # the long vowel marks of kana belong to no script
# \X alone counts back through a run of flags at each of them, which takes quadratic time.
_CLUSTER = r"\p{Regional_Indicator}{2}(?=\p{Regional_Indicator})|\X"
# Each of these is a cluster on its own: printable ASCII, kana, Han, and their punctuation.
_NEVER_JOINED = re.compile("[!-~\u3001-\u301f\u3041-\u3096\u30a1-\u30ff\u4e00-\u9fff\uff01-\uff5e]*")
_ASCII_WORD = re.compile(r"\w+|\S")


@functools.cache
def _finder(pattern: str) -> Callable[[str], list[str]]:
    import regex  # `re` knows neither scripts nor grapheme clusters

    find: Any = regex.compile(pattern, regex.VERSION1).findall
    return find  # type: ignore[no-any-return]


def folded(token: str) -> str:
    """The form under which a token is looked up."""
    return in_form("NFC", token).lower()


def clusters(word: str) -> list[str]:
    """What a reader sees as single characters: a letter with its marks, a flag, a joined emoji."""
    return list(word) if word.isascii() or _NEVER_JOINED.fullmatch(word) else _finder(_CLUSTER)(word)


def characters(words: Iterable[str]) -> list[str]:
    """The words' clusters. The first of each later word carries a leading space."""
    tokens: list[str] = []
    for word in words:
        first, *rest = clusters(word)
        tokens += [f" {first}" if tokens else first, *rest]
    return tokens


def words(text: str) -> list[str]:
    """Words and punctuation marks. In scripts that are written without spaces, each character is a word."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    find = _finder(rf"[\w--[{_UNSPACED}]]+|{_CLUSTER}")
    return [word for run in text.replace("\ufeff", "").split() for word in find(run)]


def is_unspaced(text: str) -> bool:
    """Mostly in a script that is written without spaces."""
    return not text.isascii() and 2 * len(_finder(f"[{_UNSPACED}]")(text)) > len(text)


def spans_in(text: str, tokens: Sequence[str]) -> list[Span]:
    """Where the tokens that were cut from `text` lie in it."""
    spans, end = [], 0
    for token in tokens:
        token = token.lstrip(" ")
        start = text.index(token, end)
        end = start + len(token)
        spans.append((start, end))
    return spans


class Phrases:
    """Runs of tokens to look for, in any letter case."""

    def __init__(self, phrases: Iterable[Sequence[str]]) -> None:
        self._phrases = {tuple(map(folded, phrase)) for phrase in phrases if phrase}
        lengths: dict[str, set[int]] = {}
        for phrase in self._phrases:
            lengths.setdefault(phrase[0], set()).add(len(phrase))
        self._lengths = {first: sorted(own, reverse=True) for first, own in lengths.items()}

    def __bool__(self) -> bool:
        return bool(self._phrases)

    def find(self, tokens: Sequence[str], may_cut: Callable[[int], bool] = lambda _: True) -> Iterator[Span]:
        """The leftmost, and there the longest, that begins and ends where `may_cut` allows.

        Only its first token may carry a leading space.
        """
        forms, free = tuple(map(folded, tokens)), 0
        for start, spaced in enumerate(forms):
            form = spaced.lstrip(" ")
            for length in self._lengths.get(form, ()) if start >= free else ():
                end = start + length
                if (
                    end <= len(forms)
                    and (form, *forms[start + 1 : end]) in self._phrases
                    and may_cut(start)
                    and may_cut(end)
                ):
                    free = end
                    yield start, end
                    break

    def remove_from(self, tokens: Sequence[str]) -> list[str]:
        kept = list(tokens)
        for start, end in self.find(tokens):
            kept[start:end] = [""] * (end - start)
        return list(filter(None, kept))


class TextTokenizer:
    """Cuts a whole text into words or characters, and leaves out the stop words."""

    def __init__(self, unit: str, stop_words: Iterable[str]) -> None:
        self._unit, self._stop_words = unit, Phrases(map(words, stop_words))

    def __call__(self, text: str) -> list[str]:
        tokens = self._stop_words.remove_from(words(text)) if self._stop_words else None
        if self._unit == "word":
            return words(text) if tokens is None else tokens
        return characters(normalise(text).split() if tokens is None else tokens)
