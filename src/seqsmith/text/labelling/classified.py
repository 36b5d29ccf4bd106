"""Reads texts with their labels: from tables, fastText's format, two aligned files or memory."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.pairs import keep, one_line
from seqsmith.text.separated import Row
from seqsmith.text.sources import Source, Texts
from seqsmith.text.tables import (
    Column,
    aligned_rows,
    is_table,
    name_forms,
    parse_table,
    place_of,
    read_texts,
    records_of,
)

# From the plainest to the vaguest.
_TEXT_NAMES = re.findall(
    r"\w+",
    """text texts sentence utterance review comment comment_text tweet message content body document doc
    question query input description title headline name source""",
)
_LABEL_NAMES = re.findall(
    r"\w+",
    """label labels class category intent sentiment topic tag target polarity emotion language lang type
    rating output y""",
)
_PREFIX = "__label__"
_MARKED_LABEL = re.compile(rf"(?<!\S){_PREFIX}(\S*)")


class Classified(NamedTuple):
    text: str
    labels: tuple[str, ...]  # any of them is right; only fastText's format gives several
    place: str


def read_classified(
    data: Source, encoding: str | None = None, text_column: str | None = None, label_column: str | None = None
) -> tuple[list[Classified], str]:
    """The examples, and their form. Those with no text or no label are dropped, and counted in a warning."""
    if isinstance(data, Texts):
        items, form = _from_rows(None, records_of(data, ("text", "label"))), "examples in memory"
    else:
        texts = read_texts(data, encoding)
        if len(texts) == 2 and not all(_is_fasttext(text) or is_table(path, text) for path, text in texts):
            if _labels_come_first(aligned_rows(*texts[0], *texts[1])):
                texts.reverse()
            items = _from_rows(texts[0][0], aligned_rows(*texts[0], *texts[1]))
            form = f"aligned lines: texts in {texts[0][0]}, labels in {texts[1][0]}"
        else:
            parts = [_from_file(path, text, text_column, label_column) for path, text in texts]
            items = [item for part, _ in parts for item in part]
            form = name_forms([(path, part[1]) for (path, _), part in zip(texts, parts, strict=True)])
    wanted = [bool(item.text and item.labels and all(item.labels)) for item in items]
    return keep(items, wanted, "with no text or no label", "example"), form


def _is_fasttext(text: str) -> bool:
    lines = [line.split() for line in text.split("\n", 100)[:100] if line.strip()]
    return 2 * sum(
        len(words) > 1 and any(word.startswith(_PREFIX) for word in (words[0], words[-1])) for words in lines
    ) > len(lines)


def _from_file(
    path: Path, text: str, text_column: str | None, label_column: str | None
) -> tuple[list[Classified], str]:
    if _is_fasttext(text):
        items = [
            Classified(
                one_line(_MARKED_LABEL.sub("", line)),
                tuple(dict.fromkeys(_MARKED_LABEL.findall(line))),
                place_of(path, number),
            )
            for number, line in enumerate(text.split("\n"), start=1)
            if line.strip()
        ]
        return items, "fastText's format"
    table = parse_table(
        path, text, [Column("text", _TEXT_NAMES, text_column), Column("label", _LABEL_NAMES, label_column)]
    )
    rows, form = table.rows, table.form
    if not table.has_header:
        if not (text_column or label_column):
            swapped = _labels_come_first(rows)
            rows = [Row(line, cells[::-1]) for line, cells in rows] if swapped else rows
            form += f", labels in the {'first' if swapped else 'last'} column"
        if _begins_with_names(rows):
            warn(
                f"{place_of(path, rows[0].line)} is taken for a header: no other row has its label "
                f"{rows[0].cells[1]!r}"
            )
            rows = rows[1:]
    return _from_rows(path, rows), form


def _labels_come_first(rows: Sequence[Row]) -> bool:
    """Labels repeat more than texts do or, where that says nothing, are shorter."""
    first, second = (
        (len({row.cells[side].strip() for row in rows}), sum(len(row.cells[side]) for row in rows))
        for side in (0, 1)
    )
    return first[0] < second[0] or (first[0] == second[0] and 2 * first[1] < second[1])


def _begins_with_names(rows: Sequence[Row]) -> bool:
    """A header whose names are not the usual ones."""
    counts = Counter(row.cells[1].strip() for row in rows)
    is_short = all(re.fullmatch(r"[^\W\d][\w.-]*(?: \w+)?", cell.strip()) for cell in rows[0].cells)
    return is_short and counts.pop(rows[0].cells[1].strip()) == 1 and min(counts.values(), default=0) >= 3


def _from_rows(path: Path | None, rows: Sequence[Row]) -> list[Classified]:
    return [
        Classified(one_line(text), (one_line(label).removeprefix(_PREFIX),), place_of(path, line))
        for line, (text, label) in rows
    ]


def require_two_labels(labels: Sequence[str], noun: str) -> None:
    if len(labels) < 2:
        raise DataError(
            f"every {noun} has the label {labels[0]!r}, so there is nothing to learn. "
            "Give examples of two labels or more, or check which column holds them"
        )
