"""`seqsmith info`."""

from pathlib import Path

import click

import seqsmith
from seqsmith.cli.common import (
    json_option,
    print_table,
)
from seqsmith.cli.options import PATH, Command
from seqsmith.machine import select_kernels


@click.command(cls=Command)
@click.argument("model", type=PATH, required=False)
@json_option
def info(model: Path | None, as_json: bool) -> None:
    """Describe a model or, with none, this machine's devices and kernels.

    \b
    Example:
      seqsmith info runs/play
    """
    if model:
        print_table(seqsmith.load(model).info(), as_json)
        return
    select_kernels()
    from seqsmith.tasks import describe_machine

    print_table({"version": seqsmith.__version__} | describe_machine(), as_json)
