"""Reads word vectors in GloVe's or word2vec's text format."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import DataError
from seqsmith.text.decoding import read_lines
from seqsmith.text.tidying import looks_blank

_LARGEST = float(np.finfo(np.float32).max)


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
