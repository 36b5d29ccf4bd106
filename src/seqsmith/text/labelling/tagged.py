"""Reads tagged sentences: from CoNLL columns, CoNLL-U, aligned files, tables or memory."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.errors import DataError
from seqsmith.text.decoding import normalise
from seqsmith.text.labelling import conll
from seqsmith.text.labelling.schemes import Chunk, Scheme, Speller, chunks
from seqsmith.text.labelling.tokens import characters, clusters
from seqsmith.text.separated import Row, suffix
from seqsmith.text.sources import Source, Texts, counted
from seqsmith.text.tables import Column, aligned_rows, is_json, name_forms, parse_table, place_of, read_texts


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    place: str


class Sentences(NamedTuple):
    items: list[Sentence]
    form: str
    column: str | None = None  # of CoNLL-U


def read_tagged(
    data: Source,
    encoding: str | None = None,
    token_column: str | None = None,
    tag_column: str | None = None,
    usual_column: str = "upos",
) -> Sentences:
    """`usual_column` is that of CoNLL-U's tags, unless `tag_column` is given."""
    if isinstance(data, Texts):
        return _checked(Sentences(_from_memory(data.items), "sentences in memory"))
    texts = read_texts(data, encoding)
    if len(texts) == 2 and not all(_stands_alone(*text) for text in texts):
        (tokens, _), (tags, _) = texts
        rows = aligned_rows(*texts[0], *texts[1])
        return _checked(
            Sentences(_from_lines(tokens, rows, f" of {tags}"), f"aligned lines: {tokens} and {tags}")
        )
    parts = [_from_file(path, text, token_column, tag_column, usual_column) for path, text in texts]
    form = name_forms([(path, part.form) for (path, _), part in zip(texts, parts, strict=True)])
    return _checked(Sentences([item for part in parts for item in part.items], form, parts[0].column))


def _stands_alone(path: Path, text: str) -> bool:
    return conll.is_conllu(path, text) or _has_sentence_rows(path, text) or conll.has_columns(path, text)


def _has_sentence_rows(path: Path, text: str) -> bool:
    """A table, rather than a token on each line."""
    lines = [line for line in text.split("\n", 100)[:100] if line.strip()]
    spaced = sum(len(re.findall(r"[^\t ] +[^\t ][^\t]*", line)) > 1 for line in lines)
    return is_json(path, text) or suffix(path) == ".csv" or 2 * spaced >= len(lines)


def _from_file(
    path: Path, text: str, token_column: str | None, tag_column: str | None, usual: str
) -> Sentences:
    column = None
    if conll.is_conllu(path, text):
        token, tag = conll.conllu_column(token_column or "form"), conll.conllu_column(tag_column or usual)
        column = conll.CONLLU_COLUMNS[tag]
        form = f"CoNLL-U, column {column.upper()}"
        sentences = [
            [Row(row.line, [row.cells[token], row.cells[tag]]) for row in sentence if conll.is_word(row)]
            for sentence in conll.conllu_sentences(path, text)
        ]
        if sentences and all(row.cells[1] == "_" for sentence in sentences for row in sentence):
            raise DataError(f"{path}: its column {column.upper()} is empty. Choose another with --tag-column")
    elif _has_sentence_rows(path, text):
        columns = [
            Column("token", conll.TOKEN_NAMES, token_column),
            Column("tag", conll.TAG_NAMES, tag_column),
        ]
        table = parse_table(path, text, columns)
        if is_json(path, text) or any(len(row.cells[1].split()) > 1 for row in table.rows):
            return Sentences(_from_lines(path, table.rows), table.form)
        form, sentences = f"{table.form}, a token a row", table.groups()
    else:
        form, sentences = "CoNLL columns", conll.column_sentences(path, text, token_column, tag_column)
    for line, (token_cell, tag_cell) in (row for sentence in sentences for row in sentence):
        if not token_cell or not tag_cell.strip():
            raise DataError(
                f"{path}, line {line:,}: its {'tag' if token_cell else 'token'} is empty. Mend the row"
            )
    items = [
        Sentence(
            [row.cells[0].strip() or row.cells[0] for row in rows],
            [row.cells[1].strip() for row in rows],
            place_of(path, rows[0].line),
        )
        for rows in sentences
        if rows
    ]
    return Sentences(items, form, column)


