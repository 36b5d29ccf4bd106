"""Writes docs/settings.md from the settings' definitions and the commands' own flags."""

import dataclasses
import re
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from seqsmith.cli import cli
from seqsmith.cli.options import Setting
from seqsmith.errors import flag
from seqsmith.settings import Definition, Seconds, definitions
from seqsmith.tasks import TASKS, options_of
from seqsmith.training.settings import TrainingSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
OPENING = """\
<!-- Written by scripts/settings_reference.py. Change the definition in src/, and run that script. -->
# Settings

The flag `--valid-every` is the keyword `valid_every` in Python, and the same key in a `--config` file.
`--from` is `from_` in Python. A switch such as `--graphs` is turned off by `--no-graphs`.
A time is in seconds, or like `1h30m`.

*auto* is chosen from the data and the budget, and printed. † marks what may differ when a run
[resumes](training.md#resuming); a file that such a setting names may move, but its content may not change.
A task's own row replaces a shared one of the same name.
"""


def row(name: str, help: str, values: str = "", default: str = "") -> str:
    meaning = re.sub(r"--[a-z][a-z0-9-]*|\\n|<\w+>", r"`\g<0>`", help).replace("|", r"\|")
    return f"| {name} | {values} | {default} | {meaning} |\n"


def setting_row(setting: Definition, auto: bool = False) -> str:
    rules, value = setting.rules, setting.default
    bounds = {"≥": rules.least, ">": rules.above, "≤": rules.most, "<": rules.below}
    values = [f"`{choice}`" for choice in setting.choices]
    values += [f"{sign}{bound:,}" for sign, bound in bounds.items() if bound is not None]
    if value in (None, ()):
        default = "*auto*" if auto else ""
    elif isinstance(value, bool):
        default = "on" if value else "off"
    else:
        default = f"`{value:g}s`" if setting.kind is Seconds else f"`{value}`"
    return row(f"`{flag(setting.name)}`" + "†" * rules.free, rules.help, ", ".join(values), default)


def training_rows(settings: type) -> Iterator[str]:
    for field in dataclasses.fields(settings):
        # AUTO is None too, but its type does not say so.
        auto = field.default is None and type(None) not in typing.get_args(field.type)
        yield setting_row(definitions(settings)[field.name], auto)


def command_rows() -> Iterator[tuple[str, str]]:
    """The flags that belong to no task, each with its command."""
    for name, command in cli.commands.items():
        listed = {setting.name for _, setting in options_of(name)}
        if isinstance(command, click.Group):  # any task's subcommand shows what they all take
            task = next(iter(TASKS))
            command = command.get_command(click.Context(command), task) or command
            listed = set(definitions(TASKS[task].settings))
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden and option.name not in listed:
                plain = row(f"`{option.opts[0]}`", option.help or "")
                yield name, setting_row(option.definition) if isinstance(option, Setting) else plain


def tables(rows: Iterable[tuple[str, str]]) -> str:
    """Gives each row once, under the names of all that have it."""
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for owner, line in rows:
        owners[line][owner] = None
    groups: dict[str, str] = defaultdict(str)
    for line, names in owners.items():
        groups[", ".join(names)] += line
    head = "| Flag | Values | Default | Meaning |\n|---|---|---|---|\n"
    return "".join(f"\n### {names}\n\n{head}{lines}" for names, lines in groups.items())


def reference() -> str:
    shared = list(training_rows(TrainingSettings))
    training = [("Every task", line) for line in shared] + [
        (name, line)
        for name, task in TASKS.items()
        for line in training_rows(task.settings)
        if line not in shared
    ]
    using = [
        (f"{name} {command}", setting_row(setting))
        for name, task in TASKS.items()
        for command, settings in task.commands.items()
        for setting in settings
    ]
    sections = {"Training and checking": training, "Using a model": using, "Commands": command_rows()}
    return OPENING + "".join(f"\n## {title}\n{tables(rows)}" for title, rows in sections.items())


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
