"""`seqsmith serve`."""

from typing import Any

import click

from seqsmith.cli.options import Command, settings_options
from seqsmith.settings.schema import build, definitions
from seqsmith.settings.serving import ListeningSettings, ServingSettings


@click.command(cls=Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--novel",
    multiple=True,
    metavar="[NAME=]CORPUS",
    help='What a language model must not copy when a request says "novel": true. May be repeated.',
)
@settings_options(ListeningSettings)
@settings_options(ServingSettings)
def serve(models: tuple[str, ...], **settings: Any) -> None:
    """Serve models over HTTP, with a playground at /.

    A model is named after its file or folder, unless it is given as NAME=MODEL. A file that is replaced by a
    finished model is loaded again. If SEQSMITH_API_KEY is set, clients must send that key.

    \b
    Example:
      seqsmith serve runs/play g2p=french.safetensors --port 8000
    """
    from seqsmith.server import create_app, running

    listening = build(
        ListeningSettings, {name: settings.pop(name) for name in definitions(ListeningSettings)}
    )
    settings["allow_host"] = (*(settings["allow_host"] or ()), listening.host or "localhost")
    running.run(create_app(models, **settings), listening)
