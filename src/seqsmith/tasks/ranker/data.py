"""Reads queries and candidates: pairs with labels or without, triplets, or a BEIR folder."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqsmith.data.formats import beir
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import File, as_string, as_text, kept, one_line
from seqsmith.data.sources import counted
from seqsmith.data.tables import Column, Table, refuse_chosen
from seqsmith.errors import DataError, warn

_ANSWERS = dict.fromkeys(("true", "yes", "y", "relevant", "correct", "match", "positive", "pos"), True)
_ANSWERS |= dict.fromkeys(("false", "no", "n", "irrelevant", "incorrect", "wrong", "negative", "neg"), False)
_NEGATIVE = re.compile(r"(?:hard_)?neg(?:ative)?s?(?:_?\d+|_passages)?")  # a column's name


class Judgement(NamedTuple):
    query: str
    candidate: str
    relevant: bool
    place: str


def _grade(cell: str) -> float | None:
    cell = cell.strip().lower()
    if re.fullmatch(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?", cell):
        return float(cell.replace(",", "."))
    return _ANSWERS.get(cell)


def _spot_labels(file: File, sides: list[list[str]]) -> int:
    def fit(place: int) -> tuple[bool, int]:
        """Queries and candidates may be numbers too, but seldom 0 or 1."""
        grades = list(map(_grade, sides[place]))
        return 2 * grades.count(None) <= len(grades), sum(map(grades.count, (-1, 0, 1)))

    last = len(sides) - 1
    return max((last, *range(last)), key=fit) if file.path else last


_QUERY = Column(
    "query", "query qtext question query_text question_text anchor question1 sentence1 text1 text_a q source"
)
CANDIDATE = Column(
    "candidate",
    """candidate atext answer candidate_text answer_text positive pos positives candidates answers document
    doc passage response sentence question2 sentence2 text2 text_b a text target""",
)
_LABEL = Column(
    "label",
    "label relevant relevance is_relevant correct is_correct match is_match is_duplicate rel score y",
    _spot_labels,
)


class JudgementReader(ExampleReader[Judgement]):
    """A grade above 0 is relevant. Pairs with an empty side are dropped, and counted in a warning."""

    columns = (_QUERY, CANDIDATE, _LABEL)
    inputs = 2
    has_labels = False  # in any file that has been read

    def __iter__(self) -> Iterator[Judgement]:
        return kept(((own, own.query and own.candidate) for own in super().__iter__()), "with an empty side")

    @classmethod
    def as_input(cls, cells: list[Any], place: str) -> Any:
        pair = super().as_input(cells[:2], place)
        if cells[2:] and (grade := _grade(as_string(cells[2]))) is None:
            raise DataError(f"{place}: the label is {cells[2]!r:.40}. Give 1 or 0")
        return (pair, bool(grade and grade > 0)) if cells[2:] else pair

    def are_aligned(self, first: File, second: File) -> bool:
        return False

    def from_file(self, file: File) -> Iterator[Judgement]:
        if beir.is_beir(file):
            refuse_chosen(file, "BEIR")
            table = self.table(*beir.read(file))
            return self._from_labels(table, [0, 1, 2])
        table = self.table(file)
        others = [
            place for place in range(table.width) if place not in table.named(self.columns[:2]).values()
        ]
        negatives = [place for place in others if table.header and _NEGATIVE.fullmatch(table.names[place])]
        may_be_labels = any(
            sum(_grade(own) is not None for own in table.side(place)) * 2 > len(table.head)
            for place in others
            if not table.header or table.names[place] not in ("", "id")
        )
        is_labelled = "label" in table.named(self.columns) or (
            not negatives and table.width > 2 and (may_be_labels or not table.header)
        )
        if not is_labelled:
            places = table.places(self.columns[:2])
            table.doubt_first_row()
            return self._from_positives(table, places + negatives)
        self.has_labels, places = True, table.places(self.columns)
        grades = list(map(_grade, table.side(places[2])[:2]))
        is_short = all(0 < len(as_string(cell).split()) <= 3 for cell in table.head[0].cells[: table.width])
        if file.path and not table.header and is_short and grades[0] is None and grades[-1] is not None:
            table.skip_first_row(f"{table.side(places[2])[0]!r:.40} is no label")
        table.doubt_first_row(by_shape=False)
        return self._from_labels(table, places)

    def _from_labels(self, table: Table, places: list[int]) -> Iterator[Judgement]:
        self.note(table.form, table.file)
        graded, first = 0, ""
        for line, (query, candidate, label), _ in table.pick(places):
            place = table.file.place(line)
            if (grade := _grade(as_string(label))) is None:
                raise DataError(
                    f"{place}: the label is {label!r:.40}. Give 1 for a relevant candidate and 0 for "
                    "another, or name the right column with --label-column; for triplets, "
                    "add the header query,positive,negative"
                )
            if grade > 0 and grade != 1:
                graded, first = graded + 1, first or place
            yield Judgement(_tidy(query, place), _tidy(candidate, place), grade > 0, place)
        if graded:
            warn(
                f"every grade above 0 counts as relevant, also in {counted(graded, 'pair')} where it is not "
                f"1; the first is at {first}"
            )

    def _from_positives(self, table: Table, places: list[int]) -> Iterator[Judgement]:
        """The columns are of the query, the relevant candidates, and others. A cell may list several."""
        self.note(table.form + (", triplets" if places[2:] else ", relevant pairs only"), table.file)
        for line, (query, *cells), _ in table.pick(places):
            place = table.file.place(line)
            for at, cell in enumerate(cells):
                for text in cell if isinstance(cell, list) else [cell]:
                    if not at or as_string(text).strip():
                        yield Judgement(_tidy(query, place), _tidy(text, place), not at, place)


def _tidy(cell: object, place: str) -> str:
    return one_line(as_text(cell, place))
