"""The command line: thin commands over the Python API."""

import io
import os
import sys
from contextlib import suppress

import click

import seqsmith
from seqsmith.cli.commands import (
    embed,
    evaluate,
    export,
    generate,
    info,
    predict,
    score,
    serve,
)
from seqsmith.cli.options import Command
from seqsmith.cli.training import FIRST_EXAMPLE, check, train
from seqsmith.errors import SeqsmithError, StorageError, TrainingError
from seqsmith.terminal import show_warnings_plainly, tell

_COMPLETE = "_SEQSMITH_COMPLETE"  # the completion script runs the program with this variable set


@click.group(
    help="Train small neural sequence models from plain files, and run them without PyTorch.\n\n\b\nExample:"
    f'\n  seqsmith train {FIRST_EXAMPLE}\n  seqsmith generate runs/play --prompt "ROMEO:"',
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(seqsmith.__version__, message="seqsmith %(version)s")
def cli() -> None:
    pass


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes Tab complete commands and flags.

    \b
    Examples, for ~/.bashrc, ~/.zshrc and ~/.config/fish/config.fish:
      eval "$(seqsmith completion bash)"
      eval "$(seqsmith completion zsh)"
      seqsmith completion fish | source
    """
    _complete(f"{shell}_source")


def _complete(instruction: str) -> int:
    from click.shell_completion import shell_complete

    return shell_complete(cli, {}, "seqsmith", _COMPLETE, instruction)


for command in (train, check, generate, predict, score, embed, evaluate, info, export, serve, completion):
    cli.add_command(command)


def main() -> None:
    """Exits with 2 for a user's mistake, 1 for a run that failed, and 128 + N after signal N."""
    show_warnings_plainly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # whatever the locale
    try:
        if instruction := os.environ.get(_COMPLETE):
            with suppress(SeqsmithError):  # a mistake earlier in the line has no completions
                sys.exit(_complete(instruction))
            sys.exit(0)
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
