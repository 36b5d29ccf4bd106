"""Reads queries and candidates: pairs with labels or without, triplets, or a BEIR folder."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqsmith.data.cells import as_list, as_string, cell_text, one_line
from seqsmith.data.formats import beir
from seqsmith.data.headers import ROW_NUMBERS, Column, as_name
from seqsmith.data.inputs import File
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Tally, kept
from seqsmith.data.tables import Table
from seqsmith.errors import DataError

_ANSWERS = dict.fromkeys(("true", "yes", "y", "relevant", "correct", "match", "positive", "pos"), True)
_ANSWERS |= dict.fromkeys(("false", "no", "n", "irrelevant", "incorrect", "wrong", "negative", "neg"), False)
_NEGATIVE = re.compile(r"(?:hard_)?neg(?:ative)?s?(?:_?\d+|_passages)?")  # a column's name
_ID = re.compile(r"(?:.*_|[qp]|query|doc|corpus)?id")
_HIGHEST_GRADE = 5  # in a column of an unknown name; larger numbers may be views or votes


class Judgement(NamedTuple):
    query: str
    candidate: str
    relevant: bool
    place: str


def grade_of(cell: str) -> float | None:
    cell = cell.strip().lower()
    if re.fullmatch(r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[+-]?\d+)?", cell):
        return float(cell.replace(",", "."))
    return _ANSWERS.get(cell)


def _are_grades(cells: list[str]) -> bool:
    return 2 * sum(grade_of(cell) is not None for cell in cells) > len(cells)


def _spot_labels(file: File, sides: list[list[str]]) -> int:
    """The last column of grades. Queries and candidates may be numbers too, but seldom 0 or 1."""

    def fit(place: int) -> tuple[bool, int, int]:
        return _are_grades(sides[place]), sum(grade_of(own) in (-1, 0, 1) for own in sides[place]), place

    return len(sides) - 1 if file.in_memory else max(range(len(sides)), key=fit)


QUERY = Column(
    "query", "query qtext question query_text question_text anchor question1 sentence1 text1 text_a q source"
)
CANDIDATE = Column(
    "candidate",
    """candidate atext answer candidate_text answer_text positive pos positives candidates answers document
    doc passage response sentence question2 sentence2 text2 text_b a text target positive_passages""",
)
LABEL = Column(
    "label",
    "label relevant relevance is_relevant correct is_correct match is_match is_duplicate rel score y",
    _spot_labels,
)


class JudgementReader(ExampleReader[Judgement]):
    """A grade above 0 is relevant. Pairs with an empty side are dropped, and counted in a warning."""

    columns = (QUERY, CANDIDATE, LABEL)
    inputs = 2

    def __iter__(self) -> Iterator[Judgement]:
        return kept(((own, own.query and own.candidate) for own in super().__iter__()), "with an empty side")

    @classmethod
    def as_input(cls, cells: list[Any], place: str) -> Any:
        pair = super().as_input(cells[:2], place)
        if cells[2:] and (grade := grade_of(as_string(cells[2]))) is None:
            raise DataError(f"{place}: the label is {cells[2]!r:.40}. Give 1 or 0")
        return (pair, bool(grade and grade > 0)) if cells[2:] else pair

    def are_aligned(self, first: File, second: File) -> bool:
        return False

    def from_file(self, file: File) -> Iterator[Judgement]:
        if beir.is_beir(file):
            file.refuse_chosen("BEIR")
            return self._from_labels(Table(*beir.read(file), self.columns), [0, 1, 2])
        table = self.table(file)
        table.require_rows()
        named = table.named(self.columns[:2])
        names = table.names or list(map(as_name, table.head[0].cells))
        is_qrels = not table.header and "qrels" in (file.path.name if file.path else "")
        if not named and (is_qrels or sum(bool(_ID.fullmatch(own)) for own in names) > 1):
            raise beir.only_ids(file)
        others = sorted(set(range(table.width)).difference(named.values()))
        negatives = [place for place in others if _NEGATIVE.fullmatch(table.name(place))]
        if not self._is_labelled(table, others, has_negatives=bool(negatives)):
            table.doubt_first_row(self.columns[:2])
            return self._from_positives(table, table.places(self.columns[:2]) + negatives)
        places = table.places(self.columns)
        labels = table.side(places[2])
        is_guessed = len(named) == 2 and table.header and "label" not in table.named(self.columns)
        if is_guessed and any(abs(grade_of(own) or 0) > _HIGHEST_GRADE for own in labels):
            raise DataError(
                f"{file}: the column {table.name(places[2])!r:.40} may hold labels. Name it with "
                "--label-column or, if every pair is relevant, give --label-column none"
            )
        is_short = all(0 < len(as_string(cell).split()) <= 3 for cell in table.head[0].cells[: table.width])
        if (
            not (file.in_memory or table.header)
            and is_short
            and grade_of(labels[0]) is None
            and _are_grades(labels[1:2])
        ):
            table.skip_first_row(f"{labels[0]!r:.40} is no label")
        return self._from_labels(table, places)

    def _is_labelled(self, table: Table, others: list[int], *, has_negatives: bool) -> bool:
        """`others` are the columns besides the query's and the candidate's."""
        is_chosen, is_none = "label" in self.reading.chosen, self.reading.columns.get("label") == "none"
        if is_none if is_chosen else has_negatives:  # a triplet's score is a margin
            return False
        if (is_named := "label" in table.named(self.columns)) or is_none:
            return is_named
        names = {place: table.name(place) for place in others}
        data = (place for place, name in names.items() if name not in ROW_NUMBERS and not _ID.fullmatch(name))
        return table.width > 2 and (not table.header or any(_are_grades(table.side(own)) for own in data))

    def _from_labels(self, table: Table, places: list[int]) -> Iterator[Judgement]:
        self.note(table.form, table.file)
        graded = Tally()
        for line, (query, candidate, label), _ in table.pick(places):
            place = table.file.place(line)
            if (grade := grade_of(as_string(label))) is None:
                raise DataError(
                    f"{place}: the label is {label!r:.40}. Give 1 for a relevant candidate and 0 for "
                    "another, or name the right column with --label-column; for triplets, "
                    "add the header query,positive,negative"
                )
            if grade > 0 and grade != 1:
                graded.add(place)
            yield Judgement(_tidy(query, place), _tidy(candidate, place), grade > 0, place)
        graded.warn("every grade above 0 counts as relevant, also in {} where it is not 1", "pair")

    def _from_positives(self, table: Table, places: list[int]) -> Iterator[Judgement]:
        """The columns are of the query, the relevant candidates, and others. A cell may list several."""
        self.note(table.form + (", triplets" if places[2:] else ", relevant pairs only"), table.file)
        for line, (query, *cells), _ in table.pick(places):
            place = table.file.place(line)
            for at, cell in enumerate(cells):
                is_listed = isinstance(cell, str) and cell.startswith(('["', "['"))
                for own in cell if isinstance(cell, list) else (is_listed and as_list(cell)) or [cell]:
                    text = beir.passage(own) if isinstance(own, dict) and "text" in own else own
                    if not at or as_string(text).strip():
                        yield Judgement(_tidy(query, place), _tidy(text, place), not at, place)


class QueryReader(JudgementReader):
    """For a model that has its candidates."""

    inputs = 1


def _tidy(cell: object, place: str) -> str:
    return one_line(cell_text(cell, place))
