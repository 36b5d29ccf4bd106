"""Reads pairs: from tables, lexicons, UniMorph or aligned files."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.data.cells import cell_text, one_line
from seqsmith.data.conditions import USUAL_NAMES, condition_columns
from seqsmith.data.detection import format_of
from seqsmith.data.formats import aligned, delimited, lexicon
from seqsmith.data.headers import Column, Names
from seqsmith.data.inputs import File
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading, Row, kept
from seqsmith.data.sources import Source, Texts
from seqsmith.data.tables import Table
from seqsmith.errors import DataError, warn

_SOURCE = Column(
    "source",
    """source src source_text src_text source_sentence input inputs input_text image img image_path img_path
    path file filename file_name word words grapheme graphemes spelling orthography original question query
    prompt text lemma""",
)
_TARGET = Column(
    "target",
    """target tgt trg targets target_text tgt_text target_sentence output outputs output_text translation
    reference pronunciation pron phonemes phones phoneme ipa arpabet transcription transcript transliteration
    answer response completion summary caption ground_truth label text form""",
)


class Pair(NamedTuple):
    source: str
    target: str
    file: Path | None
    line: int
    condition: str = ""  # on which the target depends besides the source, such as V;PST
    numbered: str = "line"
    weight: float = 1.0  # a lexicon's, among the source's variants

    @property
    def input(self) -> str:
        """As `predict` takes it."""
        return self.source.replace("\t", " ") + f"\t{self.condition}" if self.condition else self.source

    @property
    def place(self) -> str:
        return f"{self.file}, {self.numbered} {self.line:,}" if self.file else f"pair {self.line:,}"


class PairReader(ExampleReader[Pair]):
    """Pairs with an empty side are dropped, and counted in a warning."""

    columns: Sequence[Column] = (_SOURCE, _TARGET)

    def __init__(self, source: Source, reading: Reading | None = None, conditions: int | None = None) -> None:
        """`conditions` counts the columns of those. None takes those that `reading` or a usual name gives."""
        named = sum(role.startswith("condition") for role in (reading or Reading()).columns)
        self._conditions = (named or None) if conditions is None else conditions
        self.columns = (_SOURCE, _TARGET, *condition_columns(self._conditions or 0))
        super().__init__(source, reading)

    def __iter__(self) -> Iterator[Pair]:
        return kept(
            ((pair, pair.source and pair.target) for pair in super().__iter__()), "with an empty side"
        )

    def are_aligned(self, first: File, second: File) -> bool:
        return not (first.suffix == second.suffix in lexicon.SUFFIXES) and super().are_aligned(first, second)

    def from_aligned(self, first: File, second: File) -> Iterator[Pair]:
        # In plain files, `word` and `text` may be a pair.
        are_sheets = delimited.is_sheet(first) and delimited.is_sheet(second)
        table = aligned.read(first, second, self.columns[:2], may_be_named=are_sheets)
        self.note(table.form)
        return (_pair(first, row) for row in table)

    def from_file(self, file: File) -> Iterator[Pair]:
        format = format_of(file)
        is_open = format in (None, "tsv") and not (self.reading.chosen or self.reading.format)
        is_open = is_open and not Names(self.columns[:2], self.reading).head_a_line(file)
        if format == "lexicon" or (is_open and lexicon.is_lexicon(file)):
            file.refuse_chosen("a lexicon")
            self.note("lexicon", file)
            return (_pair(file, row, weight) for row, weight in lexicon.weighted_rows(file))
        if format == "unimorph" or (is_open and lexicon.is_unimorph(file)):
            file.refuse_chosen("UniMorph's triples")
            triples = delimited.read(file)._replace(form="UniMorph", names=["source", "target", "features"])
            table = Table(file, triples, self.columns)
        else:
            table = self.table(file)
            table.doubt_first_row(self.columns)
        conditions = condition_columns(self._count_conditions(table))
        try:
            places = table.places((_SOURCE, _TARGET, *conditions))
        except DataError as error:
            if conditions or table.width < 3 or self._conditions is not None or self.reading.chosen:
                raise
            raise DataError(f"{error}, and one that the target depends on with --condition-column") from None
        for place, name in enumerate(table.names):
            if name in USUAL_NAMES.split() and place not in places and len(set(table.side(place))) > 1:
                advice = f"If the target depends on it, train with --condition-column {name}"
                warn(f"the column {name!r} of {file} is not used. {advice}")
        self.note(table.form, file)
        rows = table.pick(places)
        if _lists_alternatives(table, places[1]):
            rows = (
                Row(line, [source, own, *rest])
                for line, (source, cell, *rest), _ in rows
                for own in (cell if isinstance(cell, list) and cell else [cell])
            )
        pairs = (_pair(file, row) for row in rows)
        if self.reading.format or not lexicon.are_transcriptions(table.side(places[1])):
            return pairs
        return (pair._replace(target=own) for pair in pairs for own in lexicon.alternatives(pair.target))

    def table(self, file: File) -> Table:
        first = file.source.items[:1] if isinstance(file.source, Texts) else []
        if self._conditions is None and any(
            isinstance(own, list) and own[2:] for own in first
        ):  # a condition
            return PairReader(self.source, self.reading, 1).table(file)
        return super().table(file)

    def _count_conditions(self, table: Table) -> int:
        if self._conditions is not None:  # a table without them is for all, or for the one that a flag sets
            is_asked = any(role.startswith("condition") for role in self.reading.chosen)
            return self._conditions if is_asked or table.width > 2 else 0
        if self.reading.columns.keys() >= {"source", "target"}:
            return 0
        named = len(set(table.names[: table.width]).intersection(USUAL_NAMES.split()))
        if table.header and table.width == 3:  # features under any name
            named = named or any(
                lexicon.are_features(table.side(own))
                for own in {0, 1, 2} - {*table.named(self.columns).values()}
            )
        return min(named if table.header else table.file.in_memory, max(table.width - 2, 0))


@cache
def input_reader(conditions: int) -> type[ExampleReader[Any]]:
    """For `predict` and `score`, of a model with that many columns of conditions."""

    class InputReader(ExampleReader[Any]):
        # Where no name settles it, the conditions are the last columns.
        columns = (
            _SOURCE,
            *(
                own._replace(spot=lambda _, free, left=conditions - at: max(len(free) - left, 0))  # type: ignore[misc]
                for at, own in enumerate(condition_columns(conditions))
            ),
            _TARGET,
        )
        inputs = 1 + conditions

        @classmethod
        def as_input(cls, cells: list[Any], place: str) -> Any:
            given = super().as_input(cells[: cls.inputs], place)
            return (given, cell_text(cells[-1], place)) if cells[cls.inputs :] else given

        @classmethod
        def as_line(cls, cells: list[Any], place: str, *, has_columns: bool) -> Any:
            ordered = [*cells[:1], *cells[cls.inputs :], *cells[1 : cls.inputs]]
            return super().as_line(ordered, place, has_columns=has_columns)

    return InputReader if conditions else PairReader


def _lists_alternatives(table: Table, place: int) -> bool:
    """Rather than tokens. doccano and Label Studio list a text's translations, also if it has only one."""
    lists = [cell for row in table.head for cell in row.cells[place : place + 1] if isinstance(cell, list)]
    is_doccanos = table.name(place) == "label" and (
        "comments" in table.names or any(" " in str(own) for cell in lists for own in cell)
    )
    return is_doccanos or table.form.startswith("Label Studio")


def _pair(file: File, row: Row, weight: float = 1.0) -> Pair:
    place = file.place(row.line)
    source, target = (one_line(cell_text(cell, place)) for cell in row.cells[:2])
    cells = (
        ";".join(map(str, own)) if isinstance(own, list) else cell_text(own, place) for own in row.cells[2:]
    )
    condition = "\t".join(one_line(own).replace("\t", " ") for own in cells)
    return Pair(source, target, file.path, row.line, condition, file.numbered, weight)
