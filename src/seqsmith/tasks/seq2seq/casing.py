"""The letter cases in which a model has seen its sources."""

from collections import Counter
from collections.abc import Iterable

_RAREST = 0.01  # of the sources; a model learns too little of a rarer case


def cases_of(texts: Iterable[str]) -> tuple[str, ...]:
    """The commonest first. native/models/seq2seq/alphabet.cpp tells them apart in the same way."""
    counts = Counter(filter(None, map(_case_of, texts)))
    return tuple(name for name, count in counts.most_common() if count >= _RAREST * counts.total())


def _case_of(text: str) -> str | None:
    """None where that could be several."""
    capitals = [letter != letter.lower() for letter in text if letter != letter.lower() or letter.islower()]
    if not any(capitals):
        return "lower" if capitals else None
    if all(capitals):
        return "upper" if capitals[1:] else None
    return "mixed" if any(capitals[1:]) else "title"
