"""Reads texts with their labels: from tables, annotation tools, aligned files, or a file a class."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.data.cells import as_list, as_string, cell_text, one_line
from seqsmith.data.detection import format_of, is_table, read_items
from seqsmith.data.folders import find_files, saved_splits
from seqsmith.data.formats import aligned, delimited
from seqsmith.data.formats.fasttext import PREFIX
from seqsmith.data.headers import Column, is_name
from seqsmith.data.inputs import File
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import kept
from seqsmith.data.sources import Texts, counted
from seqsmith.data.tables import Table
from seqsmith.data.tokens import words
from seqsmith.errors import DataError, collect_warnings, warn

_NUMBER = re.compile(r"[+-]?\d+(?:\.\d+)?")
_NO_CLASS = re.compile(r"(?i:train(?:ing)?|test(?:ing)?|valid(?:ation)?|part)(?![a-z])|(?i:val|dev|labels?)$")
_NOTES = re.compile("readme|licen[cs]e", re.IGNORECASE)  # begins the name of a file
_MARKS = dict.fromkeys(("1", "1.0", "true", "yes", "x"), True)
_MARKS |= dict.fromkeys(("0", "0.0", "false", "no", ""), False)
_ENCLOSED = re.compile(r"[\[({]([^][(){}]*)[])}]")


class Classified(NamedTuple):
    text: str
    labels: tuple[str, ...]  # all are wanted of a multi-label model, and any of another
    place: str


def split_labels(cell: str, separator: str) -> list[str]:
    """Also inside the brackets of a list, a tuple or a set."""
    if enclosed := _ENCLOSED.fullmatch(cell):
        return [own.strip(" '\"") for own in enclosed[1].removesuffix(separator).split(separator)]
    return list(map(str.strip, cell.split(separator.strip(" ") or None)))


def _spot_labels(file: File, sides: list[list[str]]) -> int:
    """The second column, unless the first clearly holds them. Any lesser sign of that is refused."""
    kinds = [len(set(cells)) for cells in sides]
    if file.in_memory or kinds[0] >= max(2 * kinds[1], 3):
        return 1
    are_numbers = [all(map(_NUMBER.fullmatch, cells)) for cells in sides]
    if kinds[1] >= max(2 * kinds[0], 3) or (are_numbers == [True, False] and kinds[0] <= kinds[1]):
        return 0
    sizes = [sum(word.isalnum() for cell in cells for word in words(cell[:200])) for cells in sides]
    if kinds[0] < kinds[1] or 2 * sizes[0] < sizes[1]:
        raise DataError(
            f"{file}: the labels may be {sides[0][0]!r:.40} and its like, or {sides[1][0]!r:.40} and its "
            "like. Say which with --label-column 1 or 2, or add the header text,label"
        )
    return 1


_TEXT = Column(
    "text",
    """text texts sentence utterance review comment comment_text tweet message content body document doc
    question query input description title headline name source""",
)
_LABEL = Column(
    "label",
    """label labels class category intent sentiment topic tag target polarity emotion language lang type
    rating output y categories tags""",
    _spot_labels,
)


class ClassifiedReader(ExampleReader[Classified]):
    """Examples with no text or no label are dropped, and counted in a warning."""

    columns = (_TEXT, _LABEL)
    marked_inputs = ("csv", "json", "fasttext", "rasa")
    multi_label: bool | None = None  # unless it is False, an empty list of labels is an example

    def __iter__(self) -> Iterator[Classified]:
        self._names = self.label_names()
        classes = self._classes()
        items = self._from_classes(classes) if classes else self._from_files()
        return kept(
            (
                (own, own.text and all(own.labels) and (own.labels or self.multi_label is not False))
                for own in items
            ),
            "with no text or no label",
            "example",
        )

    def _from_files(self) -> Iterator[Classified]:
        try:
            yield from super().__iter__()
        except DataError as error:
            if self._forms or not self._folder or self.reading.format or "--format classes" in str(error):
                raise
            raise DataError(
                f"{error}. For a class a file or a folder, give the folder that holds them, with --format "
                "classes"
            ) from error

    @property
    def _folder(self) -> Path | None:
        """If the data is one folder of files."""
        paths = [] if isinstance(self.source, Texts) else self.source
        return paths[0] if len(paths) == 1 and paths[0].is_dir() and not saved_splits(paths[0]) else None

    def from_aligned(self, first: File, second: File) -> Iterator[Classified]:
        table = aligned.read(first, second, self.columns)
        sides = [table.side(0), table.side(1)]
        if (
            not self.reading.format
            and len(sides[0]) > 3
            and all(len(set(own)) > 0.9 * len(own) for own in sides)
        ):
            raise DataError(
                f"neither {first} nor {second} repeats its lines as labels would. If each holds the texts of "
                "one class, give --format classes; if one does hold labels, --format aligned"
            )
        label = 1 if table.names[0] else _spot_labels(first, sides)
        texts, labels = (first, second) if label else (second, first)
        self.note(f"aligned lines: texts in {texts}, labels in {labels}")
        return (self._example(texts.place(line), *cells) for line, cells, _ in table.pick([1 - label, label]))

    def from_file(self, file: File) -> Iterator[Classified]:
        if format_of(file) == "fasttext":
            file.refuse_chosen("fastText's format")
        table = self.table(file)
        if self.multi_label and (marks := _label_columns(table)):
            yield from self._from_label_columns(table, marks)
            return
        try:
            text, label = table.places(self.columns)
        except DataError as error:
            if self.multi_label is None and _label_columns(table):
                raise DataError(f"{error}. If each column of 1 or 0 is a label, add --multi-label") from error
            raise
        if not (file.in_memory or table.header) and _begins_with_names(table, label):
            table.skip_first_row(f"no other row has its label {table.side(label)[0]!r}")
        else:
            table.doubt_first_row(self.columns)
        is_multi_hot = _are_multi_hot(table.side(label))
        self.note(table.form + ", a 1 or 0 for each label" * is_multi_hot, file)
        seen = set(table.side(label)[:-1])
        for row, following in pairwise(chain(table.pick([text, label]), [None])):
            assert row
            if is_multi_hot:
                row.cells[1] = [at for at, own in enumerate(as_list(row.cells[1]) or ()) if own.strip("0.")]
            item = self._example(file.place(row.line), *row.cells)
            is_total = not following and item.text.lower() in ("total", "totals", "sum", "grand total")
            if is_total and _NUMBER.fullmatch(number := "".join(item.labels)) and number not in seen:
                warn(f"{item.place} is taken for a row of totals")
            else:
                yield item

    def _from_label_columns(self, table: Table, names: dict[int, str]) -> Iterator[Classified]:
        others = [place for place in range(table.width) if place not in names]
        (text,) = table.named([_TEXT]).values() or (others if len(others) == 1 else table.places([_TEXT]))
        self.note(f"{table.form}, a column of 1 or 0 for each label", table.file)
        for line, (cell, *cells), _ in table.pick([text, *names]):
            marks = [_MARKS.get(as_string(own).strip().lower()) for own in cells]
            if None in marks:
                raise table.file.fault(
                    line, f"a label's cell holds {cells[marks.index(None)]!r:.40}. Give 1 or 0"
                )
            yield self._example(table.file.place(line), cell, list(compress(names.values(), marks)))

    def _example(self, place: str, text: Any, cell: Any) -> Classified:
        labels, separator = as_list(cell), self.reading.label_separator
        if labels is None:
            cell = cell_text(cell, place).strip()
            if separator and separator != "none":
                labels = list(filter(None, split_labels(cell, separator))) or [""]
            else:
                labels = re.split(rf",?\s++(?={PREFIX})", cell) if PREFIX in cell else [cell]
        plain = (one_line(cell_text(label, place)).removeprefix(PREFIX) for label in labels)
        return Classified(
            one_line(cell_text(text, place)),
            tuple(dict.fromkeys(self._names.get(own, own) for own in plain)),
            place,
        )

    def _classes(self) -> list[tuple[str, Path]]:
        """The files or folders that are each a class, with its name; none if the data is in another form."""
        if isinstance(self.source, Texts) or self.reading.format not in (None, "classes"):
            return []
        paths = every = list(self.source)
        if folder := self._folder:
            with collect_warnings([]):
                every = sorted({folder / own.relative_to(folder).parts[0] for own in find_files([folder])})
            files = [own for own in every if not _NOTES.match(own.name)]
            paths = [own for own in every if own.is_dir()] or files or every
        names = [own.name if own.is_dir() else Path(own.name.removesuffix(".gz")).stem for own in paths]
        if len(set(names)) == 1 < len(names):  # as in reviews.pos and reviews.neg
            names = [own.suffix[1:] for own in paths]
        is_named = folder and len(paths) > 1 and not any(map(_NO_CLASS.match, names))
        if self.reading.format or (is_named and self._hold_texts(paths)):
            if skipped := [own for own in every if own not in paths]:
                warn(f"skipped {counted(len(skipped), 'file')} beside the classes; the first is {skipped[0]}")
            return list(zip(names, paths, strict=True))
        return []

    def _hold_texts(self, paths: Sequence[Path]) -> bool:
        """Rather than tables, or labels for the lines of another file."""
        with collect_warnings([]):
            files = [File(find_files([own])[0], self.reading) for own in paths]
            if any(own.suffix not in (".txt", "") or format_of(own) for own in files):
                return False
            if all(
                own.sample[1:] and (is_table(own, self.columns) or delimited.find_separator(own, 0.9))
                for own in files
            ):
                return False
            if paths[0].is_dir() or all(2 * len(set(own.sample)) > len(own.sample) for own in files):
                return True
            return len(files) > 2 and len({sum(1 for _ in own.lines()) for own in files}) > 1

    def _from_classes(self, classes: Sequence[tuple[str, Path]]) -> Iterator[Classified]:
        self.note(f"a class a {'folder' if classes[0][1].is_dir() else 'file'}: {classes[0][1].parent}")
        for label, path in classes:
            for file in map(self.open, find_files([path])):
                file.refuse_chosen("the texts of one class", ["text"])
                if path.is_dir():
                    yield self._example(str(file), file.whole(), [label])
                    continue
                texts = ((line, text) for line, text in read_items(file, _TEXT) if as_string(text).strip())
                yield from (self._example(file.place(line), text, [label]) for line, text in texts)


def _label_columns(table: Table) -> dict[int, str]:
    """By their places, the names of the columns that each say whether a row has one label."""
    first = 0 if table.header else 1  # a header need not have any of the usual names
    places = [at for at in range(table.width) if _are_marks(table.side(at)[first:])]
    if (
        first
        and table.head[1:]
        and places[1:]
        and not any(table.side(at)[0].lower() in _MARKS for at in places)
    ):
        table.name_by_first_row()
    marks = {place: table.header[place] for place in places if table.header and table.header[place].strip()}
    named = table.named([_LABEL])
    is_listed = named and ("label" in table.file.reading.chosen or named["label"] not in marks)
    return marks if len(marks) > 1 and not is_listed else {}


def _are_marks(cells: list[str]) -> bool:
    """Mostly, so that a stray cell is reported, and does not lose its label."""
    filled = [own.lower() for own in cells if own]
    return 3 * sum(own not in _MARKS for own in filled) <= len(filled)


def _are_multi_hot(cells: list[str]) -> bool:
    """Lists of one length, of only 0 and 1. Their places are the labels."""
    lists = [as_list(cell) or [] for cell in cells if cell]
    lengths = set(map(len, lists))
    return len(lengths) == 1 and min(lengths) > 1 and {*chain(*lists)} <= {"0", "1", "0.0", "1.0"}


def _begins_with_names(table: Table, label: int) -> bool:
    """A header whose names are not the usual ones."""
    labels = [own.lower() for own in table.side(label)]  # a stray spelling is no header
    counts = Counter(labels)
    if not all(map(is_name, table.head[0].cells[: table.width])) or counts.pop(labels[0]) > 1 or not counts:
        return False
    rare = sum(count for count in counts.values() if count < 3)
    return 50 * rare < len(labels) or all(map(_NUMBER.fullmatch, counts))
