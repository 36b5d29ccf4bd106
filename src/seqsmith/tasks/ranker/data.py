"""Reads queries and candidates, with whether each candidate is relevant: from tables or memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqsmith.data.columns import Column, with_unusual_name
from seqsmith.data.examples import (
    keep,
    name_forms,
    one_line,
    place_of,
    read_texts,
    records_of,
    refuse_surrogates,
)
from seqsmith.data.formats.delimited import Row
from seqsmith.data.sources import Source, Texts, counted
from seqsmith.data.tables import Table, parse_table
from seqsmith.errors import DataError, warn

# From the plainest to the vaguest.
_NAMES = {
    "query": "query qtext question query_text question_text question1 sentence1 text1 text_a q source",
    "candidate": """candidate atext answer candidate_text answer_text document doc passage response
        sentence question2 sentence2 text2 text_b a text target""",
    "label": "label relevant relevance is_relevant correct is_correct match is_match is_duplicate rel score "
    "y",
}
_ANSWERS = dict.fromkeys(("true", "yes", "y", "relevant", "correct", "match", "positive", "pos"), True)

_ANSWERS |= dict.fromkeys(("false", "no", "n", "irrelevant", "incorrect", "wrong", "negative", "neg"), False)


class Judgement(NamedTuple):
    query: str
    candidate: str
    relevant: bool
    place: str


def read_judgements(
    data: Source,
    encoding: str | None = None,
    query_column: str | None = None,
    candidate_column: str | None = None,
    label_column: str | None = None,
) -> tuple[list[Judgement], str]:
    """The pairs, and their form. Those with an empty side are dropped, and counted in a warning."""
    if isinstance(data, Texts):
        items, form = _from_rows(None, records_of(data, tuple(_NAMES))), "pairs in memory"
    else:
        chosen = (query_column, candidate_column, label_column)
        columns = [
            Column(role, names.split(), own)
            for (role, names), own in zip(_NAMES.items(), chosen, strict=True)
        ]
        items, forms = [], []
        for path, text in read_texts(data, encoding):
            table = parse_table(path, text, with_unusual_name(text, columns), warns_of_doubt=False)
            items += _from_rows(path, table.rows if table.has_header else _without_header(path, table))
            forms.append((path, table.form))
        form = name_forms(forms)
    return keep(items, [bool(item.query and item.candidate) for item in items], "with an empty side"), form


def by_query(pairs: Sequence[Judgement]) -> list[list[Judgement]]:
    groups: dict[str, list[Judgement]] = {}
    for pair in pairs:
        groups.setdefault(pair.query, []).append(pair)
    return list(groups.values())


def _grade(cell: str) -> float | None:
    cell = cell.strip().lower()
    if re.fullmatch(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?", cell):
        return float(cell.replace(",", "."))
    return _ANSWERS.get(cell)


def _without_header(path: Path, table: Table) -> list[Row]:
    """The label may stand in any column, and unusual names in the first row."""
    rows = table.rows

    def fit(place: int) -> tuple[bool, int]:
        """Queries and candidates may be numbers too, but seldom 0 or 1."""
        grades = [_grade(row.cells[place]) for row in rows]
        return 2 * grades.count(None) <= len(grades), sum(map(grades.count, (-1, 0, 1)))

    if not table.is_chosen:
        label = max((2, 0, 1), key=fit)
        rows = [Row(line, [*cells[:label], *cells[label + 1 :], cells[label]]) for line, cells in rows]
    is_short = all(0 < len(cell.split()) <= 3 for cell in rows[0].cells)
    if (
        is_short
        and len(rows) > 1
        and _grade(rows[0].cells[2]) is None
        and _grade(rows[1].cells[2]) is not None
    ):
        warn(f"{place_of(path, rows[0].line)} is taken for a header: {rows[0].cells[2]!r:.40} is no label")
        return rows[1:]
    if table.doubt:
        warn(table.doubt)
    return rows


def _from_rows(path: Path | None, rows: Sequence[Row]) -> list[Judgement]:
    """A grade above 0 is relevant."""
    pairs, graded = [], []
    for line, (query, candidate, label) in rows:
        if (grade := _grade(label)) is None:
            raise DataError(
                f"{place_of(path, line)}: the label is {label!r:.40}. Give 1 for a relevant candidate and 0 "
                "for another, or name the right column with --label-column"
            )
        place = place_of(path, line)
        refuse_surrogates(place, query, candidate)
        pairs.append(Judgement(one_line(query), one_line(candidate), grade > 0, place))
        graded += [place] * (grade > 0 and grade != 1)
    if graded:
        warn(
            f"every grade above 0 counts as relevant, also in {counted(len(graded), 'pair')} where it is not "
            f"1; the first is at {graded[0]}"
        )
    return pairs
