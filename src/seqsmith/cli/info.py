"""`seqsmith info`."""

from pathlib import Path

import click

import seqsmith
from seqsmith.cli.common import json_option, print_table
from seqsmith.cli.options import PATH, Command
from seqsmith.installation import torch_problem
from seqsmith.machine import describe_processor


@click.command(cls=Command, short_help="Describe a model, or this machine.")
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
    if problem := torch_problem():
        machine = describe_processor() | {"devices": ["cpu"], "torch": None if as_json else problem}
    else:
        from seqsmith.tasks import describe_machine

        machine = describe_machine()
    print_table({"version": seqsmith.__version__} | machine, as_json)