# A line's tags may belong to its words, to its characters, or to those and its spaces.
_READINGS: list[Callable[[str], list[str]]] = [
    str.split,
    lambda text: characters(text.split()),
    lambda text: clusters(text.strip()),
]


def _from_lines(path: Path | None, rows: Sequence[Row], tags_file: str = "") -> list[Sentence]:
    lines = [(line, text, tags.split()) for line, (text, tags) in rows if text.strip() or tags.strip()]
    read = max(
        _READINGS, key=lambda read: sum(len(read(text)) == len(tags) for _, text, tags in lines[:1000])
    )
    return [_sentence(read(text), tags, place_of(path, line), tags_file) for line, text, tags in lines]


def _sentence(tokens: list[str], tags: list[str], place: str, tags_file: str = "") -> Sentence:
    if len(tokens) != len(tags):
        where = f" on the same line{tags_file}" if tags_file else ""
        raise DataError(
            f"{place}: {counted(len(tokens), 'token')}, but {counted(len(tags), 'tag')}{where}. "
            "Give one tag for each token"
        )
    return Sentence(tokens, tags, place)


def _from_memory(items: Sequence[Any]) -> list[Sentence]:
    """Each is (tokens, tags), as lists or with spaces between, or a list of (token, tag)."""
    if all(isinstance(item, list) and len(item) == 2 for item in items):
        if all(isinstance(text, str) for text, _ in items):
            lines = [
                [normalise(text), tags if isinstance(tags, str) else " ".join(map(str, tags))]
                for text, tags in items
            ]
            return _from_lines(None, [Row(*numbered) for numbered in enumerate(lines, start=1)])
    elif all(
        isinstance(item, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in item)
        for item in items
    ):
        items = [[[token for token, _ in item], [tag for _, tag in item]] for item in items]
    sentences = []
    for number, item in enumerate(items, start=1):
        sides = (
            [side.split() if isinstance(side, str) else side for side in item]
            if isinstance(item, list)
            else []
        )
        if len(sides) != 2 or not all(
            isinstance(side, list) and all(isinstance(cell, str | int) and cell != "" for cell in side)
            for side in sides
        ):
            raise DataError(
                f"example {number:,} is {item!r:.80}; give (tokens, tags), a list of (token, tag), or the "
                "paths of files"
            )
        tokens, tags = ([normalise(str(cell)) for cell in side] for side in sides)
        sentences.append(_sentence(tokens, tags, place_of(None, number)))
    return [sentence for sentence in sentences if sentence.tokens]


def _checked(sentences: Sentences) -> Sentences:
    if not sentences.items:
        raise DataError(f"there are no sentences ({sentences.form}). Give data with examples in it")
    return sentences


def are_characters(sentences: Sequence[Sentence]) -> bool:
    """Rather than words."""
    tokens = [token.strip() for sentence in sentences for token in sentence.tokens]
    return sum(len(token) > 1 and len(clusters(token)) > 1 for token in tokens) <= len(tokens) // 100


def as_characters(sentences: Sequence[Sentence], scheme: Scheme) -> list[Sentence]:
    """A tag for each cluster that is not white space. A word's tag is spread over its clusters."""
    speller = Speller(scheme, (tag for sentence in sentences for tag in sentence.tags))
    gap = "" if are_characters(sentences) else " "
    results = []
    for tokens, tags, place in sentences:
        pieces, spaced = [], False
        for token in tokens:
            own = characters(token.split())
            if own and (spaced or token[0].isspace()):
                own[0] = f" {own[0]}"
            spaced = not own or bool(gap)
            pieces.append(own)
        starts = [0, *accumulate(map(len, pieces))]
        if scheme == "plain":
            spread = [tag for tag, own in zip(tags, pieces, strict=True) for _ in own]
        else:
            entities = (Chunk(label, starts[start], starts[end]) for label, start, end in chunks(tags))
            spread = speller.tags((entity for entity in entities if entity.end > entity.start), starts[-1])
        if spread:
            first, *rest = (cluster for own in pieces for cluster in own)
            results.append(Sentence([first.lstrip(" "), *rest], spread, place))
    return results
