"""Reads a segmenter's dictionary, and stop words."""

import re
from pathlib import Path

from seqsmith.errors import DataError
from seqsmith.text.decoding import normalise
from seqsmith.text.examples import refuse_surrogates
from seqsmith.text.json_rows import is_json
from seqsmith.text.labelling.cells import as_list
from seqsmith.text.one_column import column_rows
from seqsmith.text.separated import declared_separator, mostly
from seqsmith.text.streams import suffix
from seqsmith.text.whole_files import read_text

_NAMES = (
    "word",
    "words",
    "term",
    "terms",
    "token",
    "entry",
    "phrase",
    "stop_word",
    "stop_words",
    "stopword",
    "stopwords",
)
_LISTED = re.compile(r"(?<=\w)[,;]+(?!\d)|\t")  # between words; a mark on its own is a word, and so is 1,000


def _entries(path: Path, encoding: str | None) -> tuple[list[str], bool]:
    """A JSON list's items, or the lines but for comments with # and a space; and whether they are cells."""
    text = read_text(path, encoding)
    listed = as_list(text)
    if listed is None and is_json(path, text):
        raise DataError(f"{path} is not a list of words. Give one word on each line")
    rows = column_rows(path, text, _NAMES) if listed is None else None
    if rows is not None:
        items = [row.cells[0] for row in rows]
    elif listed is not None:
        items = list(map(normalise, listed))
    else:
        items = text.split("\n")[bool(declared_separator(text)) :]
    lines = [item.rstrip("\0").strip() for item in items]
    refuse_surrogates(str(path), *lines)
    return [line for line in lines if line and not line.startswith("# ")], rows is not None


def read_word_list(path: Path, encoding: str | None) -> list[str]:
    """Words or phrases: one on each line, or several with commas or tabs between."""
    lines, _ = _entries(path, encoding)
    if len(lines) == 1 and len(lines[0].split()) > 3 and not _LISTED.search(lines[0]):
        lines = lines[0].split()  # too long for a phrase
    words = (word.strip() for line in lines for word in _LISTED.split(line))
    return list(dict.fromkeys(filter(None, words)))


def read_dictionary(path: Path, encoding: str | None) -> list[str]:
    """The first field of each line. Other segmenters' dictionaries go on with a count and a tag."""
    lines, are_cells = _entries(path, encoding)
    words = [line.split()[0] for line in lines]
    if are_cells:
        return list(dict.fromkeys(words))
    if suffix(path) == ".csv" or mostly([bool(re.search(".[,;]", word)) for word in words]):
        words = [re.sub(r'^"([^"]+)".*|^(.+?)[,;].*', r"\1\2", word) for word in words]
    return list(dict.fromkeys(word for word in words if not re.fullmatch("[,;]+", word)))
