"""Learns how a tagger's data was tokenised. native/models/tagger/tokenizer.h cuts raw text the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from seqsmith import _core
from seqsmith.data.tokens import is_unspaced, words

Rules = dict[str, Any]  # the header's `tokenizer`

# Spans say nothing of tokens, and are likeliest to fit the smallest.
EVERY_MARK_APART: Rules = {"joins": [], "links": False}

_SENTENCES_READ = 20_000
_FEWEST_JOINED = 2  # different tokens
# Tokens do not show where the spaces were, so most marks that stand apart between words never touched them.
_INFIX_SHARE = 0.25
_CLOSING = ",;!?"


def learn_rules(texts: Sequence[Sequence[str]]) -> Rules:
    """A mark stays with its neighbours if different tokens have it so more often than it stands apart."""
    sample = list(texts[:: len(texts) // _SENTENCES_READ + 1])
    counts = Counter(token for text in sample for token in text)
    attached = sum(
        count for token, count in counts.items() if token[-1] in _CLOSING and _is_word(token[:-1][-1:])
    )
    if attached > max(sum(counts[mark] for mark in _CLOSING), len(sample) / 100):
        return {"at_spaces": True}
    joined = Counter(join for token in counts if not _core.is_link(token) for join in set(_joins_in(token)))
    apart, split_links = defaultdict[str, set[object]](set), 0
    for text in sample:
        split_links += sum(
            first in ("http", "https", "www") and not _is_word(second) for first, second in pairwise(text)
        )
        for before, mark, after in zip(["", *text], text, [*text[1:], ""], strict=False):
            if len(mark) == 1 and not _is_word(mark):
                before, after = (
                    own if _is_word(own[edge:][:1]) else "" for own, edge in ((before, -1), (after, 0))
                )
                for sides in ((before, after), (before, ""), ("", after)):
                    apart[_join(*sides, mark)].add(sides)
        for first, second in pairwise(text):
            if first == second and len(first) == 1:
                apart[2 * first].add(len(apart[2 * first]))

    def holds(join: str) -> bool:
        if len(join) == 2:  # a run of one mark
            runs = sum(count for token, count in counts.items() if token.startswith(join))
            return runs >= max(len(apart[join]) / 2, _FEWEST_JOINED)
        if (
            join[0] == "a" and join[1] in f".:{_CLOSING}" and join[-1] == " "
        ):  # the vocabulary has the exceptions
            return False
        share = 1 if " " in join else _INFIX_SHARE
        return joined[join] >= _FEWEST_JOINED and joined[join] > share * len(apart[join])

    joins = {*filter(holds, joined), *(own for own in _core.USUAL_JOINS if not apart[own])}
    return {"joins": sorted(joins), "links": split_links <= sum(map(_core.is_link, counts))}


def _is_word(text: str) -> bool:
    return _core.is_word(text) and not is_unspaced(text[0])


def _join(before: str, after: str, mark: str) -> str:
    """Its name. A side is empty unless a word stands there."""
    left, right = (
        _core.neighbour_class(words(own)[at], bool(at)) if own else " "
        for own, at in ((before, -1), (after, 0))
    )
    return left + mark.replace("\u2019", "'") + right


def _joins_in(token: str) -> Iterator[str]:
    atoms = words(token)
    sides: Iterable[str] = (own if _is_word(own) else "" for own in atoms)
    padded = ["", *sides, ""]
    for place, mark in enumerate(atoms):
        if _core.is_word(mark) or len(mark) > 1:
            continue
        if padded[place] or padded[place + 2]:
            yield _join(padded[place], padded[place + 2], mark)
        if atoms[place + 1 : place + 2] == [mark]:
            yield 2 * mark
