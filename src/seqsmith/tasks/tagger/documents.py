"""Tags a file as one running text, a stretch at a time, so that its size does not matter."""

import re
from collections.abc import Callable, Iterable, Iterator

from seqsmith.tasks.tagger.model import Entity

STRETCH, _CONTEXT = 1 << 16, 2000  # characters
# Where a stretch may end, the best first.
_ENDS = [re.compile(own) for own in (r"\n\s*?\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\s", r"(?s).")]
_NO_BREAK = re.compile(r"[^\r\n]+")


def tagged_stretches(
    pieces: Iterable[str], find: Callable[[str], list[Entity]]
) -> Iterator[tuple[int, str, list[Entity]]]:
    """Each stretch's offset, its text, and its entities, whose offsets are within it. None is ever cut."""
    held, done = "", 0
    for piece in pieces:
        for start in range(0, len(piece), STRETCH):
            held += piece[start : start + STRETCH]
            if len(held) < STRETCH:
                continue
            entities = find(held)
            end = _end_of(held, entities)
            yield done, held[:end], [own for own in entities if own.end <= end]
            held, done = held[end:], done + end
    if held:
        yield done, held, find(held)


def redacted(text: str, entities: list[Entity]) -> str:
    """As `predict` does it, for entities that were found in a longer text."""
    ends = [0, *(own.end for own in entities)]
    parts = (
        f"{text[done : own.start]}[{own.label}]{_NO_BREAK.sub('', own.text)}"
        for done, own in zip(ends, entities, strict=False)
    )
    return "".join(parts) + text[ends[-1] :]


def _end_of(text: str, entities: list[Entity]) -> int:
    """The last words are left for the next stretch, in which they have what follows them."""
    first, last = len(text) // 2, len(text) - _CONTEXT
    inner = {place for own in entities if own.end > first for place in range(own.start + 1, own.end)}
    places = (
        [match.end() for match in own.finditer(text, first, last) if match.end() not in inner]
        for own in _ENDS
    )
    return next((own[-1] for own in places if own), len(text))
