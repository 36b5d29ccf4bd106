"""`seqsmith completion`, and the answers to a shell that asks for completions."""

import os
import sys
from contextlib import suppress

import click

from seqsmith.cli.options import Command
from seqsmith.errors import SeqsmithError

_VARIABLE = "_SEQSMITH_COMPLETE"


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and flags.

    \b
    Examples, for ~/.bashrc, ~/.zshrc and ~/.config/fish/config.fish:
      eval "$(seqsmith completion bash)"
      eval "$(seqsmith completion zsh)"
      seqsmith completion fish | source
    """
    _answer(context.find_root().command, f"{shell}_source")


def complete_if_asked(root: click.Command) -> None:
    """The script runs the program with a variable set. Then this answers, and exits."""
    if instruction := os.environ.get(_VARIABLE):
        with suppress(SeqsmithError):  # a mistake earlier in the line has no completions
            sys.exit(_answer(root, instruction))
        sys.exit(0)


def _answer(root: click.Command, instruction: str) -> int:
    from click.shell_completion import shell_complete

    return shell_complete(root, {}, "seqsmith", _VARIABLE, instruction)
