"""A setting is defined once: a typed field is the flag, the TOML key, the keyword and the help."""

import dataclasses
import difflib
import functools
import json
import os
import re
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar

from pydantic_core import SchemaValidator, ValidationError, core_schema

from seqsmith.data.decoding import read_whole
from seqsmith.data.streams import as_argument, from_argument
from seqsmith.errors import SettingError, flag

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
KINDS: dict[object, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Seconds: "a time such as 90s, 15m or 1h30m",
    Strings: "a string that is not empty, or a list of such",
}
_BOUNDS = {
    "greater_than_equal": "at least {ge:g}",
    "less_than_equal": "at most {le:.15g}",
    "greater_than": "above {gt:g}",
    "less_than": "below {lt:.20g}",
    "finite_number": "finite",
}
_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

BUDGETS = ("time", "steps", "epochs")
_BATCH_SIZES = ("batch", "batch_tokens")


@dataclass(frozen=True)
class Rules:
    help: str
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None
    free: bool = False  # may change when a run resumes
    formerly: Any = None  # its value in a run that was begun before there was such a setting
    path: Literal["FILE", "MODEL"] | None = None  # what the text names, for help and completion
    each: bool = False  # a request may give one for each input

    @property
    def bounds(self) -> dict[str, Any]:
        """As Pydantic names them."""
        return {"ge": self.least, "le": self.most, "gt": self.above, "lt": self.below}


def setting(default: Any, help: str, **rules: Any) -> Any:
    return dataclasses.field(default=default, metadata={"rules": Rules(help, **rules)})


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
        if self.kind in (str, Strings):
            value = list(map(_as_text, value)) if isinstance(value, list | tuple) else _as_text(value)
        wanted = (
            f"one of {', '.join(self.choices)}" if self.choices else KINDS.get(self.kind, "a list of numbers")
        )
        shown = repr(value)
        try:
            # Pydantic would take True for 1, bytes for text, and a set, which has no order, for a list.
            is_other = isinstance(value, bool | bytes | Set) or getattr(value, "dtype", None) == "bool"
            if self.kind in (bool, Corpus) or not is_other:
                return self._validator.validate_python(value)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] in _BOUNDS:
                wanted, shown = _BOUNDS[fault["type"]].format(**fault.get("ctx", {})), str(value)
        raise SettingError(f"{flag(self.name)} must be {wanted}, not {shown}", self.name)

    @functools.cached_property
    def _validator(self) -> SchemaValidator:
        # Pydantic's core alone: its Python layer would take half of the start of a command.
        return SchemaValidator(self._schema(self.kind))

    def _schema(self, kind: Any) -> Any:
        rules, before = self.rules, core_schema.no_info_before_validator_function
        if self.choices:
            return core_schema.literal_schema(list(self.choices))
        if kind is Strings:
            texts = core_schema.tuple_variable_schema(core_schema.str_schema(min_length=1))
            return before(lambda value: [value] if isinstance(value, str) else value, texts)
        if kind is Seconds:
            return before(_seconds, self._schema(float))
        if typing.get_origin(kind) is tuple:
            items = core_schema.tuple_variable_schema(self._schema(typing.get_args(kind)[0]), min_length=1)
            return before(lambda value: value.split(",") if isinstance(value, str) else value, items)
        if kind is int:
            return core_schema.int_schema(**rules.bounds)
        if kind is float:
            return core_schema.float_schema(allow_inf_nan=False, **rules.bounds)
        return {"type": "any"} if kind is Corpus else {"type": kind.__name__, "strict": True}


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _seconds(value: object) -> object:
    part = r"(\d+(?:\.\d*)?|\.\d+) *(min|[smhd]) *"
    # Only a number on its own means seconds: whoever writes 1h30 means minutes.
    if not isinstance(value, str) or not re.fullmatch(f"(?:{part})+", value):
        return value
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in re.findall(part, value))


def option(name: str, kind: Any, help: str, **rules: Any) -> Definition:
    """A flag that is no field of any settings."""
    return Definition(name, kind, None, Rules(help, **rules))


def pick(settings: type, *names: str) -> tuple[Definition, ...]:
    """Those that are named, or else all."""
    return tuple(definitions(settings)[name] for name in names or definitions(settings))


_option = functools.cache(option)


def whole_number(name: str, value: object, **rules: Any) -> int:
    """Checks an argument that is no field of any settings, and refuses it in the same words."""
    number: int = _option(name, int, "", **rules).parse(value)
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
    try:
        values = tomllib.loads(read_whole(path))
        return parse_values(
            settings, {key: as_argument(own) if isinstance(own, str) else own for key, own in values.items()}
        )
    except (ValueError, RecursionError) as error:
        raise SettingError(
            f"{path} is not valid TOML: {error}. Give a setting on each line, in straight quotes such as "
            'arch = "lstm", and a path of Windows in single ones'
        ) from error
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from error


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
