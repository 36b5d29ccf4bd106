"""Reads pairs: from tables, lexicons, UniMorph or aligned files."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from seqsmith.data.detection import format_of
from seqsmith.data.formats import delimited, lexicon
from seqsmith.data.formats.delimited import is_sheet
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import File, Row, as_text, kept, one_line
from seqsmith.data.tables import Column, aligned, has_header, refuse_chosen

if TYPE_CHECKING:
    pass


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

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line:,}" if self.file else f"pair {self.line:,}"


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
        table = aligned(first, second, self.columns, may_be_named=is_sheet(first) and is_sheet(second))
        self.note(table.form)
        return (_pair(first, row) for row in table)

    def from_file(self, file: File) -> Iterator[Pair]:
        format = format_of(file)
        is_open = format in (None, "tsv") and not self.reading.is_chosen and not self.reading.format
        if format == "lexicon" or (
            is_open and not has_header(file, self.columns) and lexicon.is_lexicon(file)
        ):
            refuse_chosen(file, "a lexicon")
            self.note("lexicon", file)
            return (_pair(file, row) for row in lexicon.read(file).rows)
        if format == "unimorph" or (is_open and lexicon.is_unimorph(file)):
            refuse_chosen(file, "UniMorph's triples")
            table = self.table(
                file, delimited.read(file)._replace(form="UniMorph", names=["source", "target", "features"])
            )
        else:
            table = self.table(file)
            table.doubt_first_row()
        places = table.places(self.columns)
        if not self.reading.columns:
            places += [table.names.index(name) for name in _FEATURES if name in table.names][:1]
        self.note(table.form, file)
        return (_pair(file, row) for row in table.pick(places))


def _pair(file: File, row: Row) -> Pair:
    place = file.place(row.line)
    source, target, *features = (one_line(as_text(cell, place)) for cell in row.cells)
    return Pair(source, target, file.path, row.line, "".join(features))
