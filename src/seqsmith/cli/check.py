"""`seqsmith check TASK`"""

import json
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.cli.common import json_option, write
from seqsmith.cli.options import PATH, Command, settings_options
from seqsmith.cli.training import TaskGroup, data_options
from seqsmith.job import TASK_SETTINGS

_SUMMARY = "Show what training would understand of the data, and what is odd in it. Nothing is trained."


@click.group(
    cls=TaskGroup,
    subcommand_metavar="TASK DATA...",
    short_help="Show what training would understand of the data.",
    help=f"{_SUMMARY}\n\n\b\nExample:\n  seqsmith check classifier reviews.csv --valid held-out.csv",
)
def check() -> None:
    pass


def _add_task(task: str) -> None:
    text = (
        f"{_SUMMARY}\n\nIt takes every flag of `seqsmith train {task}`; those that decide how the data is "
        f"read apply.\n\n\b\nExample:\n  seqsmith check {task} train.txt --valid held-out.txt"
    )

    @check.command(task, cls=Command, help=text, short_help=f"Check the data of `seqsmith train {task}`.")
    @data_options
    @json_option
    @click.option("--out", type=PATH, hidden=True, expose_value=False)
    @click.option("--restart", is_flag=True, hidden=True, expose_value=False)
    @settings_options(TASK_SETTINGS[task], f"Settings of {task}")
    def run(data: tuple[Path, ...], valid: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
        findings = seqsmith.check(task, data, valid=valid or None, **settings)
        write(f"{json.dumps(findings.to_json()) if as_json else findings}\n")


for _task in TASK_SETTINGS:
    _add_task(_task)
