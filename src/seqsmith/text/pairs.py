"""Reads sources and their targets: from two aligned files, from tables, or from memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqsmith.text.aligned import aligned_rows, are_aligned, below_header
from seqsmith.text.columns import Column, warn_of_idle
from seqsmith.text.examples import keep, one_line, records_of, refuse_surrogates
from seqsmith.text.images import are_images
from seqsmith.text.lexicons import lexicon_as_tsv
from seqsmith.text.misalignment import warn_of_misalignment
from seqsmith.text.one_column import is_sheet
from seqsmith.text.sources import Source, Texts
from seqsmith.text.tables import Table, is_table, parse_table
from seqsmith.text.whole_files import name_forms, read_texts

# From the plainest to the vaguest.
_SOURCE_NAMES = re.findall(
    r"\w+",
    """source src source_text src_text source_sentence input inputs input_text image img image_path img_path
    path file filename file_name word words grapheme graphemes spelling orthography original question query
    prompt text""",
)
_TARGET_NAMES = re.findall(
    r"\w+",
    """target tgt trg targets target_text tgt_text target_sentence output outputs output_text translation
    reference pronunciation pron phonemes phones phoneme ipa arpabet transcription transcript transliteration
    answer response completion summary caption ground_truth label text""",
)


class Pair(NamedTuple):
    source: str
    target: str
    file: Path | None
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line:,}" if self.file else f"pair {self.line:,}"


class Pairs(NamedTuple):
    items: list[Pair]
    form: str


def read_pairs(
    data: Source,
    encoding: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
) -> Pairs:
    """Pairs with an empty side are dropped, and counted in a warning."""
    if isinstance(data, Texts):
        items = [
            Pair(cells[0], cells[1], None, line) for line, cells in records_of(data, ("source", "target"))
        ]
        form = "pairs in memory"
    else:
        texts = read_texts(data, encoding)
        columns = [
            Column("source", _SOURCE_NAMES, source_column),
            Column("target", _TARGET_NAMES, target_column),
        ]
        if are_aligned(texts, columns, is_table):
            rows = aligned_rows(*texts)
            if all(is_sheet(*file) for file in texts):  # in plain files, `word` and `text` may be a pair
                rows = below_header(texts[0], rows, columns)
            else:
                warn_of_idle(columns, "aligned files")
            items = [Pair(cells[0], cells[1], texts[0][0], line) for line, cells in rows]
            form = f"aligned lines: {texts[0][0]} and {texts[1][0]}"
        else:
            tables = [(path, _as_table(path, text, columns)) for path, text in texts]
            items = [
                Pair(cells[0], cells[1], path, line) for path, table in tables for line, cells in table.rows
            ]
            form = name_forms([(path, table.form) for path, table in tables])
    items = [Pair(one_line(source), one_line(target), file, line) for source, target, file, line in items]
    for pair in items:
        refuse_surrogates(pair.place, pair.source, pair.target)
    items = keep(items, [bool(pair.source and pair.target) for pair in items], "with an empty side")
    if not are_images([pair.source for pair in items]):
        warn_of_misalignment(items)
    return Pairs(items, form)


def _as_table(path: Path, text: str, columns: Sequence[Column]) -> Table:
    if is_table(path, text) or not (lexicon := lexicon_as_tsv(text)):
        return parse_table(path, text, columns)
    table = parse_table(path, lexicon, columns)
    return table._replace(form=table.form.replace("TSV", "lexicon with spaces between the sides"))
