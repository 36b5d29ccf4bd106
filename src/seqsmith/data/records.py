"""What every reader is given and gives: the settings for reading, rows, and counts of what was left out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, islice
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeVar, get_args

from seqsmith.data.encodings import check_encoding
from seqsmith.data.sources import counted
from seqsmith.data.streams import from_argument
from seqsmith.errors import DataError, SettingError, warn

Format = Literal[
    "csv", "tsv", "json", "parquet", "lines", "aligned", "classes", "fasttext", "rasa", "conll", "conllu",
    "lexicon", "unimorph", "smiles",
]  # fmt: skip
Item = TypeVar("Item")

HEAD = 1000  # lines or rows, by which a layout is known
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
        given = _numbered({name: value for name, value in settings.items() if value is not None})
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
        chosen = _numbered({name: own for name, own in given.items() if own is not None})
        return cls.of(**known | chosen | {"split": "test"})

    @property
    def chosen(self) -> list[str]:
        """The roles whose column a flag of this command names."""
        return [role for role, own in self.columns.items() if not isinstance(own, Remembered)]

    @property
    def validation(self) -> Self:
        return replace(self, split="validation")


def _numbered(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Several columns of one flag become `condition_column`, `condition2_column` and so on."""
    found = dict(settings)
    for name, value in settings.items():
        if name.endswith("_column") and isinstance(value, tuple | list):
            del found[name]
            for number, own in enumerate(value, start=1):
                found[name if number == 1 else name.replace("_column", f"{number}_column")] = own
    return found


def choices_to_remember(settings: object) -> dict[str, str]:
    """For a model's header."""
    given = ((name, value) for name, value in _numbered(vars(settings)).items() if value)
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
    cells: list[Any]
    record: Any = None  # the JSON that the cells were flattened from


class Rows(NamedTuple):
    """What a format makes of a file."""

    form: str
    rows: Iterable[Row]
    names: list[str] | None = None  # of the columns, if the format itself has them
    schema: Any = None  # Arrow's


def mostly(answers: Iterable[object]) -> bool:
    truths = list(map(bool, answers))
    return sum(truths) > max(0.9 * len(truths), 1)


class Tally:
    """Counts the cases of something, for one warning."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def add(self, place: str, count: int = 1) -> None:
        self.count, self.first = self.count + count, self.first or place

    def warn(self, message: str, noun: str) -> None:
        """The count and its noun replace the {} of `message`."""
        if self.count:
            warn(f"{message.replace('{}', counted(self.count, noun), 1)}; the first is at {self.first}")


class _Placed(Protocol):
    @property
    def place(self) -> str: ...


Example = TypeVar("Example", bound=_Placed)


def kept(judged: Iterable[tuple[Example, object]], fault: str, noun: str = "pair") -> Iterator[Example]:
    """The examples that come with a true value. The others are counted in a warning."""
    dropped, is_empty = Tally(), True
    for example, is_wanted in judged:
        if is_wanted:
            is_empty = False
            yield example
        else:
            dropped.add(example.place)
    if is_empty:
        first = dropped.first and f"; the first is at {dropped.first}"
        raise DataError(f"no {noun}s are left without those {fault}{first}")
    dropped.warn(f"dropped {{}} {fault}", noun)


def keep(items: Sequence[Example], wanted: Sequence[bool], fault: str, noun: str = "pair") -> list[Example]:
    return list(kept(zip(items, wanted, strict=True), fault, noun))
