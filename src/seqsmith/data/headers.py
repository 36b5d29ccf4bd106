"""The names of columns, and which row of a table holds them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from seqsmith.data.cells import as_string
from seqsmith.data.inputs import LONGEST_TITLE, File
from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Reading, Row, mostly
from seqsmith.data.streams import from_argument

ROW_NUMBERS = ("", "id", "idx", "index", "#", "unnamed:_0")  # names of columns that hold no data
_LANGUAGE = re.compile(
    "(?:ar|cs|da|de|el|en|es|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh)(?:_[a-z]{2})?|"
    "ara|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho|arabic|chinese|czech|dutch|english|french|german|hindi|"
    "italian|japanese|korean|polish|portuguese|russian|spanish|swedish|turkish"
)


class Column(NamedTuple):
    role: str  # as in its flag, --ROLE-column
    usual: str  # its names in a header, with spaces between, from the plainest to the vaguest
    # Where no name settles it: which of these columns' first cells are its own. By default, their order does.
    spot: Callable[[File, list[list[str]]], int] | None = None

    @property
    def flag(self) -> str:
        """The roles of a flag that may be repeated are numbered."""
        return f"--{self.role.rstrip('0123456789')}-column"

    @property
    def names(self) -> list[str]:
        return self.usual.split()


def flags(columns: Iterable[Column]) -> str:
    return " and ".join(dict.fromkeys(column.flag for column in columns))


def as_name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", normalise(from_argument(as_string(cell)[:200])).strip().casefold())


def is_name(cell: Any) -> bool:
    """Could stand in a header."""
    return bool(re.fullmatch(r"[^\W\d][\w.-]*(?<!\.)(?: \w+)?", as_string(cell).strip()))


class Names:
    """Those by which a header is known: the usual ones of a task's columns, and those that flags give."""

    def __init__(self, columns: Sequence[Column], reading: Reading, needed: int = 0) -> None:
        """A table of inputs has only the first `needed` columns."""
        self._columns, self._needed = columns, needed
        self.usual = {name for column in columns for name in column.names}
        self.given = {as_name(own) for own in reading.columns.values() if not own.isdecimal()}
        self.of_input = self.given.union(columns[0].names)

    def of(self, cells: Sequence[Any]) -> list[str]:
        """`Source (en)`, `source:` and `SourceText` give a usual name, unless two would share it."""
        plain = (re.sub(r"^#|\([^()]*\)$|[:*]$", "", as_string(cell)[:200].strip()) for cell in cells)
        bare = [as_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", own)) for own in plain]
        free = self.usual.intersection(name for name, count in Counter(bare).items() if count == 1)
        return [
            new if new in free and old not in self.usual | self.given else old
            for old, new in zip(map(as_name, cells), bare, strict=True)
        ]

    def head_a_line(self, file: File) -> bool:
        """Whether one of the first lines has a name for each column, whatever its separator."""
        for line in file.sample[: LONGEST_TITLE + 1]:
            names = {as_name(cell.strip(' "')) for cell in re.split("[\t,;|]", line[:4000])} - {""}
            if len(names) > 1 and (names & self.given or self._cover(names, self._columns)):
                return True
        return False

    def find_header(self, rows: Sequence[Row]) -> tuple[int, bool]:
        """Where the table begins among these filled rows, and whether with a header.

        Rows of one cell above a wider table are a title.
        """
        wide = (at for at, row in enumerate(rows) if sum(bool(own.strip()) for own in row.cells) > 1)
        if (first := next(wide, None)) is None:
            return self._find_single_name(rows)
        for at in range(first, min(max(first, LONGEST_TITLE) + 1, len(rows))):
            if self.are_header(rows[at].cells) or (at == first and self._open_a_table(rows[at:])):
                return at, True
        return first if first <= LONGEST_TITLE else 0, False

    def are_header(self, cells: Sequence[str]) -> bool:
        """Wherever they stand."""
        names, count = set(self.of(cells)) - {""}, len(self._columns)
        return (
            len(names) > 1
            and (
                bool(names & self.given)
                or names >= {"annotator", "annotation_id"}  # Label Studio's
                or (self._cover(names, self._columns) and len(self._known(names)) >= count > 1)
                or (
                    self._needed > 0
                    and self._cover(names, self._columns[: self._needed])
                    and all(map(is_name, names))
                )
            )
        )

    def _open_a_table(self, rows: Sequence[Row]) -> bool:
        """Weaker marks, which count in the first row only."""
        cells, count = list(filter(None, self.of(rows[0].cells))), len(self._columns)
        names = set(cells)
        others = names - self._known(names)
        if len(names) < 2:
            return False
        are_new = all(map(is_name, others)) and others.isdisjoint(
            as_name(cell) for row in rows[1:] for cell in row.cells
        )
        if len(names - others) > 1 and (are_new or len(names) > count):
            return True
        # As pandas, R and Excel number the columns that have no names.
        if opening := re.fullmatch("(column_?|col_?|field_?|v)[01]|0", cells[0]):
            stem, start = opening[1] or "", int(cells[0][-1])
            is_like_data = any(re.fullmatch(rf"{stem}\d+", as_name(row.cells[0])) for row in rows[1:2])
            return not is_like_data and cells == [f"{stem}{start + place}" for place in range(len(cells))]
        # As in `text,gold`: all but one have a plain name. The vaguer ones, like `question`, are labels too.
        plain = sum(not names.isdisjoint(own.names[:3]) for own in self._columns)
        lacks_one = any(own.spot for own in self._columns) and plain + 1 >= count == len(names - {"id"})
        # As in `id,text`.
        has_more = self._cover(names, self._columns[:1]) and bool(
            len(names) > count or names & {"id", "index"}
        )
        return (lacks_one or has_more) and are_new

    def _find_single_name(self, rows: Sequence[Row]) -> tuple[int, bool]:
        """Among single words, `word` may be one of them, unless it is first or set off from a title."""
        top = rows[: LONGEST_TITLE + 1]
        are_sentences = mostly(" " in "".join(row.cells).strip() for row in rows[len(top) :])
        for at, row in enumerate(top):
            is_apart = not at or are_sentences or row.line > top[at - 1].line + 1
            if is_apart and self.of_input.intersection(map(as_name, row.cells)):
                return at, True
        return 0, False

    def _known(self, names: set[str]) -> set[str]:
        return {name for name in names if name in self.usual or _LANGUAGE.fullmatch(name)}

    @staticmethod
    def _cover(names: set[str], columns: Sequence[Column]) -> bool:
        return all(names.intersection(column.names) for column in columns)


def stands_out(column: Sequence[str], share: float) -> bool:
    """Whether the first cell differs from that share of the others: in having spaces, a capital or digits."""
    first, *rest = ((" " in cell, cell[:1].isupper(), any(map(str.isdigit, cell))) for cell in column if cell)
    unlike = max(sum(other[trait] != own for other in rest) for trait, own in enumerate(first))
    return unlike > 1 and unlike >= share * len(rest)
