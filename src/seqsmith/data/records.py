"""What every reader is made of: how to read, one input and its lines, rows, and the text of a cell."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeVar, get_args

from seqsmith.data.decoding import read_line_batches
from seqsmith.data.encodings import check_encoding
from seqsmith.data.normalisation import INVISIBLE, looks_blank, normalise
from seqsmith.data.sources import Texts, counted
from seqsmith.data.streams import from_argument, suffix
from seqsmith.errors import DataError, SettingError, warn

Format = Literal[
    "csv", "tsv", "json", "parquet", "lines", "aligned", "classes", "fasttext", "rasa", "conll", "conllu",
    "lexicon", "unimorph", "smiles",
]  # fmt: skip
Item = TypeVar("Item")

HEAD = 1000  # lines or rows, by which a layout is known
QUOTED = r'"(?:[^"]|"")*+"'
_STRING = r'"(?:[^"\\]|\\.)*+"'
_ITEM = re.compile(rf"{_STRING}|'(?:[^'\\]|\\.)*+'|-?\d++(?:\.\d+)?")
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[\s,]*+)*+\]")
_BREAKS, _SURROGATE = re.compile("[\r\n]+"), re.compile("[\ud800-\udfff]")
_REMEMBERED = ("label_names", "label_separator")  # besides the columns
_KEYWORDS = ("encoding", "format", "label_spellings", *_REMEMBERED)


class Remembered(str):
    """A choice that was made in training. Other files need not fit it."""


@dataclass(frozen=True)
class Reading:
    """The settings that decide how data is read."""

    encoding: str | None = None
    format: str | None = None
    label_names: str | None = None
    label_separator: str | None = None
    label_spellings: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # by role: a name, or a number from 1
    split: Literal["train", "validation", "test"] = "train"  # of a data set that has several

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.format not in (None, *get_args(Format)):
            raise SettingError(f"--format is one of {', '.join(get_args(Format))}, not {self.format!r:.40}")

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """Settings that have nothing to do with reading are passed over."""
        given = {name: value for name, value in settings.items() if value is not None}
        columns = {
            name.removesuffix("_column"): value if isinstance(value, str) else str(value)
            for name, value in given.items()
            if name.endswith("_column") and value != ""
        }
        return cls(**{own.name: given[own.name] for own in fields(cls) if own.name in given}, columns=columns)

    @classmethod
    def recalled(cls, header: Mapping[str, Any], **given: Any) -> Self:
        """What is given and, for the rest, what the model with this header was trained with."""
        if odd := [name for name in given if not name.endswith("_column") and name not in _KEYWORDS]:
            raise SettingError(f"there is no setting {odd[0]!r}; give {', '.join(_KEYWORDS)} or a column")
        stored = header.get("reading")
        then = stored.items() if isinstance(stored, dict) else ()
        known = {
            name: Remembered(own)
            for name, own in then
            if isinstance(own, str) and (name.endswith("_column") or name in _KEYWORDS[2:])
        }
        return cls.of(
            **known | {name: own for name, own in given.items() if own is not None} | {"split": "test"}
        )

    @property
    def is_chosen(self) -> bool:
        """A flag of this command names a column."""
        return not all(isinstance(own, Remembered) for own in self.columns.values())

    @property
    def without_columns(self) -> Self:
        return replace(self, columns={})

    @property
    def validation(self) -> Self:
        return replace(self, split="validation")


def choices_to_remember(settings: object) -> dict[str, str]:
    """For a model's header."""
    given = ((name, value) for name, value in vars(settings).items() if value)
    return {
        name: from_argument(own) for name, own in given if name.endswith("_column") or name in _REMEMBERED
    }


class Ahead(Generic[Item]):
    """A stream whose `head` can be looked at first. It is read once."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._rest = iter(items)
        self.head = list(islice(self._rest, HEAD))

    def __iter__(self) -> Iterator[Item]:
        return chain(self.head, self._rest)


class Row(NamedTuple):
    line: int
    cells: list[Any]  # strings or, from JSON, Arrow and frames, any value
    record: Any = None  # the JSON that the cells were flattened from


class Rows(NamedTuple):
    """What a format makes of a file."""

    form: str
    rows: Iterable[Row]
    names: list[str] | None = None  # of the columns, if the format itself has them
    schema: Any = None  # Arrow's


class File:
    """A file, or data in memory. Accents stay as they were written, since offsets refer to them."""

    def __init__(self, source: Path | Texts, reading: Reading) -> None:
        self.source, self.reading = source, reading
        self.path = source if isinstance(source, Path) else None
        self.suffix = suffix(self.path) if self.path else ""

    def __str__(self) -> str:
        return str(self.path or "the data in memory")

    def place(self, line: int) -> str:
        return f"{self.path}, line {line:,}" if self.path else f"example {line:,}"

    def fault(self, line: int, message: str) -> DataError:
        return DataError(f"{self.place(line)}: {message}")

    @cached_property
    def lines(self) -> Ahead[str]:
        """Without their ends. One that only looks filled is empty, and so is Markdown's code fence."""
        assert self.path
        batches = read_line_batches(self.path, self.reading.encoding, compose=False)
        lines = Ahead(chain.from_iterable(batches))
        text = "\n".join(lines.head)
        if text.startswith("{\\rtf1") or (self.suffix == ".xls" and text.lstrip().startswith("<")):
            kind = "rich text" if text.startswith("{") else "HTML or XML"
            raise DataError(f"{self} is {kind}. Save it as plain text, CSV or .xlsx")
        rest = self._ended_at_cr(lines, text) if "\r" in text else lines
        if re.match(r"\s*+```\w*+ *+\n", text):
            rest = ("" if re.fullmatch(r"\s*```\w* *", line) else line for line in rest)
        return Ahead(line if line[:1].isalnum() or not _only_looks_filled(line) else "" for line in rest)

    @cached_property
    def sample(self) -> list[str]:
        """The first lines that are filled."""
        return [line for line in self.lines.head if line.strip()]

    def share_with(self, separator: str) -> float:
        return sum(separator in line.strip(separator) for line in self.sample) / max(len(self.sample), 1)

    def _ended_at_cr(self, lines: Ahead[str], head: str) -> Iterable[str]:
        """Excel for the Mac ends rows at CR and breaks a cell's lines at LF, and an editor adds a last LF."""
        bare = re.sub(QUOTED, "", head).rstrip("\n")
        if "\n" not in bare and bare.count("\r") > 1:
            warn(f"{self}: its lines are taken to end at CR, as it has LF only inside quotes or at its end")
            return (part for line in lines for part in line.split("\r"))
        if number := next((at for at, line in enumerate(lines.head, start=1) if line.count("\r") > 2), 0):
            warn(
                f"{self.place(number)} holds carriage returns, which end no line in a file with LF. "
                "If they should, save the file with one kind of line end"
            )
        return lines


