"""Reads text that has been cut into words."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, pairwise
from typing import Any

from seqsmith.data.cells import as_string, cell_text
from seqsmith.data.detection import format_of, read_items
from seqsmith.data.formats import conll, conllu, delimited
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading, Row, Tally, mostly
from seqsmith.data.sources import Texts
from seqsmith.data.tables import Table
from seqsmith.data.tags import Sentence, chunks
from seqsmith.data.tokens import characters
from seqsmith.errors import DataError

# A character begins a word, lies in its middle, ends it, or is a word on its own.
TAGS = ("B", "M", "E", "S")

_TEXT = Column("text", "segmented segmentation words tokens sentence sentences text")
_CHARACTER = (Column("token", "char character token"), Column("tag", "tag label"))
_TAGGED_CHARACTER = re.compile(r"\S{1,40}?[ \t,;]++[BMIES](?:-\S+)?")
_WORD_TAG = re.compile(r"(?<=\S)/[A-Za-z]+(?!\S)")

_Line = tuple[str, list[str], int]  # as it is written, its words, and its number


class SegmentedReader(ExampleReader[Sentence]):
    """Each sentence as clusters, with their TAGS."""

    columns = (_TEXT,)

    @classmethod
    def from_frame(cls, frame: Texts, reading: Reading, *, with_answers: bool) -> list[Any]:
        texts = super().from_frame(frame, reading, with_answers=False)
        return [("".join(text.split()), text.split()) for text in texts] if with_answers else texts

    def are_aligned(self, first: File, second: File) -> bool:
        return False

    def from_file(self, file: File) -> Iterator[Sentence]:
        lost = Tally()
        for written, words, number in self._lines(file):
            tokens = characters(cell_text(written, place := file.place(number)))
            ends = list(accumulate(len(token.lstrip(" ")) for token in tokens))
            cuts = {0, *accumulate(map(len, words))}
            if inside := len(cuts.difference(ends, [0])):
                lost.add(place, inside)
            edges = pairwise(end in cuts for end in [0, *ends])
            tags = [
                ("S" if closes else "B") if opens else ("E" if closes else "M") for opens, closes in edges
            ]
            if tokens:
                yield Sentence(tokens, tags, place)
        lost.warn("ignored {} between a letter and its marks", "cut")

    def _lines(self, file: File) -> Iterable[_Line]:
        format = format_of(file)
        if isinstance(file.source, Texts) and not file.source.names:
            self.note("sentences in memory")
            return (_line(number, item) for number, item in enumerate(file.source.items, start=1))
        if format == "conllu":
            self.note("CoNLL-U", file)
            return _from_conllu(file)
        sample = [line.strip() for line in file.sample] if format in (None, "csv", "tsv") else []
        if format == "conll" or mostly(map(_TAGGED_CHARACTER.fullmatch, sample[len(sample) > 2 :])):
            self.note("a character and its tag on each line", file)
            table = Table(
                file, delimited.read(file) if delimited.is_sheet(file) else conll.read(file), _CHARACTER
            )
            return _from_characters(file, table)
        if format is None and not self.reading.chosen and _has_columns(sample):
            raise DataError(
                f"{file} is a table. Give only its sentences, one a line, with spaces between words, or name "
                "their column with --text-column"
            )
        if mostly(_WORD_TAG.search(word) for line in sample for word in line.split()):
            self.note("word/TAG with spaces between, without the tags", file)
            return (_line(number, _WORD_TAG.sub("", item)) for number, item in read_items(file, _TEXT))
        self.note("words with spaces between", file)
        return (_line(number, item) for number, item in read_items(file, _TEXT))


def _line(number: int, item: object) -> _Line:
    if isinstance(item, dict) or (isinstance(item, list) and not all(isinstance(word, str) for word in item)):
        raise DataError(
            f"example {number:,} is {item!r:.80}; give a list of words, or a text with spaces between them"
        )
    words = normalise(" ".join(item) if isinstance(item, list) else as_string(item)).split()
    return "".join(words), words, number


def _has_columns(lines: list[str]) -> bool:
    """Rather than tabs between words, of which lines would have now more and now fewer."""
    tabs = Counter(line.count("\t") for line in lines)
    usual = max(tabs, key=tabs.__getitem__, default=0)
    is_regular = usual > 0 and mostly(line.count("\t") == usual for line in lines)
    return is_regular and 2 * sum(" " in line for line in lines) > len(lines)


def _from_characters(file: File, table: Iterable[Row]) -> Iterator[_Line]:
    for is_filled, group in groupby(table, key=lambda row: any(row.cells)):
        rows = list(group) if is_filled else []
        tokens, tags = ([normalise(row.cells[side]).strip() for row in rows] for side in (0, 1))
        for row, tag in zip(rows, tags, strict=True):
            if tag[:1] not in tuple("BMIES"):
                raise file.fault(row.line, f"the tag is {tag!r:.40}. Give B, M, E or S")
        if rows:
            yield _line(rows[0].line, ["".join(tokens[start:end]) for _, start, end in chunks(tags)])


def _from_conllu(file: File) -> Iterator[_Line]:
    names = conllu.column_names(file.sample)
    form = conllu.conllu_column("form", names)
    # A treebank that never marks a missing space is of a script that has none.
    is_spaced = any(re.search(r"\bSpaceAfter=No", line) for line in file.sample)
    for sentence in conllu.sentences(file, names):
        rows = [row.cells for row in conllu.surface_tokens(sentence, names)]
        forms = [normalise(cells[form]) for cells in rows]
        gaps = [
            is_spaced and "SpaceAfter=No" not in cells[len(names) - 1].strip().split("|") for cells in rows
        ]
        written = "".join(own + " " * gap for own, gap in zip(forms, gaps, strict=True))
        yield written, " ".join(forms).split(), sentence[0].line
