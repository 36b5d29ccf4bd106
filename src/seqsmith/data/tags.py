"""Tagged sentences, tag schemes, and the entities that tags mark."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

from seqsmith.data.examples import one_line, place_of, refuse_surrogates
from seqsmith.data.formats.delimited import Row
from seqsmith.data.formats.jsonl import Listed
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import counted
from seqsmith.data.tokens import characters, clusters, is_unspaced
from seqsmith.errors import DataError, warn

Scheme = Literal["plain", "iob1", "bio", "bioes"]

OUTSIDE = "O"
# BMES and BILOU are BIOES in other letters.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_MARKED = re.compile("[BIMELSU][-_].+")
_MARKED_OTHERWISE = re.compile("[bi][-_].+|.+[-_][BI]")

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d+)?")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")

# A line's tags may belong to its words, to its characters, or to those and its spaces.
_READINGS: list[Callable[[str], list[str]]] = [
    str.split,
    lambda text: characters(text.split()),
    lambda text: clusters(text.strip()),
]


class Chunk(NamedTuple):
    label: str
    start: int  # in tokens
    end: int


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


def _continues(before: tuple[str, str], now: tuple[str, str]) -> bool:
    return before[0] in "BI" and now[0] in "IE" and before[1] == now[1]


def chunks(tags: Iterable[str]) -> list[Chunk]:
    """As conlleval reads them, in any scheme: a tag that cannot go on with an entity begins one."""
    found: list[Chunk] = []
    before = (OUTSIDE, "")
    for place, tag in enumerate(tags):
        if tag == OUTSIDE:
            before = (OUTSIDE, "")
            continue
        now = role_and_label(tag)
        start = found.pop().start if _continues(before, now) else place
        found.append(Chunk(now[1], start, place + 1))
        before = now
    return found


def may_follow(scheme: Scheme, first: str, second: str) -> bool:
    """A sentence's start and end count as O."""
    before, now = role_and_label(first), role_and_label(second)
    if scheme == "bioes":
        return _continues(before, now) or (before[0] not in "BI" and now[0] not in "IE")
    inner = {"bio": "I", "iob1": "B"}.get(scheme)
    return now[0] != inner or (before[0] in "BI" and before[1] == now[1])


def misfits(scheme: Scheme, tags: Collection[str]) -> set[str]:
    """The tags that the scheme cannot have."""
    letters = "".join(_ROLES) if scheme == "bioes" else "BI"
    rest = set() if scheme == "plain" else set(tags) - {OUTSIDE}
    marked = set(filter(_MARKED.fullmatch, rest))
    return {tag for tag in rest if tag[0] not in letters or (marked and tag not in marked)}


def detect_scheme(sentences: Sequence[Sequence[str]]) -> Scheme:
    tags = {tag for sentence in sentences for tag in sentence}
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
    entities = [(sentence, chunk) for sentence in sentences for chunk in chunks(sentence)]
    lasts = [sentence[chunk.end - 1] for sentence, chunk in entities]
    # A stray E or S is a mistake to report, not another scheme.
    if 10 * sum(role_and_label(tag)[0] in "ES" for tag in lasts if tag in (marked or rest)) > len(lasts):
        return "bioes"
    # Right after an entity of the same kind, both schemes write B.
    firsts = [
        sentence[start][0]
        for sentence, (label, start, _) in entities
        if not start or sentence[start - 1] == OUTSIDE or role_and_label(sentence[start - 1])[1] != label
    ]
    return "iob1" if firsts.count("I") > firsts.count("B") else "bio"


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


