"""Reads sources and their targets: from two aligned files, from tables, or from memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import normalise
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.tables import (
    Column,
    aligned_rows,
    is_table,
    name_forms,
    parse_table,
    read_texts,
    records_of,
)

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


class _Placed(Protocol):
    @property
    def place(self) -> str: ...


Example = TypeVar("Example", bound=_Placed)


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


def one_line(text: str) -> str:
    """Normalised, with no white space or padding at its ends and no line break inside."""
    return re.sub("[\r\n]+", " ", normalise(text).rstrip("\0").strip())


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
        if len(texts) == 2 and not all(is_table(*text) for text in texts):
            items = [
                Pair(cells[0], cells[1], texts[0][0], line)
                for line, cells in aligned_rows(*texts[0], *texts[1])
            ]
            form = f"aligned lines: {texts[0][0]} and {texts[1][0]}"
        else:
            tables = [(path, parse_table(path, text, columns)) for path, text in texts]
            items = [
                Pair(cells[0], cells[1], path, line) for path, table in tables for line, cells in table.rows
            ]
            form = name_forms([(path, table.form) for path, table in tables])
    items = [Pair(one_line(source), one_line(target), file, line) for source, target, file, line in items]
    for pair in items:
        if surrogate := re.search("[\ud800-\udfff]", pair.source + pair.target):
            raise DataError(
                f"{pair.place} holds the lone surrogate {surrogate[0]!r}, which is not a character"
            )
    return Pairs(
        keep(items, [bool(pair.source and pair.target) for pair in items], "with an empty side"), form
    )


def keep(items: Sequence[Example], wanted: Sequence[bool], fault: str, noun: str = "pair") -> list[Example]:
    dropped = [pair for pair, kept in zip(items, wanted, strict=True) if not kept]
    if len(dropped) == len(items):
        first = f"; the first is at {items[0].place}" if items else ""
        raise DataError(f"no {noun}s are left without those {fault}{first}")
    if dropped:
        warn(f"dropped {counted(len(dropped), noun)} {fault}; the first is at {dropped[0].place}")
    return [pair for pair, kept in zip(items, wanted, strict=True) if kept]
