"""A setting is defined once: a typed field is the flag, the TOML key, the keyword and the help."""

import dataclasses
import difflib
import functools
import json
import math
import numbers
import os
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar

from seqsmith.data.decoding import read_whole
from seqsmith.data.normalisation import without_fence
from seqsmith.data.streams import as_argument, from_argument
from seqsmith.errors import SettingError

Seconds = NewType("Seconds", float)
Strings = NewType("Strings", tuple[str, ...])  # given as one string, or as a list
Corpus = NewType("Corpus", object)  # data in any form, which whoever reads it checks
Settings = TypeVar("Settings")

# The default of a setting that the recipe fills in. Typed as Any: once resolved, it is never None.
AUTO: Any = None

# What other tools call our settings, where the spelling is no guide.
_FOREIGN_NAMES = {
    "lr": "rate", "learning_rate": "rate", "seq_length": "window", "seq_len": "window", "bptt": "window",
    "block_size": "window", "rnn_size": "hidden", "max_iters": "steps", "max_tokens": "length",
}  # fmt: skip
_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

BUDGETS = ("time", "steps", "epochs")
_BATCH_SIZES = ("batch", "batch_tokens")
_FROM_A_WORD_PROCESSOR = str.maketrans("\xa0\u3000“”„‘’", '  """\'\'')
_QUOTED_VALUE = re.compile(r"""^([^=#\n]*+=[ \t]*+)"([^"'\n]*+)"(?=[ \t]*+(?:#|$))""", re.MULTILINE)


@dataclass(frozen=True)
class Rules:
    help: str
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None
    free: bool = False  # may change when a run resumes
    path: Literal["FILE", "MODEL"] | None = None  # what the text names, for help and completion


def setting(default: Any, help: str, **rules: Any) -> Any:
    return dataclasses.field(default=default, metadata={"rules": Rules(help, **rules)})


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


@dataclass(frozen=True)
class Definition:
    name: str
    kind: Any
    default: Any
    rules: Rules

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def parse(self, value: object) -> Any:
        """The value in this setting's type, from Python, TOML or the text of a flag."""
        if self.choices:
            if value not in self.choices:
                raise self._refusal(value, f"one of {', '.join(self.choices)}")
            return value
        if self.kind is bool:
            if not isinstance(value, bool):
                raise self._refusal(value, "true or false")
            return value
        if self.kind is str:
            if not isinstance(value, str | os.PathLike):
                raise self._refusal(value, "text")
            return os.fspath(value)
        if self.kind is Corpus:
            return value
        if self.kind is Strings:
            texts = [value] if isinstance(value, str) else value
            if not isinstance(texts, list | tuple) or not all(
                isinstance(text, str) and text for text in texts
            ):
                raise self._refusal(value, "a string that is not empty, or a list of such")
            return tuple(texts)
        if self.kind is Seconds and isinstance(value, str):
            return self._number(self._seconds(value), float)
        if typing.get_origin(self.kind) is tuple:
            items = value.split(",") if isinstance(value, str) else value
            if not isinstance(items, list | tuple) or not items:
                raise self._refusal(value, "a list of numbers")
            return tuple(self._number(item, typing.get_args(self.kind)[0]) for item in items)
        return self._number(value, int if self.kind is int else float)

    def _seconds(self, text: str) -> float:
        number = r"(\d+(?:\.\d*)?|\.\d+)"
        # Only a number on its own means seconds: whoever writes 1h30 means minutes.
        if re.fullmatch(number, text):
            return float(text)
        part = number + r" *(min|[smhd]) *"
        if not re.fullmatch(f"(?:{part})+", text):
            raise self._refusal(text, "a time such as 90s, 15m or 1h30m")
        return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in re.findall(part, text))

    def _number(self, value: Any, kind: type[int] | type[float]) -> float:
        wanted = "a whole number" if kind is int else "a number"
        accepted = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, bool) or not issubclass(type(value), (str, accepted)):
            raise self._refusal(value, wanted)
        try:
            number = kind(value)
            finite = math.isfinite(number)
        except (ValueError, OverflowError):
            raise self._refusal(value, wanted) from None
        rules = self.rules
        for broken, bound in (
            (not finite, "finite"),
            (rules.least is not None and number < rules.least, f"at least {rules.least}"),
            (rules.most is not None and number > rules.most, f"at most {rules.most}"),
            (rules.above is not None and number <= rules.above, f"above {rules.above}"),
            (rules.below is not None and number >= rules.below, f"below {rules.below}"),
        ):
            if broken:
                raise self._refusal(number, bound)
        return number

    def _refusal(self, value: object, wanted: str) -> SettingError:
        return SettingError(f"{flag(self.name)} must be {wanted}, not {value!r}")


