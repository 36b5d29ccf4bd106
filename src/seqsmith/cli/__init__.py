"""The command line: thin commands over the Python API."""

import io
import os
import sys

import click

import seqsmith
from seqsmith.cli.commands import (
    complete_if_asked,
    completion,
    embed,
    evaluate,
    export,
    generate,
    info,
    predict,
    score,
    serve,
)
from seqsmith.cli.training import check, train
from seqsmith.errors import SeqsmithError, StorageError, TrainingError
from seqsmith.terminal import show_warnings_plainly, tell


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(seqsmith.__version__, message="seqsmith %(version)s")
def cli() -> None:
    """Train small neural sequence models from plain files, and run them without PyTorch.

    \b
    Example:
      seqsmith train lm input.txt --out runs/play --time 60s
      seqsmith generate runs/play --prompt "ROMEO:"
    """


for command in (train, check, generate, predict, score, embed, evaluate, info, export, serve, completion):
    cli.add_command(command)


def main() -> None:
    """Exits with 2 for a user's mistake, 1 for a run that failed, and 128 + N after signal N."""
    show_warnings_plainly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # whatever the locale
    try:
        complete_if_asked(cli)
        # Not cli(): click would turn Ctrl-C and a closed pipe into status 1.
        with cli.make_context("seqsmith", sys.argv[1:]) as context:
            cli.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except SeqsmithError as error:
        tell(f"error: {error}")
        sys.exit(1 if isinstance(error, StorageError | TrainingError) else 2)
    except MemoryError:
        tell("error: out of memory. Ask for less at a time, or use a smaller model")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        # Python flushes standard output again as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            tell(f"error: {error}")
            sys.exit(1)
