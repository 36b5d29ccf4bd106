"""Tagged sentences, tag schemes, and the entities that tags mark."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from seqsmith import _core
from seqsmith.data.scratch import column
from seqsmith.errors import warn

Scheme = Literal["plain", "iob1", "bio", "bioes"]

OUTSIDE = "O"
# BMES and BILOU are BIOES in other letters.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_MARKED = re.compile("[BIMELSU][-_].+")
_MARKED_OTHERWISE = re.compile("[bi][-_].+|.+[-_][BI]")


class Chunk(NamedTuple):
    label: str
    start: int  # in tokens
    end: int


@lru_cache(4096)
def role_and_label(tag: str) -> tuple[str, str]:
    """B, I, E, S or O, and the kind of entity. A tag of no scheme is an entity on its own."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    if tag[:1] not in _ROLES:
        return "S", tag
    return _ROLES[tag[0]], tag[2:] if tag[1:2] in ("-", "_") else tag[1:]


def is_marked(tag: str) -> bool:
    """O, or of the form B-PER."""
    return tag == OUTSIDE or bool(_MARKED.fullmatch(tag))


def tags_come_first(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether `first` are evidently tags and `second` their tokens, against the usual order."""
    before, after = set(first), set(second)
    if all(map(is_marked, before)):
        return bool(before) and 2 * sum(map(is_marked, after)) < len(after) and max(map(len, before)) > 1
    # An alphabet may well be smaller than its tags, and so may a few words.
    return 3 * len(before) < len(after) and max(map(len, before)) > 1 and not any(map(is_marked, after))


_CHUNK = _core.Form(Chunk)


def chunks(tags: Iterable[str]) -> list[Chunk]:
    """As conlleval reads them, in any scheme: a tag that cannot go on with an entity begins one."""
    return _core.chunks(list(tags), _CHUNK)


def misfits(scheme: Scheme, tags: Collection[str]) -> set[str]:
    """The tags that the scheme cannot have."""
    letters = "".join(_ROLES) if scheme == "bioes" else "BI"
    rest = set() if scheme == "plain" else set(tags) - {OUTSIDE}
    marked = set(filter(_MARKED.fullmatch, rest))
    return {tag for tag in rest if tag[0] not in letters or (marked and tag not in marked)}


def detect_scheme(sentences: Sequence[Sequence[str]]) -> Scheme:
    tags = set(chain.from_iterable(sentences))
    rest = tags - {OUTSIDE}
    marked = set(filter(_MARKED.fullmatch, rest))
    bare = rest <= _ROLES.keys() and "B" in rest and bool(rest & set("IME"))
    glued = (  # BH, IH, BW, IW
        OUTSIDE in tags
        and all(tag[0] in "BI" for tag in rest)
        and any(f"I{tag[1:]}" in rest for tag in rest if tag[0] == "B")
    )
    if not (2 * len(marked) > len(rest) or bare or glued):
        if 2 * len(odd := sorted(filter(_MARKED_OTHERWISE.fullmatch, rest))) > len(rest):
            warn(
                f"tags such as {odd[0]!r} are taken as plain ones, which mark no entities. "
                "To find entities, write them as B-PER, I-PER and O"
            )
        return "plain"
    firsts: Counter[str] = Counter()
    lasts: Counter[str] = Counter()
    for sentence in sentences:
        for label, start, end in chunks(sentence):
            lasts[sentence[end - 1]] += 1
            # Right after an entity of the same kind, both schemes write B.
            if not start or sentence[start - 1] == OUTSIDE or role_and_label(sentence[start - 1])[1] != label:
                firsts[sentence[start][0]] += 1
    # A stray E or S is a mistake to report, not another scheme.
    if 10 * sum(lasts[tag] for tag in marked or rest if role_and_label(tag)[0] in "ES") > lasts.total():
        return "bioes"
    return "iob1" if firsts["I"] > firsts["B"] else "bio"


class Speller:
    """Writes entities as a scheme's tags, in the letters and with the separator of the data."""

    def __init__(self, scheme: Scheme, tags: Iterable[str]) -> None:
        known = set(tags) - {OUTSIDE}
        # A stray tag such as MISC must not change how the others are spelt.
        fitting = sorted(known - misfits(scheme, known))
        self._scheme = scheme
        self._letters = {role_and_label(tag)[0]: tag[0] for tag in fitting if tag[0] in _ROLES}
        self._endings = {role_and_label(tag)[1]: tag[1:] for tag in fitting}

    def tag(self, role: str, label: str) -> str:
        return self._letters.get(role, role) + self._endings.get(label, f"-{label}" if label else "")

    def tags(self, entities: Iterable[Chunk], length: int) -> list[str]:
        tags, before = [OUTSIDE] * length, Chunk("", -1, -1)
        for entity in entities:
            label, start, end = entity
            roles = ["B"] + ["I"] * (end - start - 1)
            if self._scheme == "bioes":
                roles[-1] = "E" if len(roles) > 1 else "S"
            elif self._scheme == "iob1" and (before.label, before.end) != (label, start):
                roles[0] = "I"
            tags[start:end] = [self.tag(role, label) for role in roles]
            before = entity
        return tags


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    place: str


def tags_of(sentences: Sequence[Sentence]) -> set[str]:
    return set(chain.from_iterable(column(sentences, "tags")))


class Sentences(NamedTuple):
    items: Sequence[Sentence]
    form: str
    column: str | None = None  # of CoNLL-U
