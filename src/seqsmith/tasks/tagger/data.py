"""Reads tagged sentences: from CoNLL columns, CoNLL-U, aligned files, tables or memory."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

from seqsmith.data.columns import Column, Remembered, applicable, header_in
from seqsmith.data.examples import File, name_forms, one_line, place_of, read_texts, refuse_surrogates
from seqsmith.data.formats import conll, conllu
from seqsmith.data.formats.conll import cut
from seqsmith.data.formats.delimited import Row, declared_separator, share_with
from seqsmith.data.formats.jsonl import Listed, is_json
from seqsmith.data.labels import respellings
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import Source, Texts, counted
from seqsmith.data.streams import suffix
from seqsmith.data.tables import aligned_rows, are_aligned, below_header, parse_table
from seqsmith.data.tags import (
    Chunk,
    Scheme,
    Sentence,
    Sentences,
    Speller,
    as_list,
    chunks,
    is_marked,
    tags_come_first,
)
from seqsmith.data.tokens import characters, clusters, is_unspaced
from seqsmith.errors import DataError, warn

_SENTENCE_NUMBER = re.compile(r"sent(?:ence)?[ _-]?(?:#|id|idx|no|number)?")  # a column's name
# A line's tags may belong to its words, to its characters, or to those and its spaces.
_READINGS: list[Callable[[str], list[str]]] = [
    str.split,
    lambda text: characters(text.split()),
    lambda text: clusters(text.strip()),
]


def read_tagged(
    data: Source,
    encoding: str | None = None,
    token_column: str | None = None,
    tag_column: str | None = None,
    usual_column: str = "upos",
    spellings: str | None = None,
    known: Collection[str] = (),
) -> Sentences:
    """`usual_column` is that of CoNLL-U's tags, unless `tag_column` is given.

    A slip in a tag's case or spaces takes the `known` spelling, or else the common one.
    """
    if isinstance(data, Texts):
        found = Sentences(from_memory(data.items), "sentences in memory")
    else:
        found = _from_files(
            read_texts(data, encoding), conll.tag_columns(token_column, tag_column), usual_column
        )
    _check(found)
    if changes := respellings(
        ((each.tags, each.place) for each in found.items), known, spellings, are_tags=True
    ):
        for sentence in found.items:
            sentence.tags[:] = [changes.get(tag, tag) for tag in sentence.tags]
    return found


def _from_files(files: Sequence[File], columns: Sequence[Column], usual_column: str) -> Sentences:
    if len(files) == 2 and not any(conllu.is_conllu(*file) or is_json(*file) for file in files):
        are_whole = not _look_aligned(*files)
        if are_aligned(files, columns, lambda *_: are_whole):
            return _from_aligned(files[0], files[1], columns)
    parts = [_from_file(path, text, columns, usual_column) for path, text in files]
    form = name_forms([(path, part.form) for (path, _), part in zip(files, parts, strict=True)])
    return Sentences(
        [item for part in parts for item in part.items], form, parts[0].column if parts else None
    )


def _look_aligned(first: File, second: File) -> bool:
    if not all(_is_table(*each) or conll.has_columns(*each) for each in (first, second)):
        return True
    if any(suffix(path).startswith((".conll", ".csv", ".tsv", ".xlsx")) for path, _ in (first, second)):
        return False
    # Sentences of one length look like columns. But two such files would differ in shape, and share tags.
    rows = [[line.split() for line in text.rstrip().split("\n")] for _, text in (first, second)]
    shapes = [list(map(len, own)) for own in rows]
    lasts = [{cells[-1] for cells in own if cells} for own in rows]
    return shapes[0] == shapes[1] and lasts[0].isdisjoint(lasts[1])


def _from_aligned(first: File, second: File, columns: Sequence[Column]) -> Sentences:
    if tags_come_first(first[1].split(), second[1].split()):
        first, second = second, first
    rows = below_header(first, aligned_rows(first, second), columns)
    items = from_lines(first[0], rows, f" of {second[0]}")
    form = f"aligned lines: tokens in {first[0]}, tags in {second[0]}"
    if all(len(item.tokens) == 1 for item in items) and re.search(r"\n\s*\n", second[1].strip()):
        runs = groupby(rows, key=lambda row: bool(row.cells[1].strip()))
        return Sentences(
            _from_tokens(first[0], [list(run) for full, run in runs if full]), f"{form}, one a line"
        )
    return Sentences(items, form)


def _is_table(path: Path, text: str) -> bool:
    """Rather than CoNLL columns, which have comments and no quoting."""
    if is_json(path, text) or suffix(path) == ".csv" or declared_separator(text):
        return True
    if max(share_with(text, ","), share_with(text, ";")) > 0.9 and not re.search(r"\S[ \t]+\S", text):
        return True
    lines = [line for line in text.split("\n", 100)[:100] if line.strip()]
    names = header_in(text, conll.tag_columns(None, None))
    if names and (share_with(text, "\t") <= 0.5 or any(map(_SENTENCE_NUMBER.fullmatch, names))):
        return True
    rows = [[cell for cell in line.split("\t") if cell.strip()] for line in lines]
    spaced = sum(
        len(cells) > 1 and (_are_several(cells[-1]) or sum(" " in cell.strip() for cell in cells) > 1)
        for cells in rows
    )
    return 2 * spaced >= max(len(lines), 1)


def _are_several(tags: str) -> bool:
    """Rather than one, such as `B-Job Title`."""
    first, *rest = tags.split() or [""]
    is_one = not rest or (first != "O" and is_marked(first) and not any(map(is_marked, rest)))
    return not is_one or as_list(tags) is not None


def _from_file(path: Path, text: str, columns: Sequence[Column], usual: str) -> Sentences:
    if conllu.is_conllu(path, text):
        # A number from training belongs to another format; a model knows its column of CoNLL-U as `usual`.
        token, tag = (
            None if isinstance(own.chosen, Remembered) and own.chosen.isdecimal() else own.chosen
            for own in applicable(columns, conllu.CONLLU_COLUMNS, len(conllu.CONLLU_COLUMNS))
        )
        return _from_conllu(path, text, token or "form", tag or usual)
    if not _is_table(path, text):
        return _from_groups(path, *conll.column_sentences(path, text, columns))
    table = parse_table(path, text, columns, extra=_SENTENCE_NUMBER)
    groups = [[Row(line, cells[:2]) for line, cells in group] for group in table.groups()]
    if any(_are_several(row.cells[1]) for row in table.rows) or is_json(path, text):
        return _from_groups(path, groups, table.form, is_json(path, text))
    if len(table.rows[0].cells) > len(columns):
        groups = _by_sentence(table.rows)
    parts = [part for group in groups for part in cut(group, lambda before, _: _opens(before))]
    groups = [[row for row in part if not _opens(row)] for part in parts]
    return Sentences(_from_tokens(path, groups), f"{table.form}, a token a row")


def _opens(row: Row) -> bool:
    return row.cells[0] == conll.DOCUMENT_START


def _by_sentence(rows: Sequence[Row]) -> list[list[Row]]:
    """Each row's last cell names its sentence, or is empty after the sentence's first row."""
    groups: list[list[Row]] = []
    current = None
    for line, (token, tag, name) in rows:
        if not groups or name.strip() not in ("", current):
            groups.append([])
            current = name.strip()
        groups[-1].append(Row(line, [token, tag]))
    return groups


def _from_conllu(path: Path, text: str, token_column: str, tag_column: str) -> Sentences:
    token, tag = conllu.conllu_column(token_column), conllu.conllu_column(tag_column)
    if token == tag:
        raise DataError(
            f"{path}: the tokens and the tags are both column {tag + 1}; set another --tag-column"
        )
    column = conllu.CONLLU_COLUMNS[tag]
    sentences = [
        [Row(row.line, [row.cells[token], row.cells[tag]]) for row in sentence if conllu.is_word(row)]
        for sentence in conllu.conllu_sentences(path, text)
    ]
    for place, side, flag in ((token, 0, "token"), (tag, 1, "tag")):
        if sentences and all(row.cells[side] == "_" for sentence in sentences for row in sentence):
            raise DataError(
                f"{path}: its column {conllu.CONLLU_COLUMNS[place].upper()} is empty. Choose another with "
                f"--{flag}-column"
            )
    return Sentences(_from_tokens(path, sentences), f"CoNLL-U, column {column.upper()}", column)


def _from_groups(path: Path, groups: list[list[Row]], form: str, are_sentences: bool = False) -> Sentences:
    """The rows are sentences if they hold several tags, and otherwise tokens."""
    rows = [row for group in groups for row in group]
    several = [row for row in rows if _are_several(row.cells[1])]
    if are_sentences or 2 * len(several) >= len(rows) or (several and len(groups) == 1):
        return Sentences(from_lines(path, rows), form)
    if several:
        raise DataError(
            f"{place_of(path, several[0].line)}: {several[0].cells[1]!r:.80} is several tags, where most "
            "rows have one. Give each token a row of its own, and its tag without spaces"
        )
    return Sentences(_from_tokens(path, groups), form)


def _from_tokens(path: Path, groups: Sequence[Sequence[Row]]) -> list[Sentence]:
    for line, (token, tag) in (row for rows in groups for row in rows):
        if not token or not one_line(tag):
            raise DataError(
                f"{place_of(path, line)}: its {'tag' if token else 'token'} is empty. Mend the row"
            )
    return [
        Sentence(
            [one_line(row.cells[0]) or row.cells[0] for row in rows],
            [one_line(row.cells[1]) for row in rows],
            place_of(path, rows[0].line),
        )
        for rows in groups
        if rows
    ]


def _check(sentences: Sentences) -> None:
    if not sentences.items:
        raise DataError(f"there are no sentences ({sentences.form}). Give data with examples in it")
    if len(sentences.items) > 2 and all(len(sentence.tokens) == 1 for sentence in sentences.items):
        warn(
            f"every sentence has one token ({sentences.form}). If those are the words of longer sentences, "
            "give a token and its tag on each line, and an empty line after each sentence"
        )


def from_lines(path: Path | None, rows: Sequence[Row], tags_file: str = "") -> list[Sentence]:
    lines = []
    for line, cells in rows:
        text, tags = (cell if isinstance(cell, Listed) else one_line(cell) for cell in cells)
        listed = as_list(tags)
        # A text may look like a list; it is one only beside a list of tags, or if its tokens are quoted.
        is_list = listed is not None or isinstance(text, Listed) or text.startswith(('["', "['"))
        tokens = as_list(text) if is_list else None
        lines.append((line, text if tokens is None else tokens, tags.split() if listed is None else listed))
    return _from_sides(path, lines, tags_file)


def _from_sides(
    path: Path | None, lines: Sequence[tuple[int, str | list[str], list[str]]], tags_file: str = ""
) -> list[Sentence]:
    """Each is a line's number, its text or its tokens, and its tags."""
    sample = [(normalise(text), len(tags)) for _, text, tags in lines[:1000] if isinstance(text, str)]
    read = max(_READINGS, key=lambda read: sum(len(read(text)) == count for text, count in sample))
    sentences = []
    for line, text, tags in lines:
        tokens = read(normalise(text)) if isinstance(text, str) else list(map(normalise, text))
        tags, place = [normalise(tag).strip() for tag in tags], place_of(path, line)
        if len(tokens) != len(tags):
            where = f" on the same line{tags_file}" if tags_file else ""
            raise DataError(
                f"{place}: {counted(len(tokens), 'token')}, but {counted(len(tags), 'tag')}{where}. "
                "Give one tag for each token"
            )
        if not (all(tokens) and all(tags)):
            raise DataError(f"{place}: one of its {'tags' if all(tokens) else 'tokens'} is empty. Mend it")
        refuse_surrogates(place, *tokens, *tags)
        if tokens:
            sentences.append(Sentence(tokens, tags, place))
    return sentences


