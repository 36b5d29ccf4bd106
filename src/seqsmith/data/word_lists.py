"""Reads dictionaries, stop words and word vectors."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.cells import as_list, as_string, cell_text, one_line
from seqsmith.data.decoding import read_lines
from seqsmith.data.detection import format_of, open_table
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import Reading, mostly
from seqsmith.errors import DataError

_WORDS = Column("word", "word words term terms token entry phrase stop_word stop_words stopword stopwords")
_LISTED = re.compile(r"(?<=\w)[,;]+(?!\d)|\t")  # between words; a mark on its own is a word, and so is 1,000

_LARGEST = float(np.finfo(np.float32).max)


def _entries(path: Path, encoding: str | None) -> list[str]:
    """A JSON list's items, a table's column of words, or the lines but for comments with # and a space."""
    file = File(path, Reading(encoding))
    if format_of(file) != "parquet" and (listed := as_list("\n".join(file.head))) is not None:
        items = list(enumerate(listed, start=1))
    else:
        table = open_table(file, [_WORDS])
        if table.form == "JSONL" and table.header and not table.named([_WORDS]):
            raise DataError(f"{path} is not a list of words. Give one word on each line")
        place = table.named([_WORDS]).get("word", 0)
        rows = table.pick([place] if table.header else range(table.width))
        items = [(row.line, "\t".join(map(as_string, row.cells))) for row in rows]
    lines = [one_line(cell_text(item, file.place(number))) for number, item in items]
    return [line for line in lines if line and not line.startswith("# ")]


def read_word_list(path: Path, encoding: str | None) -> list[str]:
    """Words or phrases: one on each line, or several with commas or tabs between."""
    lines = _entries(path, encoding)
    if len(lines) == 1 and len(lines[0].split()) > 3 and not _LISTED.search(lines[0]):
        lines = lines[0].split()  # too long for a phrase
    words = (word.strip() for line in lines for word in _LISTED.split(line))
    return list(dict.fromkeys(filter(None, words)))


def read_dictionary(path: Path, encoding: str | None) -> list[str]:
    """A word or phrase on each line. Other segmenters' dictionaries go on with a count, and perhaps a tag."""
    lines = _entries(path, encoding)
    if mostly(re.search(r".[,;]", line) for line in lines):
        lines = [re.sub(r'^"([^"]+)".*|^(.+?)[,;].*', r"\1\2", line) for line in lines]
    # After Latin letters, `Windows 10` and `New York` are phrases, unless most lines go on like that.
    counts = [re.fullmatch(r"(\S+) ++(?:\d++(?: ++[a-zA-Z]{1,4})?|[a-z]{1,4})", line) for line in lines]
    are_counted = mostly(own and own[0].split()[1].isdigit() for own in counts)
    words = (
        own[1]
        if own and (are_counted or not re.search("[A-Za-z]", own[1]))
        else line.partition("\t")[0].strip()
        for line, own in zip(lines, counts, strict=True)
    )
    return list(dict.fromkeys(word for word in words if word.strip(",;")))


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
            if re.fullmatch(r"\d{1,12} \d{1,12}", " ".join(fields)):  # word2vec's count and width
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
