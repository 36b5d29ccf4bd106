"""Reads text that has been cut into words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

from seqsmith.data.examples import name_forms, place_of, read_texts, refuse_surrogates
from seqsmith.data.formats import conll, conllu
from seqsmith.data.formats.delimited import mostly
from seqsmith.data.formats.jsonl import is_json
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import Source, Texts, counted
from seqsmith.data.tables import column_rows, line_rows, table_rows
from seqsmith.data.tags import Sentence, Sentences, chunks
from seqsmith.data.tokens import characters
from seqsmith.errors import DataError, warn

# A character begins a word, lies in its middle, ends it, or is a word on its own.
TAGS = ("B", "M", "E", "S")

_NAMES = ("segmented", "segmentation", "words", "tokens", "sentence", "sentences", "text")  # of a column
_TAGGED_CHARACTER = re.compile(r"\S+[ \t]+[BMIES](?:-\S+)?")
_TAGGED_WORD = re.compile(r"(.+)/[A-Za-z]+")

_Line = tuple[str, list[str], str]  # as it is written, its words, and its place


def read_segmented(data: Source, encoding: str | None = None) -> Sentences:
    """Each sentence as clusters, with their TAGS."""
    if isinstance(data, Texts):
        lines, form = _from_memory(data.items), "sentences in memory"
    else:
        lines, forms = [], []
        for path, text in read_texts(data, encoding):
            own, form = _from_file(path, text)
            lines += own
            forms.append((path, form))
        form = name_forms(forms)
    sentences, lost = [], []
    for written, words, place in lines:
        refuse_surrogates(place, written)
        tokens = characters(written.split())
        ends = list(accumulate(len(token.lstrip(" ")) for token in tokens))
        cuts = {0, *accumulate(map(len, words))}
        lost += [place] * len(cuts.difference(ends, [0]))
        edges = pairwise(end in cuts for end in [0, *ends])
        tags = [("S" if closes else "B") if opens else ("E" if closes else "M") for opens, closes in edges]
        if tokens:
            sentences.append(Sentence(tokens, tags, place))
    if not sentences:
        raise DataError(f"there are no sentences ({form}). Give data with examples in it")
    if len(lines) > 2 and all(len(words) < 2 for _, words, _ in lines):
        warn(f"no sentence has more than one word ({form}). Put white space between the words")
    if lost:
        warn(f"ignored {counted(len(lost), 'cut')} between a letter and its marks; the first is at {lost[0]}")
    return Sentences(sentences, form)


def _from_file(path: Path, text: str) -> tuple[list[_Line], str]:
    if conllu.is_conllu(path, text):
        return _from_conllu(path, text), "CoNLL-U"
    rows = column_rows(path, text, _NAMES)
    table = table_rows(path, text) if rows is None else []
    if table:
        lines = {number: "\t".join(cells) for number, cells in table}
    else:
        lines = {number: line for number, (line,) in (line_rows(path, text) if rows is None else rows)}
    sample = list(filter(None, map(str.strip, islice(lines.values(), 1000))))
    if mostly([bool(_TAGGED_CHARACTER.fullmatch(line)) for line in sample[len(sample) > 2 :]]):
        text = "\n".join(lines.get(number, "") for number in range(1, max(lines) + 1))
        return _from_characters(path, text), "a character and its tag on each line"
    if is_json(path, text) or mostly(list(map(_is_doubled, sample))) or _has_columns(sample, bool(table)):
        raise DataError(
            f"{path} is a table. Give only its sentences, one a line, with spaces between words, or put "
            "them under the header `text` in a .csv, .tsv or .xlsx file"
        )
    if mostly([bool(_TAGGED_WORD.fullmatch(word)) for line in sample for word in line.split()]):
        bare = ((number, re.sub(r"(?<=\S)/[A-Za-z]+(?!\S)", "", line)) for number, line in lines.items())
        return _from_lines(path, bare), "word/TAG with spaces between, without the tags"
    return _from_lines(path, lines.items()), "words with spaces between"


def _has_columns(lines: Sequence[str], is_sheet: bool) -> bool:
    """Rather than tabs between words, of which lines would have now more and now fewer."""
    tabs = Counter(line.count("\t") for line in lines)
    usual = max(tabs, key=tabs.__getitem__, default=0)
    is_regular = usual > 0 and mostly([line.count("\t") == usual for line in lines])
    return is_regular and (is_sheet or 2 * sum(" " in line for line in lines) > len(lines))


def _is_doubled(line: str) -> bool:
    """The raw text, and beside it the same with spaces."""
    first, _, second = line.replace(" ", "").partition("\t")
    return first == second


def _from_characters(path: Path, text: str) -> list[_Line]:
    lines = []
    for rows in conll.column_sentences(path, text, conll.tag_columns("1", "2"))[0]:
        tokens, tags = ([row.cells[side].strip() for row in rows] for side in (0, 1))
        for row, tag in zip(rows, tags, strict=True):
            if tag[:1] not in tuple("BMIES"):
                raise DataError(f"{place_of(path, row.line)}: the tag is {tag!r:.40}. Give B, M, E or S")
        words = [word for _, start, end in chunks(tags) for word in "".join(tokens[start:end]).split()]
        lines.append(("".join(words), words, place_of(path, rows[0].line)))
    return lines


def _from_lines(path: Path | None, lines: Iterable[tuple[int, str]]) -> list[_Line]:
    numbered = ((number, line.split()) for number, line in lines)
    return [("".join(words), words, place_of(path, number)) for number, words in numbered]


def _from_conllu(path: Path, text: str) -> list[_Line]:
    # A treebank that never marks a missing space is of a script that has none.
    spaced = bool(re.search(r"\bSpaceAfter=No", text))
    lines = []
    for sentence in conllu.conllu_sentences(path, text):
        rows = [row.cells for row in conllu.surface_tokens(sentence)]
        written = "".join(
            cells[conllu.FORM]
            + " " * (spaced and "SpaceAfter=No" not in cells[conllu.MISC].strip().split("|"))
            for cells in rows
        )
        words = [word for cells in rows for word in cells[conllu.FORM].split()]
        lines.append((written, words, place_of(path, sentence[0].line)))
    return lines


def _from_memory(items: Sequence[Any]) -> list[_Line]:
    for number, item in enumerate(items, start=1):
        if not all(isinstance(word, str) for word in item):
            raise DataError(
                f"example {number:,} is {item!r:.80}; give a list of words, or a text with spaces between "
                "them"
            )
    texts = (normalise(item if isinstance(item, str) else " ".join(item)) for item in items)
    return _from_lines(None, enumerate(texts, start=1))
