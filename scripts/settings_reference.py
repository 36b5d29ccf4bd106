"""Writes docs/settings.md from the settings' definitions and the commands' own flags."""

import dataclasses
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from seqsmith.cli import cli
from seqsmith.server.settings import ListeningSettings, ServingSettings
from seqsmith.settings import Corpus, Definition, Seconds, Strings, definitions, flag
from seqsmith.tasks import TASKS, find_task
from seqsmith.tasks.encoder.settings import LabellingSettings
from seqsmith.tasks.lm.settings import GenerationSettings
from seqsmith.tasks.seq2seq.settings import SearchSettings
from seqsmith.training.settings import TrainingSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

_OPENING = """\
<!-- Written by scripts/settings_reference.py. Change the definition in src/, and run that script. -->
# Settings

A setting has one name: the flag `--valid-every` is the keyword `valid_every` in Python, and the same key in a
`--config` file. `--from` is `from_` in Python. A switch such as `--graphs` is turned off by `--no-graphs`.
A time is in seconds, or is written like `90s`, `15m` or `1h30m`.

A default of *auto* is chosen from the data and the budget, and printed; in a search, it is the model's own.
† marks what may be given differently when a run [resumes](training.md#resuming). A file that such a setting
names may move, but its content may not change.
"""
_KINDS = {
    int: "whole number", float: "number", Seconds: "time", bool: "switch", str: "text", Strings: "texts",
    Corpus: "paths",
}  # fmt: skip
_TASK_PAGES = {
    "lm": "[Language models](language-models.md)",
    "seq2seq": "[Sequence-to-sequence models](seq2seq.md)",
    "tagger": "[Taggers and segmenters](tagging.md)",
    "segmenter": "[Taggers and segmenters](tagging.md)",
    "classifier": "[Classifiers and rankers](classifying.md)",
    "ranker": "[Classifiers and rankers](classifying.md)",
}
_SETTINGS_OF_COMMANDS = {
    "generate": [GenerationSettings],
    "predict": [SearchSettings],
    "eval": [SearchSettings],
    "serve": [ListeningSettings, ServingSettings],
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"


def _prose(text: str) -> str:
    return re.sub(r"--[a-z][a-z0-9-]*|\\n|<\w+>", r"`\g<0>`", text)


def _number(value: float) -> str:
    if isinstance(value, int) and value >= 10_000:
        return f"2^{value.bit_length() - 1}" if value >= 2**31 and value.bit_count() == 1 else f"{value:,}"
    return f"{value:g}"


def _values(definition: Definition) -> str:
    if definition.choices:
        return ", ".join(f"`{choice}`" for choice in definition.choices)
    rules = definition.rules
    if rules.path:
        return rules.path.lower()
    listed = typing.get_origin(definition.kind) is tuple
    kind = f"{_KINDS[typing.get_args(definition.kind)[0]]}s" if listed else _KINDS[definition.kind]
    bounds = {"≥": rules.least, ">": rules.above, "≤": rules.most, "<": rules.below}
    given = ", ".join(f"{sign} {_number(bound)}" for sign, bound in bounds.items() if bound is not None)
    return f"{kind} {given}".strip()


def _default(definition: Definition, optional: bool) -> str:
    value = definition.default
    if value in (None, ()):
        return "" if optional or value == () else "*auto*"  # AUTO is None too, but its type does not say so
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"`{value}`" if isinstance(value, str) else _number(value) + "s" * (definition.kind is Seconds)


def _rows(settings: type) -> Iterator[tuple[str, ...]]:
    for field in dataclasses.fields(settings):
        definition = definitions(settings)[field.name]
        optional = type(None) in typing.get_args(field.type)
        name = f"`{flag(field.name)}`" + " †" * definition.rules.free
        yield name, _values(definition), _default(definition, optional), _prose(definition.rules.help)


def _section(title: str, text: str, *classes: type, beyond: type | None = None) -> str:
    """Leaves out the rows that are the same in `beyond`."""
    known = set(_rows(beyond)) if beyond else set()
    rows = [row for settings in classes for row in _rows(settings) if row not in known]
    return f"{title}\n\n{text}\n\n{_table(['Flag', 'Takes', 'Default', 'Meaning'], rows)}"


def _task(task: str) -> str:
    settings = find_task(task).settings
    shared = LabellingSettings if issubclass(settings, LabellingSettings) else TrainingSettings
    return _section(f"### {task}", f"See {_TASK_PAGES[task]}.", settings, beyond=shared)


def _other_flags() -> Iterator[tuple[str, ...]]:
    users: dict[tuple[str, str], dict[str, None]] = {}
    for name, outer in cli.commands.items():
        for task, command in getattr(outer, "commands", {None: outer}).items():
            classes = [find_task(task).settings] if task else _SETTINGS_OF_COMMANDS.get(name, [])
            settings = {setting for each in classes for setting in definitions(each)}
            for option in command.params:
                if isinstance(option, click.Option) and not option.hidden and option.name not in settings:
                    users.setdefault((option.opts[0], option.help or ""), {})[name] = None
    for (name, text), commands in sorted(users.items()):
        yield f"`{name}`", ", ".join(f"`{command}`" for command in commands), _prose(text)


def reference() -> str:
    labelling = [
        task
        for task, settings in ((name, own.settings) for name, own in TASKS.items())
        if issubclass(settings, LabellingSettings)
    ]
    sections = [
        _OPENING,
        _section(
            "## Training",
            "Of `train` and `check`, for every task; see [Training](training.md). "
            "A task's own row replaces one of the same name.",
            TrainingSettings,
        ),
        *(_task(task) for task in TASKS if task not in labelling),
        _section(
            "### All four labelling tasks",
            f"For {', '.join(f'`{task}`' for task in labelling)}; see [Encoders](encoders.md).",
            LabellingSettings,
            beyond=TrainingSettings,
        ),
        *map(_task, labelling),
        _section(
            "## Generation",
            "Of `generate`; see [Using a model](using-models.md#generate) and "
            "[Controlled generation](controlled-generation.md).",
            GenerationSettings,
        ),
        _section(
            "## Search", "Of `predict` and `eval`; see [Predicting](predicting.md#searching).", SearchSettings
        ),
        _section("## Serving", "Of `serve`; see [Serving](serving.md).", *_SETTINGS_OF_COMMANDS["serve"]),
        f"## Other flags\n\n{_table(['Flag', 'Of', 'Meaning'], _other_flags())}",
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
