"""Reads dictionaries, stop words and word vectors."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.decoding import read_lines
from seqsmith.data.examples import read_text, refuse_surrogates
from seqsmith.data.formats.delimited import declared_separator, mostly
from seqsmith.data.formats.jsonl import is_json
from seqsmith.data.normalisation import looks_blank, normalise
from seqsmith.data.streams import suffix
from seqsmith.data.tables import column_rows
from seqsmith.data.tags import as_list
from seqsmith.errors import DataError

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

_LARGEST = float(np.finfo(np.float32).max)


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


def vectors_of(
    words: Container[str], path: Path, encoding: str | None, leading: int = 0
) -> dict[str, NDArray[np.float32]]:
    """Of `words` and of the file's `leading` ones. Others are not parsed: a file may hold millions."""
    found: dict[str, NDArray[np.float32]] = {}
    width = width_line = 0
    for number, line in enumerate(read_lines(path, encoding), start=1):
        # Not split(): a word may hold a no-break space.
        fields = [field for field in line.rstrip().replace("\t", " ").split(" ") if field]
        if looks_blank(line):
            continue
        if not width:
            width_line = number
            if len(fields) == 2 and all(
                re.fullmatch(r"\d{1,12}", field) for field in fields
            ):  # word2vec's count and width
                width = int(fields[1])
                continue
            width = len(fields) - 1
        extra = len(fields) - 1 - width
        if extra > 0 and number > width_line and not _numbers([fields[extra]]):  # a word with spaces
            continue
        if not extra and number > width_line and fields[0] not in words and len(found) >= leading:
            continue
        if extra or not (values := _numbers(fields[1:])):
            count = f"{width:,} numbers, as line {width_line:,} implies" if number > width_line else "numbers"
            raise DataError(
                f"{path}, line {number:,}: this is not a word followed by {count}. Mend or remove the line; "
                "spaces or tabs must separate the numbers, which are written like -0.25"
            )
        found.setdefault(fields[0], np.array(values, np.float32))
    return found


def _numbers(fields: list[str]) -> list[float]:
    """None at all, unless every field is a number that fits in fp32."""
    try:
        values = list(map(float, fields))
    except ValueError:
        return []
    return values if all(abs(value) <= _LARGEST for value in values) else []
