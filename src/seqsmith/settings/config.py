"""Settings as a TOML file of plain keys."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqsmith.errors import SettingError
from seqsmith.settings.schema import definitions, parse_values
from seqsmith.text.decoding import read_whole
from seqsmith.text.streams import as_argument, from_argument
from seqsmith.text.tidying import without_fence

BUDGETS = ("time", "steps", "epochs")
_BATCH_SIZES = ("batch", "batch_tokens")
_FROM_A_WORD_PROCESSOR = str.maketrans("\xa0\u3000“”„‘’", '  """\'\'')
_QUOTED_VALUE = re.compile(r"""^([^=#\n]*+=[ \t]*+)"([^"'\n]*+)"(?=[ \t]*+(?:#|$))""", re.MULTILINE)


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
