"""Settings as a TOML file of plain keys."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqsmith.errors import SettingError
from seqsmith.settings.schema import parse_values
from seqsmith.text.decoding import read_chunks

BUDGETS = ("time", "steps", "epochs")
_BATCH_SIZES = ("batch", "batch_tokens")


def read_config(settings: type, path: Path) -> dict[str, Any]:
    try:
        return parse_values(settings, tomllib.loads("".join(read_chunks(path))))
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f"{path} is not valid TOML: {error}") from error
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
        f"{name.rstrip('_')} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in values.items()
        if value is not None
    )
