"""`seqsmith train TASK`"""

from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.api import run_training
from seqsmith.cli.options import PATH, Command, settings_options
from seqsmith.job import settings_type
from seqsmith.settings.lm import LanguageModelSettings


class _Tasks(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        settings_type(cmd_name)  # its error lists the tasks
        return super().get_command(ctx, cmd_name)


@click.group(cls=_Tasks, subcommand_metavar="TASK DATA... --out RUN")
def train() -> None:
    """Train a model, or resume the run in --out."""


@train.command(cls=Command)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="RUN", help="The run folder.")
@click.option("--valid", multiple=True, type=PATH, help="Validation data; may be repeated.")
@click.option("--config", type=PATH, help="A TOML file of settings. Flags override it.")
@click.option("--restart", is_flag=True, help="Discard the run in --out and start over.")
@settings_options(LanguageModelSettings)
def lm(
    data: tuple[Path, ...],
    out: Path,
    valid: tuple[Path, ...],
    config: Path | None,
    restart: bool,
    **settings: Any,
) -> None:
    """Train a language model on text files or folders.

    Settings with no default are chosen from the data and the budget, and printed. The same command again
    resumes.

    \b
    Example:
      seqsmith train lm input.txt --out runs/play --time 60s
    """
    run_training("lm", data, out, valid or None, config, restart, settings, seqsmith._IMPORTED_AT)
