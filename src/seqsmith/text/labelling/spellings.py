"""Merges labels that differ only in letter case or spaces."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal

from seqsmith.errors import warn
from seqsmith.text.labelling.schemes import OUTSIDE, is_marked
from seqsmith.text.sources import counted
from seqsmith.text.tidying import INVISIBLE

Spellings = Literal["auto", "merge", "keep"]

_NARROW = {code + 0xFEE0: code for code in range(128) if chr(code).isalnum()}  # full-width letters and digits
_SHORT_WORDS = ("no", "ok")
_SHOWN = 3


def respellings(
    examples: Iterable[tuple[Sequence[str], str]],
    known: Collection[str],
    spellings: str | None,
    *,
    are_tags: bool = False,
) -> dict[str, str]:
    """From each stray spelling to the `known` one, or else the commonest. Examples are (labels, place)."""
    if spellings == "keep":
        return {}
    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    for labels, place in examples:
        counts.update(labels)
        if len(counts) > len(places):
            places |= {label: place for label in labels if label not in places}
    # Entity tags are judged by their kinds, so that a lone I-Per follows B-PER.
    weights = counts + Counter(known)
    marked = set(filter(is_marked, weights)) if are_tags else set()
    has_entities = bool(marked - {OUTSIDE}) and 2 * sum(weights[tag] for tag in marked) > weights.total()
    parts = {label: _role_and_kind(label) if has_entities else ("", label) for label in [*counts, *known]}
    kinds: Counter[str] = Counter()
    for label, count in counts.items():
        kinds[parts[label][1]] += count
    known_kinds = {parts[label][1] for label in known}

    def spaceless(label: str) -> str:
        label = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(label.strip(INVISIBLE).split())).translate(_NARROW)
        # A spreadsheet turns 1 into 1.0, and a telephone adds a full stop. Among tags, one may be meant.
        return label if are_tags else re.sub(r"(?<=\d)\.0+$|(?<=[^\W\d]{3})\.$", "", label)

    def caseless(label: str) -> str:
        return spaceless(label).lower()

    key = caseless
    if spellings != "merge" and (pair := _meaningful_case(kinds, known_kinds, spaceless)):
        key = spaceless
        if not known_kinds.issuperset(pair):
            warn(
                f"labels such as {pair[0]!r:.40} and {pair[1]!r:.40} stay apart, since their case seems to "
                "matter. To settle it, give --label-spellings merge or keep"
            )
    usual = {
        key(kind): kind
        for kind in sorted(
            {*kinds, *known_kinds},
            key=lambda own: (own in known_kinds, kinds[own], own.isprintable(), -len(own), own),
        )
    }
    changes = {}
    for label in counts:
        role, kind = parts[label]
        if label not in known and (new := role + (usual[key(kind)] if kind else "")) != label:
            changes[label] = new
    if changes:
        shown = ", ".join(f"{old!r:.40} as {new!r:.40}" for old, new in list(changes.items())[:_SHOWN])
        warn(
            f"respelt {counted(sum(map(counts.__getitem__, changes)), 'tag' if are_tags else 'label')}: "
            f"{shown}{', ...' * (len(changes) > _SHOWN)}; the first is at {places[next(iter(changes))]}. "
            "To keep spellings apart, train with --label-spellings keep"
        )
    return changes


def _role_and_kind(tag: str) -> tuple[str, str]:
    if tag.translate(_NARROW).upper() == OUTSIDE:
        return OUTSIDE, ""
    marked = re.fullmatch(r"([BIMELSUbimelsu]) ?([-_]) ?(.+)", tag)
    return (marked[1].upper() + marked[2], marked[3]) if marked else ("", tag)


def _meaningful_case(
    counts: Mapping[str, int], known: Collection[str], spaceless: Callable[[str], str]
) -> list[str]:
    """Two labels that show it, if there are any."""
    if clashes := _clashes(Counter(map(spaceless, sorted(known)))):
        return [label for label, _ in clashes[0][:2]]
    merged: Counter[str] = Counter()
    for label, count in counts.items():
        merged[spaceless(label)] += count
    clashes, folded = _clashes(merged), {label.lower() for label in merged}
    # Codes such as a, Am and Xxx, rather than words.
    codes = [own for own in clashes if _is_code(own[0][0].lower())] if folded != {"y", "n"} else []
    if len(folded) == 1 and not known:  # nothing would be left to learn
        codes = clashes
    for (usual, count), (rarer, rarer_count), *_ in codes:
        is_habit = rarer_count == count or rarer_count > max(count / 10, 1)
        if is_habit or len(codes) > 2 or len(folded) == 1:
            return [usual, rarer]
    return []


def _clashes(counts: Counter[str]) -> list[list[tuple[str, int]]]:
    """The labels that differ only in case, with their counts and the commonest first."""
    groups: dict[str, list[tuple[str, int]]] = {}
    for label, count in counts.most_common():
        groups.setdefault(label.lower(), []).append((label, count))
    return [group for group in groups.values() if len(group) > 1]


def _is_code(label: str) -> bool:
    letters = list(filter(str.isalpha, label))
    return label not in _SHORT_WORDS and (len(letters) <= 2 or len(set(letters)) == 1)
