"""Reads texts with their labels: from tables, fastText's format, two aligned files or memory."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from seqsmith.data.columns import Column, Remembered, is_name, warn_of_idle, with_unusual_name
from seqsmith.data.examples import (
    keep,
    name_forms,
    one_line,
    place_of,
    read_texts,
    records_of,
    refuse_surrogates,
)
from seqsmith.data.formats.delimited import Row, unquoted
from seqsmith.data.labels import respellings
from seqsmith.data.sources import Source, Texts
from seqsmith.data.tables import (
    aligned_rows,
    are_aligned,
    below_header,
    is_sheet,
    is_table,
    item_rows,
    parse_table,
)
from seqsmith.data.tags import as_list
from seqsmith.data.tokens import words
from seqsmith.errors import warn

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
    labels: tuple[str, ...]  # any of them is right
    place: str


def read_classified(
    data: Source,
    encoding: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    spellings: str | None = None,
    known: Collection[str] = (),
) -> tuple[list[Classified], str]:
    """The examples, and their form. Those with no text or no label are dropped, and counted in a warning.

    A slip in a label's case or spaces takes the `known` spelling, or else the common one.
    """
    if isinstance(data, Texts):
        items, form = _from_rows(None, records_of(data, ("text", "label"))), "examples in memory"
    else:
        texts = read_texts(data, encoding)
        columns = [
            Column("text", _TEXT_NAMES, text_column),
            Column("label", _LABEL_NAMES, label_column, True),
        ]
        if are_aligned(texts, columns, lambda *file: _is_fasttext(*file) or is_table(*file)):
            rows = aligned_rows(*texts)
            if _labels_come_first(rows):
                texts.reverse()
                rows = _swapped(rows)
            rows = [row for row in rows if any(map(str.strip, row.cells))]
            items = _from_rows(texts[0][0], below_header(texts[0], rows, columns))
            form = f"aligned lines: texts in {texts[0][0]}, labels in {texts[1][0]}"
        else:
            parts = [_from_file(path, text, columns) for path, text in texts]
            items = [item for part, _ in parts for item in part]
            form = name_forms([(path, part[1]) for (path, _), part in zip(texts, parts, strict=True)])
    for item in items:
        refuse_surrogates(item.place, item.text, *item.labels)
    wanted = [bool(item.text and item.labels and all(item.labels)) for item in items]
    items = keep(items, wanted, "with no text or no label", "example")
    if changes := respellings(((item.labels, item.place) for item in items), known, spellings):
        items = [
            item._replace(labels=tuple(dict.fromkeys(changes.get(label, label) for label in item.labels)))
            for item in items
        ]
    return items, form


def _swapped(rows: Sequence[Row]) -> list[Row]:
    return [Row(line, cells[::-1]) for line, cells in rows]


def _is_fasttext(path: Path, text: str) -> bool:
    """Rather than a table whose labels have fastText's prefix."""
    lines = text.split("\n", 100)[:100]
    if is_sheet(path, text):  # of one column, which is quoted where it has a comma
        lines = list(map(unquoted, lines))
    labels = [_MARKED_LABEL.findall(line) for line in lines if line.strip()]
    marked = sum(any(not re.search("[,;|]", label) for label in own) for own in labels)
    return 2 * marked > len(labels) and (bool(labels[0]) or not is_table(path, text))


def _from_file(path: Path, text: str, columns: Sequence[Column]) -> tuple[list[Classified], str]:
    is_chosen = any(own.chosen and not isinstance(own.chosen, Remembered) for own in columns)
    if _is_fasttext(path, text) and not (is_chosen and is_table(path, text)):
        warn_of_idle(columns, "fastText's format")
        items = [
            Classified(
                one_line(_MARKED_LABEL.sub("", line)),
                tuple(dict.fromkeys(_MARKED_LABEL.findall(line))),
                place_of(path, number),
            )
            for number, (line,) in item_rows(path, text)
            if line.strip()
        ]
        return items, "fastText's format"
    table = parse_table(path, text, with_unusual_name(text, columns), warns_of_doubt=False)
    rows, form = table.rows, table.form
    if not table.has_header:
        if not table.is_chosen:
            swapped = _labels_come_first(rows)
            rows = _swapped(rows) if swapped else rows
            form += f", labels in the {'first' if swapped else 'last'} column"
        if _begins_with_names(rows):
            warn(
                f"{place_of(path, rows[0].line)} is taken for a header: no other row has its label "
                f"{rows[0].cells[1]!r}"
            )
            rows = rows[1:]
        elif table.doubt:
            warn(table.doubt)
    if _ends_with_totals(rows):
        warn(f"{place_of(path, rows[-1].line)} is taken for a row of totals")
        rows = rows[:-1]
    return _from_rows(path, rows), form


def _ends_with_totals(rows: Sequence[Row]) -> bool:
    *others, (text, label) = (row.cells for row in rows)
    is_lone_number = _is_number(label.strip()) and all(label != cells[1] for cells in others)
    return is_lone_number and text.strip().lower() in ("total", "totals", "sum", "grand total")


def _labels_come_first(rows: Sequence[Row]) -> bool:
    """Labels repeat more than texts do or, where that says little, have fewer words or are numbers."""
    sides = [[row.cells[side].strip() for row in rows] for side in (0, 1)]
    first, second = (len(set(cells)) for cells in sides)
    if max(first, second) >= 2 * min(first, second) > 2:
        return first < second
    short, long = (sum(word.isalnum() for cell in cells[:1000] for word in words(cell)) for cells in sides)
    if max(short, long) > 2 * min(short, long):
        return short < long
    if first != second:
        return first < second
    return all(map(_is_number, sides[0])) and not all(map(_is_number, sides[1]))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+(?:\.\d+)?", cell))


def _begins_with_names(rows: Sequence[Row]) -> bool:
    """A header whose names are not the usual ones."""
    counts = Counter(row.cells[1].strip().lower() for row in rows)  # a stray spelling is no header
    if not all(map(is_name, rows[0].cells)) or counts.pop(rows[0].cells[1].strip().lower()) > 1 or not counts:
        return False
    rare = sum(count for count in counts.values() if count < 3)
    return 50 * rare < len(rows) or all(map(_is_number, counts))


def _from_rows(path: Path | None, rows: Sequence[Row]) -> list[Classified]:
    return [Classified(one_line(text), _labels(label), place_of(path, line)) for line, (text, label) in rows]


def _labels(cell: str) -> tuple[str, ...]:
    labels = as_list(cell)
    if labels is None:
        labels = re.split(rf"\s+(?={_PREFIX})", cell.strip())
    return tuple(dict.fromkeys(one_line(label).removeprefix(_PREFIX) for label in labels))
