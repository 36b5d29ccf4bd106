"""Tagged sentences, from lines of tokens and tags or from memory."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.errors import DataError
from seqsmith.text.decoding import normalise
from seqsmith.text.examples import one_line, place_of, refuse_surrogates
from seqsmith.text.json_rows import Listed
from seqsmith.text.labelling.cells import as_list
from seqsmith.text.labelling.schemes import is_marked
from seqsmith.text.labelling.tokens import characters, clusters
from seqsmith.text.separated import Row
from seqsmith.text.sources import counted


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    place: str


class Sentences(NamedTuple):
    items: list[Sentence]
    form: str
    column: str | None = None  # of CoNLL-U


# A line's tags may belong to its words, to its characters, or to those and its spaces.
_READINGS: list[Callable[[str], list[str]]] = [
    str.split,
    lambda text: characters(text.split()),
    lambda text: clusters(text.strip()),
]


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
