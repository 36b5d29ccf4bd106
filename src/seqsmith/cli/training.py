"""`seqsmith train TASK` and `seqsmith check TASK`."""

import json
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.api import run_training
from seqsmith.cli.options import PATH, Command, Setting, json_option
from seqsmith.settings import definitions, pick
from seqsmith.tasks import TASKS, find_task
from seqsmith.terminal import write
from seqsmith.training.settings import TrainingSettings

FIRST_EXAMPLE = next(f"{task} {row.example}" for task, row in TASKS.items())
_CHECK = "Show what training would understand of the data, and what is odd in it. Nothing is trained."


class TaskGroup(click.Group):
    """Its callback makes a task's command, only when that is asked for."""

    def __init__(self, name: str, make: Any, **keywords: Any) -> None:
        super().__init__(name, **keywords)
        self._make = make

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(TASKS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        shared = definitions(TrainingSettings)
        # Help lists a task's own settings first, or the many that all tasks share would bury them.
        settings = sorted(pick(find_task(cmd_name).settings), key=lambda own: own.name in shared)
        command: click.Command = self._make(cmd_name)
        command.params[:0] = [
            click.Argument(["data"], nargs=-1, required=True, type=PATH),
            click.Option(["--valid"], multiple=True, type=PATH, help="Validation data; may be repeated."),
            click.Option(["--config"], type=PATH, help="A TOML file of settings. Flags override it."),
        ]
        command.params += [
            Setting(own, f"Settings of {'every task' if own.name in shared else cmd_name}")
            for own in settings
        ]
        return command


def _train(task: str) -> click.Command:
    text = (
        f"{TASKS[task].summary}\n\nSettings with no default are chosen from the data and the budget, and "
        "printed. The same command again resumes."
        f"\n\n\b\nExample:\n  seqsmith train {task} {TASKS[task].example}"
    )

    @click.command(task, cls=Command, help=text)
    @click.option("--out", required=True, type=PATH, metavar="RUN", help="The run folder.")
    @click.option(
        "--restart", is_flag=True, help="Start over; a finished model is kept as previous.safetensors."
    )
    def run(data: Any, out: Path, valid: Any, config: Path | None, restart: bool, **settings: Any) -> None:
        run_training(task, data, out, valid or None, config, restart, settings, seqsmith._IMPORTED_AT)

    return run


def _check(task: str) -> click.Command:
    text = (
        f"{_CHECK}\n\nIt takes every flag of `seqsmith train {task}`; those that decide how the data is "
        f"read apply.\n\n\b\nExample:\n  seqsmith check {task} train.txt --valid held-out.txt"
    )

    @click.command(task, cls=Command, help=text, short_help=f"Check the data of `seqsmith train {task}`.")
    @json_option
    @click.option("--out", type=PATH, hidden=True, expose_value=False)
    @click.option("--restart", is_flag=True, hidden=True, expose_value=False)
    def run(data: Any, valid: Any, as_json: bool, **settings: Any) -> None:
        findings = seqsmith.check(task, data, valid=valid or None, **settings)
        write(f"{json.dumps(findings.to_json()) if as_json else findings}\n")

    return run


train = TaskGroup(
    "train",
    _train,
    subcommand_metavar="TASK DATA... --out RUN",
    help="Train a model, or resume the run in --out.\n\n`seqsmith train TASK --help` lists a task's settings."
    f"\n\n\b\nExample:\n  seqsmith train {FIRST_EXAMPLE}",
)
check = TaskGroup(
    "check",
    _check,
    subcommand_metavar="TASK DATA...",
    short_help="Show what training would understand of the data.",
    help=f"{_CHECK}\n\n\b\nExample:\n  seqsmith check {FIRST_EXAMPLE}",
)
