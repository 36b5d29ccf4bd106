"""Joins a label's typing slips to its common spelling."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import Literal, get_args

from seqsmith.data.normalisation import INVISIBLE
from seqsmith.data.scratch import batched
from seqsmith.data.sources import counted
from seqsmith.data.tags import OUTSIDE, is_marked
from seqsmith.errors import DataError, SettingError, warn

Spellings = Literal["auto", "merge", "keep"]

_NARROW = {code + 0xFEE0: code for code in range(128) if chr(code).isalnum()}  # full-width letters and digits
_SHOWN = 3


def respellings(
    examples: Iterable[tuple[Sequence[str], str]],
    known: Collection[str],
    spellings: str | None,
    *,
    are_tags: bool = False,
) -> dict[str, str]:
    """From each stray spelling to the `known` one, or else the commonest. Examples are (labels, place)."""
    if spellings not in (None, *get_args(Spellings)):
        raise SettingError(f"--label-spellings is auto, merge or keep, not {spellings!r:.40}")
    if spellings == "keep":
        return {}
    noun = "tag" if are_tags else "label"
    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    for part in batched(examples):
        counts.update(chain.from_iterable(labels for labels, _ in part))
        for labels, place in part if len(counts) > len(places) else ():
            places |= {label: place for label in labels if label not in places}
    # Entity tags are compared by their kinds, so that a lone I-Per follows B-PER.
    weights = counts + Counter(known)
    marked = set(filter(is_marked, weights)) if are_tags else set()
    has_entities = bool(marked - {OUTSIDE}) and 2 * sum(weights[tag] for tag in marked) > weights.total()
    parts = {label: _role_and_kind(label) if has_entities else ("", label) for label in weights}
    kinds: Counter[str] = Counter()
    for label, count in counts.items():
        kinds[parts[label][1]] += count
    known_kinds = {parts[label][1] for label in known}

    def spaceless(kind: str) -> str:
        kind = re.sub(r"(?<!\d) | (?!\d)", "", _as_seen(kind)).translate(_NARROW)
        # A spreadsheet turns 1 into 1.0, and a telephone adds a full stop. Among tags, one may be meant.
        is_loose = spellings == "merge" and not are_tags
        return re.sub(r"(?<=\d)\.0+$|(?<=[^\W\d]{3})\.$", "", kind) if is_loose else kind

    groups: dict[str, list[str]] = {}  # the usual spelling comes last
    for kind in sorted(
        {*kinds, *known_kinds},
        key=lambda own: (own in known_kinds, kinds[own], own.isprintable(), -len(own), own),
    ):
        groups.setdefault(spaceless(kind).lower(), []).append(kind)
    # Data in a style of its own, such as capitals throughout, has none of the known spellings.
    is_restyled = not (known_kinds & kinds.keys()) - {""} and sum(len(own) > 1 for own in groups.values()) > 1
    usual = {}
    for group in groups.values():
        case_matters = len(known_kinds.intersection(group)) > 1
        for kind in (own for own in group if own not in known_kinds):
            common = [own for own in group if not case_matters or spaceless(own) == spaceless(kind)][-1]
            is_known = common in known_kinds  # and so common, also where this data lacks it
            if not (
                spellings == "merge"
                or _as_seen(kind) == _as_seen(common)
                or _is_rare(kinds[kind], kinds[common] + 2 * is_known)
                or (is_restyled and is_known and len(group) == 2)
            ):
                place = next(places[label] for label in counts if parts[label][1] == kind)
                raise DataError(
                    f"{place}: {kind!r:.40} ({kinds[kind]:,}) and {common!r:.40} "
                    f"({kinds[common] or 'from training'}) may be two {noun}s or one. "
                    "Give --label-spellings keep for two, or --label-spellings merge for one"
                )
            usual[kind] = common
    changes = {
        label: new
        for label, (role, kind) in parts.items()
        if label not in known and (new := role + usual.get(kind, kind)) != label
    }
    if changes:
        shown = ", ".join(f"{old!r:.40} as {new!r:.40}" for old, new in list(changes.items())[:_SHOWN])
        warn(
            f"respelt {counted(sum(map(counts.__getitem__, changes)), noun)}: "
            f"{shown}{', ...' * (len(changes) > _SHOWN)}; the first is at {places[next(iter(changes))]}. "
            "To keep spellings apart, give --label-spellings keep"
        )
    return changes


def _is_rare(count: int, usual: int) -> bool:
    """Ten examples are enough to teach a label, however common the other spelling is."""
    return count < 10 and count * (2 if count == 1 else 10) <= usual


def _as_seen(label: str) -> str:
    return " ".join(label.strip(INVISIBLE).split())


def _role_and_kind(tag: str) -> tuple[str, str]:
    if tag.translate(_NARROW).upper() == OUTSIDE:
        return OUTSIDE, ""
    marked = re.fullmatch(r"([BIMELSUbimelsu]) ?([-_]) ?(.+)", tag)
    return (marked[1].upper() + marked[2], marked[3]) if marked else ("", tag)


def require_two_labels(labels: Sequence[str], noun: str) -> None:
    if len(labels) < 2:
        raise DataError(
            f"every {noun} has the label {labels[0]!r}, so there is nothing to learn. "
            "Give examples of two labels or more, or check which column holds them"
        )