def as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, pandas or NumPy writes it into a cell."""
    if isinstance(cell, Listed):
        return cell.items
    if not _LIST.fullmatch(cell.strip()):
        return None
    with suppress(SyntaxError, ValueError):
        return [_unquoted(item) for item in _ITEM.findall(cell)]
    return None


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1] if item[0] in "'\"" else item
    with suppress(ValueError):
        return str(json.loads(item))  # first, because it joins the halves of a surrogate pair
    with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
        return str(ast.literal_eval(item))


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    place: str


class Sentences(NamedTuple):
    items: list[Sentence]
    form: str
    column: str | None = None  # of CoNLL-U


def from_lines(path: Path | None, rows: Sequence[Row], tags_file: str = "") -> list[Sentence]:
    lines = []
    for line, cells in rows:
        text, tags = (cell if isinstance(cell, Listed) else one_line(cell) for cell in cells)
        listed = as_list(tags)
        # A text may look like a list; it is one only beside a list of tags, or if its tokens are quoted.
        is_list = listed is not None or isinstance(text, Listed) or text.startswith(('["', "['"))
        tokens = as_list(text) if is_list else None
        lines.append((line, text if tokens is None else tokens, tags.split() if listed is None else listed))
    return _from_sides(path, lines, tags_file)


def _from_sides(
    path: Path | None, lines: Sequence[tuple[int, str | list[str], list[str]]], tags_file: str = ""
) -> list[Sentence]:
    """Each is a line's number, its text or its tokens, and its tags."""
    sample = [(normalise(text), len(tags)) for _, text, tags in lines[:1000] if isinstance(text, str)]
    read = max(_READINGS, key=lambda read: sum(len(read(text)) == count for text, count in sample))
    sentences = []
    for line, text, tags in lines:
        tokens = read(normalise(text)) if isinstance(text, str) else list(map(normalise, text))
        tags, place = [normalise(tag).strip() for tag in tags], place_of(path, line)
        if len(tokens) != len(tags):
            where = f" on the same line{tags_file}" if tags_file else ""
            raise DataError(
                f"{place}: {counted(len(tokens), 'token')}, but {counted(len(tags), 'tag')}{where}. "
                "Give one tag for each token"
            )
        if not (all(tokens) and all(tags)):
            raise DataError(f"{place}: one of its {'tags' if all(tokens) else 'tokens'} is empty. Mend it")
        refuse_surrogates(place, *tokens, *tags)
        if tokens:
            sentences.append(Sentence(tokens, tags, place))
    return sentences


def from_memory(items: Sequence[Any]) -> list[Sentence]:
    """Each is (tokens, tags), as lists or with spaces between, or a list of (token, tag)."""
    if _are_lists_of_pairs(items):
        items = [[[token for token, _ in item], [tag for _, tag in item]] for item in items]
    lines: list[tuple[int, str | list[str], list[str]]] = []
    for number, item in enumerate(items, start=1):
        if not (_is_pair(item) and all(isinstance(side, str) or _is_flat(side) for side in item)):
            raise DataError(
                f"example {number:,} is {item!r:.80}; give (tokens, tags), a list of (token, tag), or the "
                "paths of files"
            )
        text, tags = (side if isinstance(side, str) else list(map(str, side)) for side in item)
        lines.append((number, text, tags.split() if isinstance(tags, str) else tags))
    return _from_sides(None, lines)


def _is_pair(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2


def _is_flat(side: object) -> bool:
    return isinstance(side, list) and all(isinstance(cell, str | int) for cell in side)


def _are_lists_of_pairs(items: Sequence[Any]) -> bool:
    if not all(isinstance(item, list) and all(map(_is_pair, item)) for item in items):
        return False
    if not all(map(_is_pair, items)):
        return True
    # Sentences of two tokens fit both readings. Tags are few, and mostly in capitals.
    paired = {str(pair[1]) for item in items for pair in item}
    listed = {str(tag) for item in items for tag in item[1]}
    tidy = [all(tag.isupper() or is_marked(tag) for tag in tags) for tags in (paired, listed)]
    return tidy[0] if tidy[0] != tidy[1] else 2 * len(paired) < len(listed)


def are_characters(sentences: Sequence[Sentence]) -> bool:
    """Rather than words."""
    tokens = [token.strip() for sentence in sentences for token in sentence.tokens]
    return sum(len(token) > 1 and len(clusters(token)) > 1 for token in tokens) <= len(tokens) // 100


def as_characters(sentences: Sequence[Sentence], scheme: Scheme) -> list[Sentence]:
    """A tag for each cluster that is not white space. A word's tag is spread over its clusters."""
    speller = Speller(scheme, (tag for sentence in sentences for tag in sentence.tags))
    are_words = not are_characters(sentences)
    # Raw Chinese has a space only between two Latin words.
    unspaced = are_words and is_unspaced("".join(token for each in sentences[:1000] for token in each.tokens))
    results = []
    for tokens, tags, place in sentences:
        pieces = []
        for before, token in pairwise(["-", *tokens]):
            own, edge = characters(token.split()), before[-1] + token[0]
            gap = are_words and (not unspaced or (edge.isascii() and edge.isalnum()))
            if own and (gap or any(map(str.isspace, edge))):
                own[0] = f" {own[0]}"
            pieces.append(own)
        starts = [0, *accumulate(map(len, pieces))]
        if scheme == "plain":
            spread = [tag for tag, own in zip(tags, pieces, strict=True) for _ in own]
        else:
            entities = (Chunk(label, starts[start], starts[end]) for label, start, end in chunks(tags))
            spread = speller.tags((entity for entity in entities if entity.end > entity.start), starts[-1])
        if spread:
            first, *rest = (cluster for own in pieces for cluster in own)
            results.append(Sentence([first.lstrip(" "), *rest], spread, place))
    return results
