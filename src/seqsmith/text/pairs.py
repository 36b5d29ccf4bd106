"""Reads sources and their targets: from two aligned files, from tables, or from memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import find_files, normalise
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.tables import Column, is_table, parse_table, read_text

_SOURCE_NAMES = (
    *(
        "source",
        "src",
        "source_text",
        "input",
        "input_text",
        "image",
        "image_path",
        "path",
        "file",
        "filename",
    ),
    *(
        "file_name",
        "word",
        "grapheme",
        "graphemes",
        "spelling",
        "original",
        "question",
        "query",
        "prompt",
        "text",
    ),
)
_TARGET_NAMES = (
    *(
        "target",
        "tgt",
        "trg",
        "target_text",
        "output",
        "output_text",
        "translation",
        "reference",
        "pronunciation",
    ),
    *("phonemes", "phones", "phoneme", "ipa", "transcription", "transliteration", "answer", "response"),
    *("completion", "caption", "label", "text"),
)
# Misalignment is looked for in stretches of this many pairs.
_STRETCH = 24
# The median size of a stretch's standardised log length ratios. Aligned pairs have 0.7, and rarely 1.3.
_ODD = 1.75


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
    """Normalised, with no white space at its ends and no line break inside."""
    return re.sub("[\r\n]+", " ", normalise(text).strip())


def read_pairs(
    data: Source,
    encoding: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
) -> Pairs:
    """Pairs with an empty side are dropped, and counted in a warning."""
    if isinstance(data, Texts):
        items, form = _from_memory(data.items), "pairs in memory"
    else:
        texts = [(path, read_text(path, encoding)) for path in find_files(data)]
        columns = [
            Column("source", _SOURCE_NAMES, source_column),
            Column("target", _TARGET_NAMES, target_column),
        ]
        if len(texts) == 2 and not all(is_table(*text) for text in texts):
            items, form = (
                _from_aligned(*texts[0], *texts[1]),
                f"aligned lines: {texts[0][0]} and {texts[1][0]}",
            )
        else:
            tables = [(path, parse_table(path, text, columns)) for path, text in texts]
            items = [
                Pair(cells[0], cells[1], path, line) for path, table in tables for line, cells in table.rows
            ]
            form = "; ".join(f"{table.form}: {path}" for path, table in tables[:3])
            form += f" and {counted(len(tables) - 3, 'more file')}" * (len(tables) > 3)
    items = [Pair(one_line(source), one_line(target), file, line) for source, target, file, line in items]
    for pair in items:
        if surrogate := re.search("[\ud800-\udfff]", pair.source + pair.target):
            raise DataError(
                f"{pair.place} holds the lone surrogate {surrogate[0]!r}, which is not a character"
            )
    return Pairs(
        keep(items, [bool(pair.source and pair.target) for pair in items], "with an empty side"), form
    )


def keep(items: Sequence[Pair], wanted: Sequence[bool], fault: str) -> list[Pair]:
    dropped = [pair for pair, kept in zip(items, wanted, strict=True) if not kept]
    if len(dropped) == len(items):
        first = f"; the first is at {items[0].place}" if items else ""
        raise DataError(f"no pairs are left without those {fault}{first}")
    if dropped:
        warn(f"dropped {counted(len(dropped), 'pair')} {fault}; the first is at {dropped[0].place}")
    return [pair for pair, kept in zip(items, wanted, strict=True) if kept]


def _from_memory(items: Sequence[object]) -> list[Pair]:
    pairs = []
    for number, item in enumerate(items, start=1):
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise DataError(
                f"example {number:,} is {item!r:.80}; give (source, target) pairs, or the paths of files"
            )
        pairs.append(Pair(item[0], item[1], None, number))
    return pairs


def _from_aligned(source_file: Path, source_text: str, target_file: Path, target_text: str) -> list[Pair]:
    sources, targets = (text.removesuffix("\n").split("\n") for text in (source_text, target_text))
    shorter = min(len(sources), len(targets))
    if any(
        line.strip() for line in sources[shorter:] + targets[shorter:]
    ):  # blank lines at the end shift nothing
        raise DataError(
            f"{source_file} has {counted(len(sources), 'line')} and {target_file} has {len(targets):,}. "
            "Aligned files need a target for each source; look for a line that was lost or split"
        )
    return [
        Pair(*sides, source_file, number)
        for number, sides in enumerate(zip(sources, targets, strict=False), start=1)
    ]


def warn_of_misalignment(items: Sequence[Pair]) -> None:
    """Where one side has slipped by a line, the lengths of the two sides stop agreeing for a while."""
    if len(items) < 4 * _STRETCH:
        return
    ratios = np.log([len(pair.target) / len(pair.source) for pair in items])
    distances = np.abs(ratios - np.median(ratios))
    # The floor keeps small differences from looking odd where most pairs have the very same ratio.
    odd = distances > _ODD * max(1.4826 * float(np.median(distances)), 0.08)
    counts = np.convolve(odd, np.ones(_STRETCH, np.int64), "valid")
    # Past what chance gives anywhere in the data, at the share of odd pairs that it has.
    chance = _STRETCH * float(odd.mean())
    least = max(_STRETCH / 2, chance + (2.5 + 0.7 * np.log10(len(items))) * np.sqrt(chance))
    starts = np.flatnonzero(counts > least)
    if len(starts):
        runs = np.split(starts, np.flatnonzero(np.diff(starts) > _STRETCH) + 1)
        longest = max(runs, key=len)
        first, last = items[longest[0]], items[longest[-1] + _STRETCH - 1]
        more = f", and in {counted(len(runs) - 1, 'other place')}" * (len(runs) > 1)
        warn(
            f"the two sides have odd length ratios from about {first.place} to {last.line:,}{more}. "
            "They may be misaligned there"
        )
