"""What files of one token a line have in common."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

from seqsmith.text.separated import Row

WORD_NUMBER = re.compile(r"\d{1,18}(?:[-.]\d{1,18})?")  # 7, a range such as 1-2, or a node such as 1.1
_LINES_SAMPLED = 1000


def first_lines(text: str) -> list[str]:
    return text.strip().split("\n", _LINES_SAMPLED)[:_LINES_SAMPLED]


def sentences_of(rows: Iterable[Row | None]) -> list[list[Row]]:
    return [list(filter(None, group)) for real, group in groupby(rows, key=bool) if real]


def cut(rows: Sequence[Row], between: Callable[[Row, Row], bool]) -> list[list[Row]]:
    starts = [place for place, pair in enumerate(pairwise(rows), start=1) if between(*pair)]
    return [list(rows[start:end]) for start, end in pairwise([0, *starts, len(rows)])]
