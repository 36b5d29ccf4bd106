"""Reads tagged sentences: from CoNLL columns, CoNLL-U, tables, spans, aligned files or memory."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from seqsmith.data.cells import as_list, as_string, cell_text, one_line
from seqsmith.data.detection import format_of
from seqsmith.data.formats import aligned, conll, conllu, delimited, spans
from seqsmith.data.headers import Column, Names, as_name
from seqsmith.data.inputs import LONGEST_TITLE, File
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Ahead, Row
from seqsmith.data.sources import Texts, counted
from seqsmith.data.tables import Table
from seqsmith.data.tags import OUTSIDE, Sentence, is_marked, tags_come_first
from seqsmith.data.tokens import characters, clusters
from seqsmith.errors import DataError, warn

_SENTENCE_NUMBER = re.compile(r"sent(?:ence)?_?(?:#|id|idx|no|number)?")  # a column's name
# A line's tags may belong to its words, to its characters, or to those and its spaces.
_TOKENISERS: list[Callable[[str], list[str]]] = [
    str.split,
    characters,
    lambda text: clusters(text.strip()),
]

_TOKEN = Column("token", "token tokens word words form char character text sentence")
_TEXT = Column("token", "text sentence content data")  # beside spans
_TAG = Column(
    "tag",
    """tag tags label labels ner_tags ner_tag ner entity bio iob pos_tags pos_tag pos upos slots slot spans
    entities ents""",
)


class Annotated(NamedTuple):
    text: str  # as it was given
    spans: list[spans.Span]
    place: str


class TaggedReader(ExampleReader[Sentence | Annotated]):
    columns = (_TOKEN, _TAG)
    marked_inputs = ("csv", "json", "rasa")
    takes_tokens = True
    usual_column = "upos"  # of CoNLL-U's tags
    column: str | None = None  # the one of CoNLL-U that was read
    known: Collection[str] = ()  # the tags of a model

    @classmethod
    def as_input(cls, cells: list[Any], place: str) -> Any:
        tokens = _listed_tokens(cells[0])
        given = cell_text(cells[0], place) if tokens is None else tokens
        return (given, as_list(cells[1]) or cell_text(cells[1], place).split()) if cells[1:] else given

    @classmethod
    def as_line(cls, cells: list[Any], place: str, *, has_columns: bool) -> Any:
        """A list of tokens stays one, since a token may hold a space."""
        if len(cells) == 1 and (tokens := _listed_tokens(cells[0])):
            return [cell_text(token, place) for token in tokens]
        return super().as_line(cells, place, has_columns=has_columns)

    def are_aligned(self, first: File, second: File) -> bool:
        both = (first, second)
        if all(map(Names(self.columns, self.reading).head_a_line, both)):
            return False
        if not all(self._is_table(own) or conll.has_columns(own) for own in both):
            return True
        if any(own.suffix.startswith(".conll") for own in both):
            return False
        if any(map(delimited.is_sheet, both)):
            return super().are_aligned(first, second)
        # Sentences of one length look like columns. But two such files would differ in shape, and share tags.
        rows = [[line.split() for line in own.sample] for own in both]
        lasts = [{cells[-1] for cells in own} for own in rows]
        return list(map(len, rows[0])) == list(map(len, rows[1])) and lasts[0].isdisjoint(lasts[1])

    def from_aligned(self, first: File, second: File) -> Iterator[Sentence]:
        if tags_come_first(" ".join(first.sample).split(), " ".join(second.sample).split()):
            first, second = second, first
        table = aligned.read(first, second, self.columns)
        by_token = conll.has_gaps(table) and not any(map(_are_several, table.side(1)))
        self.note(f"aligned lines: tokens in {first}, tags in {second}" + ", one a line" * by_token)
        if by_token:
            return self._from_tokens(first, conll.sentences(table), 0, 1)
        return self._from_lines(first, table, f" on the same line of {second}")

    def from_file(self, file: File) -> Iterator[Sentence | Annotated]:
        format = format_of(file)
        if isinstance(file.source, Texts) and not file.source.names:
            self.note("sentences in memory")
            return self._from_memory(file, file.source.items)
        if format == "conllu":
            return self._from_conllu(file)
        if format == "conll" or not (self._is_table(file) or self.reading.format):
            groups, token, tag = conll.find_sentences(Table(file, conll.read(file), self.columns))
            self.note(f"CoNLL columns, tokens in column {token + 1} and tags in column {tag + 1}", file)
            return self._from_tokens(file, groups, token, tag)
        table = self.table(file)
        if (place := spans.column_of(table, _TAG)) is not None:
            (text,) = table.named([_TEXT]).values() or table.places([_TOKEN])
            self.note(f"{table.form}, spans of characters", file)
            return _from_spans(file, table.pick([text, place]))
        table.doubt_first_row(self.columns)
        token, tag = table.places(self.columns)
        if not any(map(_are_several, table.side(tag))) and format != "json":
            self.note(f"{table.form}, a token a row", file)
            numbers = (at for at, name in enumerate(table.names) if _SENTENCE_NUMBER.fullmatch(name))
            place = next((at for at in numbers if at not in (token, tag)), None)
            return self._from_tokens(file, conll.sentences(table, place), token, tag)
        self.note(table.form, file)
        self._check_numbers(table, tag)
        return self._from_lines(file, table.pick([token, tag]))

    def _is_table(self, file: File) -> bool:
        """Rather than CoNLL columns, which have comments and no quoting."""
        if format_of(file) not in (None, "tsv"):
            return True
        has_gaps = any(re.search(r"\S[ \t]+\S", line) for line in file.sample)
        if max(map(file.share_with, ",;")) > 0.9 and not has_gaps:
            return True
        rows = [[cell.strip() for cell in line.split("\t") if cell.strip()] for line in file.sample[:100]]
        top = (as_name(cell) for cells in rows[: LONGEST_TITLE + 1] for cell in cells)
        if Names(self.columns, self.reading).head_a_line(file) and (
            file.share_with("\t") <= 0.5 or any(map(_SENTENCE_NUMBER.fullmatch, top))
        ):
            return True
        sentences = sum(
            len(cells) > 1 and (_are_several(cells[-1]) or sum(" " in cell for cell in cells) > 1)
            for cells in rows
        )
        return 2 * sentences >= max(len(rows), 1)

    def _check_numbers(self, table: Table, tag: int) -> None:
        tags = {own for cell in table.side(tag) for own in as_list(cell) or cell.split()}
        if self.reading.label_names or not all(map(str.isdecimal, tags)) or tags & set(self.known):
            return
        message = (
            f"{table.file}: its tags are numbers, which mark no entities. Give their names in order, as in "
            "--label-names O,B-PER,I-PER, or --label-names none to keep the numbers"
        )
        if re.search("ner|entit|bio|iob|slot", table.name(tag)) or self.known:
            raise DataError(message)
        warn(message)

    def _from_conllu(self, file: File) -> Iterator[Sentence]:
        names = conllu.column_names(file.sample)
        last = next((name for name in reversed(names) if name != "misc"), "misc")
        usual = self.usual_column if self.usual_column in names else last
        if not self.known or (self.usual_column == "upos" and any(map(is_marked, self.known))):
            usual = conllu.entity_column(names) or usual
        # A number or a name from training may belong to another format.
        given = {
            role: own
            for role, own in self.reading.columns.items()
            if role in self.reading.chosen or own.lower() in names
        }
        token = conllu.conllu_column(given.get("token", "form"), names)
        tag = conllu.conllu_column(given.get("tag", usual), names)
        if token == tag:
            raise DataError(
                f"{file}: the tokens and the tags are both column {tag + 1}; set another --tag-column"
            )
        words = Ahead(
            [row for row in own if conllu.is_word(row, names)] for own in conllu.sentences(file, names)
        )
        for place, role in ((token, "token"), (tag, "tag")):
            if words.head and all(row.cells[place] == "_" for own in words.head for row in own):
                raise DataError(
                    f"{file}: its column {names[place].upper()} is empty. Choose another with --{role}-column"
                )
        self.column = self.column or (names[tag] if names[tag] in conllu.CONLLU_COLUMNS else None)
        self.note(f"CoNLL-U, column {names[tag].upper()}", file)
        return self._from_tokens(file, words, token, tag)

    def _from_tokens(
        self, file: File, groups: Iterable[list[Row]], token: int, tag: int
    ) -> Iterator[Sentence]:
        names = self.label_names()
        for rows in filter(None, groups):
            tokens, tags = [], []
            for line, cells, _ in rows:
                written, own = as_string(cells[token]), one_line(as_string(cells[tag]))
                if not written or not own:
                    raise file.fault(line, f"its {'tag' if written else 'token'} is empty. Mend the row")
                if " " in own and _are_several(own):
                    raise file.fault(
                        line,
                        f"{own!r:.80} is several tags, where most rows have one. Give each token a row of "
                        "its own, and its tag without spaces",
                    )
                tokens.append(one_line(written) or written)
                tags.append(names.get(own, own))
            yield Sentence(tokens, tags, file.place(rows[0].line))

    def _from_lines(self, file: File, rows: Iterable[Row], where: str = "") -> Iterator[Sentence]:
        """Each row holds a text or its tokens, and its tags."""
        sides, names = Ahead(_sides(file, row) for row in rows if row.cells), self.label_names()
        sample = [(text, len(tags)) for _, text, tags in sides.head if isinstance(text, str)]
        tokenise = max(_TOKENISERS, key=lambda own: sum(len(own(text)) == count for text, count in sample))
        for line, text, tags in sides:
            tokens = tokenise(text) if isinstance(text, str) else text
            if len(tokens) != len(tags):
                counts = f"{counted(len(tokens), 'token')}, but {counted(len(tags), 'tag')}"
                raise file.fault(line, f"{counts}{where}. Give one tag for each token")
            if not (all(tokens) and all(tags)):
                raise file.fault(line, f"one of its {'tags' if all(tokens) else 'tokens'} is empty. Mend it")
            if names and (odd := next((own for own in tags if own.isdecimal() and own not in names), None)):
                raise file.fault(
                    line, f"--label-names has no name for the tag {odd:.20}. Give one for each number from 0"
                )
            if tokens:
                yield Sentence(tokens, [names.get(own, own) for own in tags], file.place(line))

    def _from_memory(self, file: File, items: Sequence[Any]) -> Iterator[Sentence | Annotated]:
        """Each is (tokens, tags), as lists or spaced, a list of (token, tag), or (text, spans)."""
        if all(
            _is_pair(own)
            and isinstance(own[0], str)
            and isinstance(own[1], list)
            and spans.as_spans(own[1]) is not None
            for own in items
        ):
            return _from_spans(file, (Row(number, item) for number, item in enumerate(items, start=1)))
        if _are_lists_of_pairs(items):
            items = [[[token for token, _ in item], [tag for _, tag in item]] for item in items]
        for number, item in enumerate(items, start=1):
            if not (
                _is_pair(item) and all(isinstance(side, str) or as_list(side) is not None for side in item)
            ):
                raise DataError(
                    f"example {number:,} is {item!r:.80}; give (tokens, tags), a list of (token, tag), "
                    "(text, spans), or the paths of files"
                )
        return self._from_lines(file, (Row(number, item) for number, item in enumerate(items, start=1)))


def _from_spans(file: File, rows: Iterable[Row]) -> Iterator[Annotated]:
    return (Annotated(*spans.read(file, line, *cells), file.place(line)) for line, cells, _ in rows)


def _are_several(tags: str) -> bool:
    """Rather than one, such as `B-Job Title`."""
    first, *rest = tags.split() or [""]
    is_one = not rest or (first != OUTSIDE and is_marked(first) and not any(map(is_marked, rest)))
    return not is_one or as_list(tags) is not None


def _listed_tokens(cell: Any) -> list[str] | None:
    """A text may look like a list; it is one only if its tokens are quoted."""
    return as_list(cell) if isinstance(cell, list) or as_string(cell).startswith(('["', "['")) else None


def _sides(file: File, row: Row) -> tuple[int, str | list[str], list[str]]:
    text, cell = row.cells
    place, listed = file.place(row.line), as_list(cell)
    if file.in_memory and not isinstance(text, list):
        tokens = None
    else:
        tokens = _listed_tokens(text) if listed is None else as_list(text)
    tags = (
        one_line(cell_text(cell, place)).split()
        if listed is None
        else [normalise(own).strip() for own in listed]
    )
    cell_text("".join([*(tokens or ()), *tags]), place)  # refuses what is no character
    return (
        row.line,
        one_line(cell_text(text, place)) if tokens is None else list(map(normalise, tokens)),
        tags,
    )


def _is_pair(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2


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