def from_memory(items: Sequence[Any]) -> list[Sentence]:
    """Each is (tokens, tags), as lists or with spaces between, or a list of (token, tag)."""
    if _are_lists_of_pairs(items):
        items = [[[token for token, _ in item], [tag for _, tag in item]] for item in items]
    lines: list[tuple[int, str | list[str], list[str]]] = []
    for number, item in enumerate(items, start=1):
        if not (_is_pair(item) and all(isinstance(side, str) or _is_flat(side) for side in item)):
            raise DataError(
                f"example {number:,} is {item!r:.80}; give (tokens, tags), a list of (token, tag), or the "
                "paths of files"
            )
        text, tags = (side if isinstance(side, str) else list(map(str, side)) for side in item)
        lines.append((number, text, tags.split() if isinstance(tags, str) else tags))
    return _from_sides(None, lines)


def _is_pair(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2


def _is_flat(side: object) -> bool:
    return isinstance(side, list) and all(isinstance(cell, str | int) for cell in side)


def _are_lists_of_pairs(items: Sequence[Any]) -> bool:
    if not all(isinstance(item, list) and all(map(_is_pair, item)) for item in items):
        return False
    if not all(map(_is_pair, items)):
        return True
    # Sentences of two tokens fit both readings. Tags are few, and mostly in capitals.
    paired = {str(pair[1]) for item in items for pair in item}
    listed = {str(tag) for item in items for tag in item[1]}
    tidy = [all(tag.isupper() or is_marked(tag) for tag in tags) for tags in (paired, listed)]
    return tidy[0] if tidy[0] != tidy[1] else 2 * len(paired) < len(listed)


def are_characters(sentences: Sequence[Sentence]) -> bool:
    """Rather than words."""
    tokens = [token.strip() for sentence in sentences for token in sentence.tokens]
    return sum(len(token) > 1 and len(clusters(token)) > 1 for token in tokens) <= len(tokens) // 100


def as_characters(sentences: Sequence[Sentence], scheme: Scheme) -> list[Sentence]:
    """A tag for each cluster that is not white space. A word's tag is spread over its clusters."""
    speller = Speller(scheme, (tag for sentence in sentences for tag in sentence.tags))
    are_words = not are_characters(sentences)
    # Raw Chinese has a space only between two Latin words.
    unspaced = are_words and is_unspaced("".join(token for each in sentences[:1000] for token in each.tokens))
    results = []
    for tokens, tags, place in sentences:
        pieces = []
        for before, token in pairwise(["-", *tokens]):
            own, edge = characters(token.split()), before[-1] + token[0]
            gap = are_words and (not unspaced or (edge.isascii() and edge.isalnum()))
            if own and (gap or any(map(str.isspace, edge))):
                own[0] = f" {own[0]}"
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
