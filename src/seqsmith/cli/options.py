"""Makes flags from the fields of a settings class."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from seqsmith.data.tokenizers import utf8
from seqsmith.settings import Corpus, Definition, Seconds, Strings, definitions, flag, nearest
from seqsmith.training.settings import TrainingSettings

Function = TypeVar("Function", bound=Callable[..., Any])

# Unchecked here: the code that opens a path says what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)

_OPTIONS = "Options"
_PLACEHOLDERS: dict[object, str] = {int: "N", float: "X", Seconds: "TIME", str: "TEXT"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def as_typed(argument: str) -> str:
    """In an ASCII locale, Python leaves the bytes of an argument undecoded."""
    return utf8(argument).decode("utf-8", "surrogateescape")


def _unescaped(argument: str) -> str:
    return re.sub(r"\\([nrt\\])", lambda escape: _ESCAPES[escape[1]], as_typed(argument))


class _Setting(click.Option):
    def __init__(self, *arguments: Any, heading: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_OPTIONS: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                heading = parameter.heading if isinstance(parameter, _Setting) else _OPTIONS
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:  # the same suggestion as in Python and TOML
            names = [
                name.lstrip("-").replace("-", "_")
                for parameter in self.params
                for name in parameter.opts
                if name.startswith("--")
            ]
            guess = nearest(error.option_name.lstrip("-").replace("-", "_"), names)
            raise click.NoSuchOption(
                error.option_name, possibilities=[flag(guess)] if guess else None, ctx=ctx
            ) from None


def settings_options(settings: type, heading: str = _OPTIONS) -> Callable[[Function], Function]:
    """A flag that is not given arrives as None. Values arrive as text, for the settings to parse."""
    # Help lists a task's own settings first, or the many that all tasks share would bury them.
    shared = definitions(TrainingSettings) if issubclass(settings, TrainingSettings) else {}
    ordered = sorted(definitions(settings).values(), key=lambda definition: definition.name in shared)

    def decorate(function: Function) -> Function:
        for definition in reversed(ordered):
            section = "Settings of every task" if definition.name in shared else heading
            function = _option(definition, section)(function)
        return function

    return decorate


def _option(definition: Definition, heading: str) -> Callable[[Function], Function]:
    option = partial(click.option, cls=_Setting, heading=heading)
    name, text = flag(definition.name), definition.rules.help
    if definition.kind in (Strings, Corpus):
        kind, placeholder = (_unescaped, "TEXT") if definition.kind is Strings else (PATH, "CORPUS")
        return option(
            name,
            definition.name,
            type=kind,
            multiple=True,
            metavar=placeholder,
            help=text,
            callback=lambda _, __, values: values or None,
        )
    if definition.default not in (None, False) or (definition.default == 0 and definition.kind is not bool):
        text += f"  [default: {'on' if definition.default is True else definition.default}]"
    if definition.kind is bool:
        return option(f"{name}/--no-{name[2:]}", definition.name, default=None, help=text)
    if definition.rules.path:
        as_text = click.Path(readable=False)
        return option(name, definition.name, type=as_text, metavar=definition.rules.path, help=text)
    if definition.choices:
        text += f"  [{'|'.join(definition.choices)}]"
    placeholder = "NAME" if definition.choices else _PLACEHOLDERS.get(definition.kind, "X,X,...")
    return option(name, definition.name, metavar=placeholder, help=text)
