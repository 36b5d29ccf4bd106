"""Reads tagged sentences: from CoNLL columns, CoNLL-U, aligned files, tables or memory."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path

from seqsmith.data.columns import Column, Remembered, applicable, header_in
from seqsmith.data.examples import File, name_forms, one_line, place_of, read_texts
from seqsmith.data.formats import conll, conllu
from seqsmith.data.formats.conll import cut
from seqsmith.data.formats.delimited import Row, declared_separator, share_with
from seqsmith.data.formats.jsonl import is_json
from seqsmith.data.labels import respellings
from seqsmith.data.sources import Source, Texts
from seqsmith.data.streams import suffix
from seqsmith.data.tables import aligned_rows, are_aligned, below_header, parse_table
from seqsmith.data.tags import (
    Sentence,
    Sentences,
    as_list,
    from_lines,
    from_memory,
    is_marked,
    tags_come_first,
)
from seqsmith.errors import DataError, warn

_SENTENCE_NUMBER = re.compile(r"sent(?:ence)?[ _-]?(?:#|id|idx|no|number)?")  # a column's name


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
