"""Makes flags from the fields of a settings class."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from seqsmith.settings.schema import Corpus, Definition, Seconds, Strings, definitions, flag, nearest
from seqsmith.text.units import utf8

Function = TypeVar("Function", bound=Callable[..., Any])

# Unchecked here: the code that opens a path says what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)

_PLACEHOLDERS: dict[object, str] = {int: "N", float: "X", Seconds: "TIME", str: "TEXT"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def as_typed(argument: str) -> str:
    """In an ASCII locale, Python leaves the bytes of an argument undecoded."""
    return utf8(argument).decode("utf-8", "surrogateescape")


def _unescaped(argument: str) -> str:
    return re.sub(r"\\([nrt\\])", lambda escape: _ESCAPES[escape[1]], as_typed(argument))


class Command(click.Command):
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


def settings_options(settings: type) -> Callable[[Function], Function]:
    """A flag that is not given arrives as None. Values arrive as text, for the settings to parse."""

    def decorate(function: Function) -> Function:
        for definition in reversed(definitions(settings).values()):
            function = _option(definition)(function)
        return function

    return decorate


def _option(definition: Definition) -> Callable[[Function], Function]:
    name, text = flag(definition.name), definition.rules.help
    if definition.kind in (Strings, Corpus):
        kind, placeholder = (_unescaped, "TEXT") if definition.kind is Strings else (PATH, "CORPUS")
        return click.option(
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
        return click.option(f"{name}/--no-{name[2:]}", definition.name, default=None, help=text)
    if definition.choices:
        text += f"  [{'|'.join(definition.choices)}]"
    placeholder = "NAME" if definition.choices else _PLACEHOLDERS.get(definition.kind, "X,X,...")
    return click.option(name, definition.name, metavar=placeholder, help=text)
