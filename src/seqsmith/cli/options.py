"""Makes flags from the definitions of settings."""

import re
from collections.abc import Iterable
from pathlib import Path

import click

from seqsmith.data.tokenizers import utf8
from seqsmith.errors import SettingError, flag
from seqsmith.settings import Corpus, Definition, Seconds, Strings, nearest

# Unchecked here: the code that opens a path says what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)
_PLACEHOLDERS: dict[object, str] = {
    int: "N",
    float: "X",
    Seconds: "TIME",
    str: "TEXT",
    Strings: "TEXT",
    Corpus: "CORPUS",
}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def as_typed(argument: str) -> str:
    """In an ASCII locale, Python leaves the bytes of an argument undecoded."""
    return utf8(argument).decode("utf-8", "surrogateescape")


def _unescaped(argument: str) -> str:
    return re.sub(r"\\([nrt\\])", lambda escape: _ESCAPES[escape[1]], as_typed(argument))


def _only(name: str, values: tuple[str, ...]) -> str | None:
    """Click would keep the last, and whoever names two columns means both."""
    if len(values) > 1:
        raise SettingError(
            f"{name} is given {len(values)} times, and takes one column; join the columns first"
        )
    return values[0] if values else None


class Setting(click.Option):
    """One that is not given arrives as None. A value arrives as text, for its definition to parse."""

    def __init__(self, definition: Definition, heading: str = "Options", help: str | None = None) -> None:
        self.definition, self.heading = definition, heading
        name, kind, text = flag(definition.name), definition.kind, help or definition.rules.help
        if not help and definition.default not in (None, ()) and definition.default is not False:
            text += f"  [default: {'on' if definition.default is True else definition.default}]"
        if definition.choices:
            text += f"  [{'|'.join(definition.choices)}]"
        if kind is bool:
            super().__init__([f"{name}/--no-{name[2:]}", definition.name], default=None, help=text)
            return
        is_column = definition.name.endswith("_column") and kind is str
        usual = click.Path(readable=False) if definition.rules.path else None
        super().__init__(
            [name, definition.name],
            type=PATH if kind is Corpus else usual or {Strings: _unescaped}.get(kind),
            multiple=kind in (Strings, Corpus) or is_column,
            callback=lambda _, __, value: _only(name, value) if is_column else None if value == () else value,
            metavar=definition.rules.path
            or _PLACEHOLDERS.get(kind, "NAME" if definition.choices else "X,X,..."),
            help=text,
        )


def task_settings(options: Iterable[tuple[str, Definition]]) -> list[click.Parameter]:
    """One flag for each name, under the tasks that take it."""
    uses: dict[str, dict[str, Definition]] = {}
    for task, definition in options:
        uses.setdefault(definition.name, {})[task] = definition
    flags: list[click.Parameter] = []
    for own in uses.values():
        texts: dict[str, list[str]] = {}
        for task, definition in own.items():
            texts.setdefault(definition.rules.help, []).append(task)
        text = " ".join(f"{', '.join(tasks)}: {text}" for text, tasks in texts.items())
        flags.append(
            Setting(next(iter(own.values())), f"For {', '.join(own)}", text if len(texts) > 1 else None)
        )
    return flags


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:  # the same suggestion as in Python and TOML
            names = [
                name[2:].replace("-", "_") for own in self.params for name in own.opts if name[:2] == "--"
            ]
            guess = nearest(error.option_name.lstrip("-").replace("-", "_"), names)
            raise click.NoSuchOption(
                error.option_name, possibilities=[flag(guess)] if guess else None, ctx=ctx
            ) from None
