"""Reads pairs: from tables, lexicons, UniMorph or aligned files."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seqsmith.data.cells import cell_text, one_line
from seqsmith.data.detection import format_of
from seqsmith.data.formats import aligned, delimited, lexicon
from seqsmith.data.headers import Column, Names
from seqsmith.data.inputs import File
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Row, kept
from seqsmith.data.tables import Table

_SOURCE = Column(
    "source",
    """source src source_text src_text source_sentence input inputs input_text image img image_path img_path
    path file filename file_name word words grapheme graphemes spelling orthography original question query
    prompt text""",
)
_TARGET = Column(
    "target",
    """target tgt trg targets target_text tgt_text target_sentence output outputs output_text translation
    reference pronunciation pron phonemes phones phoneme ipa arpabet transcription transcript transliteration
    answer response completion summary caption ground_truth label text""",
)
_FEATURES = ("features", "feats", "msd")  # names of a column


class Pair(NamedTuple):
    source: str
    target: str
    file: Path | None
    line: int
    features: str = ""  # on which the target depends besides the source, such as V;PST
    numbered: str = "line"

    @property
    def place(self) -> str:
        return f"{self.file}, {self.numbered} {self.line:,}" if self.file else f"pair {self.line:,}"


class PairReader(ExampleReader[Pair]):
    """Pairs with an empty side are dropped, and counted in a warning."""

    columns = (_SOURCE, _TARGET)

    def __iter__(self) -> Iterator[Pair]:
        return kept(
            ((pair, pair.source and pair.target) for pair in super().__iter__()), "with an empty side"
        )

    def are_aligned(self, first: File, second: File) -> bool:
        return not (first.suffix == second.suffix in lexicon.SUFFIXES) and super().are_aligned(first, second)

    def from_aligned(self, first: File, second: File) -> Iterator[Pair]:
        # In plain files, `word` and `text` may be a pair.
        are_sheets = delimited.is_sheet(first) and delimited.is_sheet(second)
        table = aligned.read(first, second, self.columns, may_be_named=are_sheets)
        self.note(table.form)
        return (_pair(first, row) for row in table)

    def from_file(self, file: File) -> Iterator[Pair]:
        format = format_of(file)
        is_open = format in (None, "tsv") and not (self.reading.chosen or self.reading.format)
        is_open = is_open and not Names(self.columns, self.reading).head_a_line(file)
        if format == "lexicon" or (is_open and lexicon.is_lexicon(file)):
            file.refuse_chosen("a lexicon")
            self.note("lexicon", file)
            return (_pair(file, row) for row in lexicon.read(file).rows)
        if format == "unimorph" or (is_open and lexicon.is_unimorph(file)):
            file.refuse_chosen("UniMorph's triples")
            triples = delimited.read(file)._replace(form="UniMorph", names=["source", "target", "features"])
            table = Table(file, triples, self.columns)
        else:
            table = self.table(file)
            table.doubt_first_row(self.columns)
        places = table.places(self.columns)
        if not self.reading.columns:
            places += [table.names.index(name) for name in _FEATURES if name in table.names][:1]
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


def _lists_alternatives(table: Table, place: int) -> bool:
    """Rather than tokens. doccano and Label Studio list a text's translations, also if it has only one."""
    lists = [cell for row in table.head for cell in row.cells[place : place + 1] if isinstance(cell, list)]
    is_doccanos = table.name(place) == "label" and (
        "comments" in table.names or any(" " in str(own) for cell in lists for own in cell)
    )
    return is_doccanos or table.form.startswith("Label Studio")


def _pair(file: File, row: Row) -> Pair:
    place = file.place(row.line)
    source, target, *features = (one_line(cell_text(cell, place)) for cell in row.cells)
    return Pair(source, target, file.path, row.line, "".join(features), file.numbered)