def whole_number(name: str, value: object, **rules: Any) -> int:
    """Checks an argument that is no field of any settings, and refuses it in the same words."""
    number: int = Definition(name, int, None, Rules("", **rules)).parse(value)
    return number


@functools.cache
def definitions(settings: type) -> dict[str, Definition]:
    found = {}
    for field in dataclasses.fields(settings):
        kind: Any = field.type
        if typing.get_origin(kind) in (typing.Union, types.UnionType):  # X | None
            kind = typing.get_args(kind)[0]
        found[field.name] = Definition(field.name, kind, field.default, field.metadata["rules"])
    return found


def nearest(name: str, known: Iterable[str]) -> str | None:
    known = list(known)
    if _FOREIGN_NAMES.get(name) in known:
        return _FOREIGN_NAMES[name]
    completions = [other for other in known if other.startswith(name)]
    return next(iter(difflib.get_close_matches(name, known, n=1) + completions), None)


def parse_values(settings: type, values: Mapping[str, object]) -> dict[str, Any]:
    """The values that were given, checked and under their fields' names. None means "not given"."""
    known = definitions(settings)
    parsed = {}
    for key, value in values.items():
        name = "from_" if key == "from" else key.replace("-", "_")
        if name not in known:
            guess = nearest(name, known)
            advice = f"did you mean {guess!r}?" if guess else "the command's --help lists them all"
            raise SettingError(f"there is no setting {key!r}; {advice}")
        if value is not None:
            parsed[name] = known[name].parse(value)
    return parsed


def build(settings: type[Settings], values: Mapping[str, object]) -> Settings:
    return settings(**parse_values(settings, values))


def read_config(settings: type, path: Path) -> dict[str, Any]:
    text = without_fence(read_whole(path))
    try:
        values = _parse(text)
    except (ValueError, RecursionError) as error:
        raise SettingError(
            f'{path} is not valid TOML: {error}. Give a setting on each line, such as arch = "lstm"'
        ) from error
    try:
        return parse_values(settings, dict(_as_typed(settings, *item) for item in values.items()))
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from error


def _parse(text: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(_QUOTED_VALUE.sub(_literal_if_path, text))
    return tomllib.loads(_QUOTED_VALUE.sub(_literal_if_path, text.translate(_FROM_A_WORD_PROCESSOR)))


def _literal_if_path(line: re.Match[str]) -> str:
    """To TOML, a path of Windows such as "lists\\new.txt" holds a line break."""
    unescaped = re.sub(r"\\(?:\\|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})", "", line[2])
    return f"{line[1]}'{line[2]}'" if "\\" in unescaped else line[0]


def _as_typed(settings: type, key: str, value: object) -> tuple[str, object]:
    """Keys and choices may be in any case."""
    definition = definitions(settings).get(key.lower().replace("-", "_"))
    if isinstance(value, str):
        value = value.strip().lower() if definition and definition.choices else as_argument(value)
    return key.lower(), value


def given_settings(
    settings: type, keywords: Mapping[str, object], config: str | os.PathLike[str] | None
) -> dict[str, Any]:
    given = parse_values(settings, keywords)
    return given if config is None else override(read_config(settings, Path(config)), given)


def override(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` wins, also over what it contradicts: a budget, batch size or schedule of another kind."""
    replaced = set(BUDGETS) if given.keys() & BUDGETS else set()
    if given.get("schedule", "list") != "list":
        replaced.add("rates")
    if given.keys() & _BATCH_SIZES:
        replaced.update(_BATCH_SIZES)
    if "rates" in given:
        replaced.add("schedule")
    return {name: value for name, value in config.items() if name not in replaced} | dict(given)


def format_config(values: Mapping[str, Any]) -> str:
    # JSON writes booleans, finite numbers, strings and lists of them as TOML does.
    return "".join(
        f"{name.rstrip('_')} = {from_argument(json.dumps(value, ensure_ascii=False))}\n"
        for name, value in values.items()
        if value is not None
    )
