"""Reads tagged sentences: from CoNLL columns, CoNLL-U, tables, spans, aligned files or memory."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from seqsmith.data.detection import format_of
from seqsmith.data.formats import conll, conllu, delimited
from seqsmith.data.formats.annotations import Span, as_spans, placed
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import (
    Ahead,
    File,
    Remembered,
    Row,
    as_list,
    as_string,
    as_text,
    one_line,
    width_of,
)
from seqsmith.data.sources import Texts, counted
from seqsmith.data.tables import Column, Table, aligned, as_name, has_header
from seqsmith.data.tags import (
    OUTSIDE,
    Sentence,
    is_marked,
    tags_come_first,
)
from seqsmith.data.tokens import characters, clusters
from seqsmith.errors import DataError, warn

_SENTENCE_NUMBER = re.compile(r"sent(?:ence)?_?(?:#|id|idx|no|number)?")  # a column's name
_SPAN_NAMES = ("spans", "entities", "ents", "label", "labels", "annotations", "ner")
_PHRASES = {"NP", "VP", "PP", "NC", "VC", "PC"}  # of the chunks that CoNLL-2003 has before its entities
# A line's tags may belong to its words, to its characters, or to those and its spaces.
_TOKENISERS: list[Callable[[str], list[str]]] = [
    str.split,
    lambda text: characters(text.split()),
    lambda text: clusters(text.strip()),
]

_TOKEN = Column("token", "token tokens word words form char character text sentence")
_TAG = Column(
    "tag", "tag tags label labels ner_tags ner_tag ner entity bio iob pos_tags pos_tag pos upos slots slot"
)


class Annotated(NamedTuple):
    text: str  # as it was given
    spans: list[Span]
    place: str


class TaggedReader(ExampleReader[Sentence | Annotated]):
    columns = (_TOKEN, _TAG)
    usual_column = "upos"  # of CoNLL-U's tags
    column: str | None = None  # the one of CoNLL-U that was read
    known: Collection[str] = ()  # the tags of a model

    @classmethod
    def as_input(cls, cells: list[Any], place: str) -> Any:
        tokens = cells[0] if isinstance(cells[0], list) else as_text(cells[0], place)
        return (tokens, as_list(cells[1]) or as_text(cells[1], place).split()) if cells[1:] else tokens

    def are_aligned(self, first: File, second: File) -> bool:
        if all(has_header(own, self.columns) for own in (first, second)):
            return False
        if not all(_is_table(own) or conll.has_columns(own) for own in (first, second)):
            return True
        if any(own.suffix.startswith(".conll") or delimited.is_sheet(own) for own in (first, second)):
            return super().are_aligned(first, second) and not any(
                own.suffix.startswith(".conll") for own in (first, second)
            )
        # Sentences of one length look like columns. But two such files would differ in shape, and share tags.
        rows = [[line.split() for line in own.sample] for own in (first, second)]
        lasts = [{cells[-1] for cells in own} for own in rows]
        return list(map(len, rows[0])) == list(map(len, rows[1])) and lasts[0].isdisjoint(lasts[1])

    def from_aligned(self, first: File, second: File) -> Iterator[Sentence]:
        if tags_come_first(" ".join(first.sample).split(), " ".join(second.sample).split()):
            first, second = second, first
        table = aligned(first, second, self.columns)
        tags = table.side(1)
        has_gaps = any(below.line > above.line + 1 for above, below in pairwise(table.head))
        by_token = has_gaps and not any(map(_are_several, tags))
        self.note(f"aligned lines: tokens in {first}, tags in {second}" + ", one a line" * by_token)
        if by_token:
            return self._from_tokens(first, _sentences(table), 0, 1)
        return self._from_lines(first, table, f" on the same line of {second}")

    def from_file(self, file: File) -> Iterator[Sentence | Annotated]:
        format = format_of(file)
        if isinstance(file.source, Texts) and not file.source.names:
            self.note("sentences in memory")
            return self._from_memory(file, file.source.items)
        if format == "conllu":
            return self._from_conllu(file)
        if format == "conll" or not (_is_table(file) or self.reading.format):
            return self._from_columns(Table(file, conll.read(file), self.columns))
        table = self.table(file)
        if (spans := self._spans_place(table)) is not None:
            text = table.named([Column("token", "text sentence content data")]).get("token")
            places = [table.places([_TOKEN])[0] if text is None else text, spans]
            self.note(f"{table.form}, spans of characters", file)
            return (_annotated(file, row.line, *row.cells) for row in table.pick(places))
        token, tag = table.places(self.columns)
        tags = table.side(tag)
        if not any(map(_are_several, tags)) and format != "json":
            self.note(f"{table.form}, a token a row", file)
            return self._from_tokens(file, _sentences(table, _sentence_place(table, token, tag)), token, tag)
        self.note(table.form, file)
        self._check_numbers(table, tag)
        return self._from_lines(file, table.pick([token, tag]))

    def _spans_place(self, table: Table) -> int | None:
        if "tag" in table.named([Column("tag", "")]):
            places = list(table.named([Column("tag", "")]).values())
        elif "tokens" in table.names and any(
            any(map(as_list, table.side(place))) for place in table.named([_TAG]).values()
        ):
            return None  # each token has its tag
        else:
            places = [table.names.index(name) for name in _SPAN_NAMES if name in table.names]
            places += [place for place in range(table.width) if place not in places]
        for place in places:
            cells = [
                row.cells[place]
                for row in table.head
                if place < len(row.cells) and as_string(row.cells[place])
            ]
            found = list(map(as_spans, cells))
            is_named = "".join(table.names[place : place + 1]) in _SPAN_NAMES[:3] and "text" in table.names
            are_tokens = "".join(table.names[place : place + 1]) in ("tokens", "sents", "relations")
            if not are_tokens and (
                any(found) or (is_named and found and None not in found and not table.named([_TAG]))
            ):
                return place
        return None

    def _check_numbers(self, table: Table, tag: int) -> None:
        tags = {own for cell in table.side(tag) for own in as_list(cell) or cell.split()}
        if self.reading.label_names or not all(map(str.isdecimal, tags)) or tags & set(self.known):
            return
        message = (
            f"{table.file}: its tags are numbers, which mark no entities. Give their names in order, as in "
            "--label-names O,B-PER,I-PER, or --label-names none to keep the numbers"
        )
        if re.search("ner|entit|bio|iob|slot", "".join(table.names[tag : tag + 1])) or self.known:
            raise DataError(message)
        warn(message)

    def _from_conllu(self, file: File) -> Iterator[Sentence]:
        names = conllu.column_names(file.sample)
        entities = [name for name in names if name.rpartition(":")[2] in ("ner", "ne") and not self.known]
        usual = {
            "token": "form",
            "tag": (entities or [self.usual_column if self.usual_column in names else names[-1]])[0],
        }
        # A number or a name from training may belong to another format.
        given = {
            role: own
            for role, own in self.reading.columns.items()
            if not isinstance(own, Remembered) or own.lower() in names
        }
        token, tag = (conllu.conllu_column((usual | given)[role], names) for role in usual)
        if (
            self.known
            and "tag" not in given
            and self.usual_column == "upos"
            and any(map(is_marked, self.known))
        ):
            tag = next((at for at, name in enumerate(names) if name.rpartition(":")[2] in ("ner", "ne")), tag)
        if token == tag:
            raise DataError(
                f"{file}: the tokens and the tags are both column {tag + 1}; set another --tag-column"
            )
        sentences = Ahead(
            [row for row in own if conllu.is_word(row, names)] for own in conllu.sentences(file, names)
        )
        for place, role in ((token, "token"), (tag, "tag")):
            if sentences.head and all(row.cells[place] == "_" for own in sentences.head for row in own):
                raise DataError(
                    f"{file}: its column {names[place].upper()} is empty. Choose another with --{role}-column"
                )
        self.column = self.column or (names[tag] if names[tag] in conllu.CONLLU_COLUMNS else None)
        self.note(f"CoNLL-U, column {names[tag].upper()}", file)
        return self._from_tokens(file, sentences, token, tag)

    def _from_columns(self, table: Table) -> Iterator[Sentence]:
        file, width, named = table.file, table.width, table.named(self.columns)
        if not table.head:
            raise DataError(f"{file} has no rows of data. Give a file with examples in it")
        is_numbered = width > 2 and named.get("token") != 0 and _count_up(table.side(0))
        if not named and width - is_numbered == 2:
            named["tag"] = width - 1 - tags_come_first(table.side(width - 2), table.side(width - 1))
        token = named.get("token", next(own for own in range(is_numbered, width) if own != named.get("tag")))
        tag = named.get("tag", _tag_place(table, token))
        self.note(f"CoNLL columns, tokens in column {token + 1} and tags in column {tag + 1}", file)
        has_gaps = any(below.line > above.line + 1 for above, below in pairwise(table.head))
        if not is_numbered or has_gaps:
            return self._from_tokens(file, _sentences(table), token, tag)
        # Without empty lines, a sentence begins where its own number changes or that of the words falls.
        numbers = list(map(_number, table.side(0)))
        is_sentence = len(set(table.side(0))) < len(numbers) and numbers == sorted(numbers)
        return self._from_tokens(file, _sentences(table, 0, counts_words=not is_sentence), token, tag)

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
            and as_spans(own[1]) is not None
            for own in items
        ):
            return (_annotated(file, number, *own) for number, own in enumerate(items, start=1))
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


def _annotated(file: File, line: int, text: Any, cell: Any) -> Annotated:
    if isinstance(text, list):
        raise file.fault(line, "spans count the characters of a text, not tokens. Give each token a tag")
    text, spans = as_text(text, file.place(line)), as_spans(cell) if as_string(cell) else []
    if spans is None:
        raise file.fault(line, f"{cell!s:.80} is no list of spans. Give each a start, an end and a label")
    for at, span in enumerate(spans):
        if not (found := placed(span, text)):
            raise file.fault(
                line,
                f"the span from {span.start} to {span.end} holds {text[span.start : span.end]!r:.40}, not "
                f"{span.quoted!r:.40}. Count characters from 0, and end after the last",
            )
        start, end, label, _ = spans[at] = found
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            raise file.fault(
                line,
                f"the span {as_text(label, file.place(line))!r:.40} from {start} to {end} holds nothing of a "
                f"text of {counted(len(text), 'character')}. Count characters from 0, and end after the last",
            )
    as_text("".join(span.label for span in spans), file.place(line))
    return Annotated(text, spans, file.place(line))


def _is_table(file: File) -> bool:
    """Rather than CoNLL columns, which have comments and no quoting."""
    if format_of(file) not in (None, "tsv"):
        return True
    if max(map(file.share_with, ",;")) > 0.9 and not any(
        re.search(r"\S[ \t]+\S", line) for line in file.sample
    ):
        return True
    top = (as_name(cell) for line in file.sample[:6] for cell in line.split("	"))
    if has_header(file, (_TOKEN, _TAG)) and (
        file.share_with("	") <= 0.5 or any(map(_SENTENCE_NUMBER.fullmatch, top))
    ):
        return True
    rows = [[cell for cell in line.split("\t") if cell.strip()] for line in file.sample[:100]]
    spaced = sum(
        len(cells) > 1 and (_are_several(cells[-1]) or sum(" " in cell.strip() for cell in cells) > 1)
        for cells in rows
    )
    return 2 * spaced >= max(len(rows), 1)


def _are_several(tags: str) -> bool:
    """Rather than one, such as `B-Job Title`."""
    first, *rest = tags.split() or [""]
    is_one = not rest or (first != OUTSIDE and is_marked(first) and not any(map(is_marked, rest)))
    return not is_one or as_list(tags) is not None


def _tag_place(table: Table, token: int) -> int:
    """The first column of entities, or else the last column."""
    free = [place for place in range(table.width) if place != token]
    sides = {place: table.side(place) for place in free}
    marked = [place for place in free if sum(map(is_marked, sides[place])) > 0.9 * len(table.head)]
    marked = [place for place in marked if _PHRASES.isdisjoint(tag[2:] for tag in sides[place])]
    return min(marked, key=lambda place: set(sides[place]) == {OUTSIDE}, default=free[-1])


def _sentence_place(table: Table, *taken: int) -> int | None:
    return next(
        (at for at, name in enumerate(table.names) if _SENTENCE_NUMBER.fullmatch(name) and at not in taken),
        None,
    )


def _sentences(
    rows: Iterable[Row], place: int | None = None, *, counts_words: bool = False
) -> Iterator[list[Row]]:
    """They end at an empty row or, if the column `place` names them, where it says so.

    It may be empty after a sentence's first row.
    """
    sentence: list[Row] = []
    last = ""
    for row in rows:
        is_gap = not width_of(row.cells) or conll.DOCUMENT_START in row.cells
        name = "" if is_gap or place is None else as_string(row.cells[place]).strip()
        is_new = (
            name
            and last
            and ((name == last or _number(name) < _number(last)) if counts_words else name != last)
        )
        if is_new or (is_gap and place is None):
            yield sentence
            sentence = []
        sentence += [] if is_gap else [row]
        last = name or last
    yield sentence


def _number(cell: str) -> int:
    return int(re.split("[-.]", cell)[0]) if conllu.WORD_NUMBER.fullmatch(cell) else 0


def _count_up(cells: Sequence[str]) -> bool:
    """Whether they number words or sentences, rather than being tokens that are digits."""
    steps = [after - before for before, after in pairwise(map(_number, cells)) if after > 1]
    return all(map(conllu.WORD_NUMBER.fullmatch, cells)) and 10 * sum(
        own in (0, 1) for own in steps
    ) >= 9 * len(steps)


def _sides(file: File, row: Row) -> tuple[int, str | list[str], list[str]]:
    text, cell = row.cells
    place, tags = file.place(row.line), as_list(cell)
    # A text may look like a list; it is one only beside a list of tags, or if its tokens are quoted.
    is_list = isinstance(text, list) or (
        file.path and (tags is not None or as_string(text).startswith(('["', "['")))
    )
    tokens = as_list(text) if is_list else None
    tags = (
        one_line(as_text(cell, place)).split() if tags is None else [normalise(own).strip() for own in tags]
    )
    as_text("".join([*(tokens or ()), *tags]), place)  # refuses what is no character
    return row.line, one_line(as_text(text, place)) if tokens is None else list(map(normalise, tokens)), tags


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
