"""`seqsmith train TASK` and `seqsmith check TASK`."""

import json
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.api import run_training
from seqsmith.cli.commands import json_option, write
from seqsmith.cli.options import PATH, Command, Function, settings_options
from seqsmith.tasks import TASKS, find_task

_SUMMARY = "Show what training would understand of the data, and what is odd in it. Nothing is trained."


class TaskGroup(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        find_task(cmd_name)  # its error lists the tasks
        return super().get_command(ctx, cmd_name)


def data_options(function: Function) -> Function:
    data = click.argument("data", nargs=-1, required=True, type=PATH)
    valid = click.option("--valid", multiple=True, type=PATH, help="Validation data; may be repeated.")
    config = click.option("--config", type=PATH, help="A TOML file of settings. Flags override it.")
    return data(valid(config(function)))


@click.group(cls=TaskGroup, subcommand_metavar="TASK DATA... --out RUN")
def train() -> None:
    """Train a model, or resume the run in --out.

    `seqsmith train TASK --help` lists a task's settings.

    \b
    Example:
      seqsmith train lm input.txt --out runs/play --time 60s
    """


def _add_task(task: str, summary: str, example: str) -> None:
    text = (
        f"{summary}\n\nSettings with no default are chosen from the data and the budget, and printed. "
        f"The same command again resumes.\n\n\b\nExample:\n  seqsmith train {task} {example}"
    )

    @train.command(task, cls=Command, help=text)
    @data_options
    @click.option("--out", required=True, type=PATH, metavar="RUN", help="The run folder.")
    @click.option(
        "--restart", is_flag=True, help="Start over; a finished model is kept as previous.safetensors."
    )
    @settings_options(find_task(task).settings, f"Settings of {task}")
    def run(
        data: tuple[Path, ...],
        out: Path,
        valid: tuple[Path, ...],
        config: Path | None,
        restart: bool,
        **settings: Any,
    ) -> None:
        run_training(task, data, out, valid or None, config, restart, settings, seqsmith._IMPORTED_AT)


_add_task("lm", "Train a language model on text files or folders.", "input.txt --out runs/play --time 60s")
_add_task(
    "seq2seq",
    "Train a model from source to target. DATA is two aligned files, or TSV, CSV or JSONL pairs. "
    "A source may be the path of an image.",
    "lexicon.tsv --out runs/g2p --time 3m",
)
_add_task(
    "tagger",
    "Train a model that tags each word or character. DATA is CoNLL columns, CoNLL-U, or two aligned files of "
    "tokens and tags.",
    "train.conllu --out runs/pos --time 2m",
)
_add_task(
    "segmenter",
    "Train a model that cuts text into words. DATA is text with spaces between the words, or CoNLL-U.",
    "words.txt --out runs/cut --time 2m",
)
_add_task(
    "classifier",
    "Train a model that labels texts. DATA is TSV, CSV or JSONL, fastText's __label__ format, or two aligned "
    "files of texts and labels.",
    "reviews.csv --out runs/mood --time 2m",
)
_add_task(
    "ranker",
    "Train a model that scores candidates for a query. DATA is TSV, CSV or JSONL of query, candidate and a "
    "label of 1 or 0.",
    "answers.csv --out runs/qa --time 2m",
)


@click.group(
    cls=TaskGroup,
    subcommand_metavar="TASK DATA...",
    short_help="Show what training would understand of the data.",
    help=f"{_SUMMARY}\n\n\b\nExample:\n  seqsmith check classifier reviews.csv --valid held-out.csv",
)
def check() -> None:
    pass


def _add_check(task: str) -> None:
    text = (
        f"{_SUMMARY}\n\nIt takes every flag of `seqsmith train {task}`; those that decide how the data is "
        f"read apply.\n\n\b\nExample:\n  seqsmith check {task} train.txt --valid held-out.txt"
    )

    @check.command(task, cls=Command, help=text, short_help=f"Check the data of `seqsmith train {task}`.")
    @data_options
    @json_option
    @click.option("--out", type=PATH, hidden=True, expose_value=False)
    @click.option("--restart", is_flag=True, hidden=True, expose_value=False)
    @settings_options(find_task(task).settings, f"Settings of {task}")
    def run(data: tuple[Path, ...], valid: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
        findings = seqsmith.check(task, data, valid=valid or None, **settings)
        write(f"{json.dumps(findings.to_json()) if as_json else findings}\n")


for _task in TASKS:
    _add_check(_task)
