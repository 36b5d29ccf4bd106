"""Reads text that has been cut into words, and lists of words."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from seqsmith.errors import DataError, warn
from seqsmith.text.decoding import normalise
from seqsmith.text.labelling import conll
from seqsmith.text.labelling.tagged import Sentence, Sentences
from seqsmith.text.labelling.tokens import characters
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.tables import name_forms, place_of, read_text, read_texts

# A character begins a word, lies in its middle, ends it, or is a word on its own.
TAGS = ("B", "M", "E", "S")

_Line = tuple[str, list[str], str]  # as it is written, its words, and its place


def read_segmented(data: Source, encoding: str | None = None) -> Sentences:
    """Each sentence as clusters, with their TAGS."""
    if isinstance(data, Texts):
        lines, form = _from_memory(data.items), "sentences in memory"
    else:
        lines, forms = [], []
        for path, text in read_texts(data, encoding):
            conllu = conll.is_conllu(path, text)
            forms.append((path, "CoNLL-U" if conllu else "words with spaces between"))
            lines += _from_conllu(path, text) if conllu else _from_lines(path, text.split("\n"))
        form = name_forms(forms)
    sentences, lost = [], []
    for written, words, place in lines:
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
    if lost:
        warn(f"ignored {counted(len(lost), 'cut')} between a letter and its marks; the first is at {lost[0]}")
    return Sentences(sentences, form)


def _from_lines(path: Path | None, lines: Iterable[str]) -> list[_Line]:
    numbered = enumerate(map(str.split, lines), start=1)
    return [("".join(words), words, place_of(path, number)) for number, words in numbered]


def _from_conllu(path: Path, text: str) -> list[_Line]:
    # A treebank that never marks a missing space is of a script that has none.
    spaced = "SpaceAfter=No" in text
    lines = []
    for sentence in conll.conllu_sentences(path, text):
        rows = [row.cells for row in conll.surface_tokens(sentence)]
        written = "".join(
            cells[conll.FORM] + " " * (spaced and "SpaceAfter=No" not in cells[conll.MISC]) for cells in rows
        )
        words = [word for cells in rows for word in cells[conll.FORM].split()]
        lines.append((written, words, place_of(path, sentence[0].line)))
    return lines


def _from_memory(items: Sequence[Any]) -> list[_Line]:
    for number, item in enumerate(items, start=1):
        if not all(isinstance(word, str) for word in item):
            raise DataError(
                f"example {number:,} is {item!r:.80}; give a list of words, or a text with spaces between "
                "them"
            )
    return _from_lines(None, (normalise(item if isinstance(item, str) else " ".join(item)) for item in items))


def read_word_list(path: Path, encoding: str | None) -> list[str]:
    """Its lines, but for comments that begin with # and a space."""
    lines = (line.strip() for line in read_text(path, encoding).split("\n"))
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("# ")))


def read_dictionary(path: Path, encoding: str | None) -> list[str]:
    """The first field of each line. Other segmenters' dictionaries go on with a count and a tag."""
    return list(dict.fromkeys(line.split()[0] for line in read_word_list(path, encoding)))