def _only_looks_filled(line: str) -> bool:
    return looks_blank(line) and any(map(line.__contains__, INVISIBLE))


def one_line(text: str) -> str:
    """Normalised, with no white space or padding at its ends and no line break inside."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return _BREAKS.sub(" ", normalise(text).rstrip("\0").strip())


def as_string(cell: Any) -> str:
    """Numbers and truth values as JSON writes them; nothing for a missing value."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # pandas writes a missing text as NaN
        return ""
    is_json = isinstance(cell, bool | list | dict)
    return json.dumps(cell, ensure_ascii=False, default=str) if is_json else str(cell)


def as_text(cell: Any, place: str) -> str:
    """A list of tokens is joined by spaces. Nothing else is changed."""
    if isinstance(cell, list | dict | bytes):
        items = as_list(cell)
        if items is None or (len(items) > 1 and any(" " in item.strip() for item in items)):
            raise DataError(
                f"{place}: {cell!s:.80} is neither a text nor a list of tokens. Give each alternative a "
                "record of its own"
            )
        cell = " ".join(items)
    text = as_string(cell)
    if not text.isascii() and (surrogate := _SURROGATE.search(text)):  # no model file can hold one
        raise DataError(
            f"{place} holds the lone surrogate {surrogate[0]!r}, which is not a character. Remove it"
        )
    return text


def as_list(cell: Any) -> list[str] | None:
    """The items of a flat list, also as JSON, pandas or NumPy writes one into a cell."""
    if isinstance(cell, list):
        return None if any(isinstance(own, list | dict) for own in cell) else list(map(as_string, cell))
    if isinstance(cell, str) and "[" in cell and _LIST.fullmatch(cell.strip()):
        with suppress(SyntaxError, ValueError):
            return [_unquoted(item) for item in _ITEM.findall(cell)]
    return None


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1] if item[0] in "'\"" else item
    with suppress(ValueError):
        return str(json.loads(item))  # first, because it joins the halves of a surrogate pair
    with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
        return str(ast.literal_eval(item))


def width_of(cells: Sequence[Any]) -> int:
    """Without the empty cells that trailing separators leave."""
    width = len(cells)
    while width and not as_string(cells[width - 1]).strip():
        width -= 1
    return width


def mostly(answers: Iterable[object]) -> bool:
    truths = list(map(bool, answers))
    return sum(truths) > max(0.9 * len(truths), 1)


def choose_split(file: File, names: Sequence[str]) -> str:
    """Training takes `train`, --valid takes `validation`, and `eval` takes `test`."""
    wanted = {"validation": ("validation", "valid", "val", "dev"), "train": ("train", "training")}
    found = [name for name in names if name.lower() in wanted.get(file.reading.split, ["test"])]
    if len(names) > 1 and not found:
        raise DataError(
            f"{file} holds {', '.join(names):.200}, and no split {file.reading.split!r}. Give one part alone"
        )
    if len(names) > 1:
        others = ", ".join(name for name in names if name != found[0])
        warn(f"{file}: read the split {found[0]!r}, and not {others:.200}")
    return (found or names)[0]


class _Placed(Protocol):
    @property
    def place(self) -> str: ...


Example = TypeVar("Example", bound=_Placed)


def kept(judged: Iterable[tuple[Example, object]], fault: str, noun: str = "pair") -> Iterator[Example]:
    """The examples that come with a true value. The others are counted in a warning."""
    count, dropped, first = 0, 0, ""
    for count, (example, is_wanted) in enumerate(judged, start=1):  # noqa: B007
        if is_wanted:
            yield example
        else:
            dropped, first = dropped + 1, first or f"; the first is at {example.place}"
    if dropped == count:
        raise DataError(f"no {noun}s are left without those {fault}{first}")
    if dropped:
        warn(f"dropped {counted(dropped, noun)} {fault}{first}")


def keep(items: Sequence[Example], wanted: Sequence[bool], fault: str, noun: str = "pair") -> list[Example]:
    return list(kept(zip(items, wanted, strict=True), fault, noun))
