"""Help and shell completion."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig

import click
import pytest

from seqsmith.cli import cli


def leaves(command=cli, path=()):
    if not isinstance(command, click.Group):
        return [path]
    inner = {name: command.get_command(None, name) for name in command.list_commands(None)}
    return [found for name in inner for found in leaves(inner[name], (*path, name))]


def parse(arguments):
    """The path of the command that a line names. Raises if the command would refuse its arguments."""
    command, path = cli, ()
    while isinstance(command, click.Group):
        path += (arguments[len(path)],)
        command = command.get_command(None, path[-1])
    command.make_context(path[-1], arguments[len(path) :])
    return path


def help_of(path, capsys):
    with pytest.raises(click.exceptions.Exit), cli.make_context("seqsmith", [*path, "--help"]) as context:
        cli.invoke(context)
    return capsys.readouterr().out


def test_help_lists_a_tasks_own_settings_before_the_shared_ones(capsys):
    shown = help_of(["train", "tagger"], capsys)
    marks = ["--out RUN", "Settings of tagger:", "--vectors FILE", "Settings of every task:", "--from MODEL"]
    assert sorted(marks, key=shown.index) == marks
    assert "Options:\n  --valid" in shown


@pytest.mark.parametrize("path", [(), ("train",), ("check",), *leaves()], ids=" ".join)
def test_every_help_has_an_example_that_parses(path, capsys):
    section = re.search(r"^ +Examples?\b.*:\n((?:.+\n)+)", help_of(path, capsys), re.MULTILINE)
    assert section
    examples = re.findall(r"""seqsmith ((?:"[^"\n]*"|'[^'\n]*'|[^|)<>\n])+)""", section[1])
    shown = [parse(shlex.split(example, comments=True)) for example in examples]
    assert any(found[: len(path)] == path for found in shown)


# Each loads the script as the help says, and completes the line in $LINE.
DRIVERS = {
    "bash": """eval "$(seqsmith completion bash)"
        read -ra COMP_WORDS <<< "$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        [[ $(complete -p seqsmith) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" seqsmith
        printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """autoload -U compinit; compinit -uD; eval "$(seqsmith completion zsh)"
        _describe() { print -l -- ${${(P)3}%%:*} }
        words=(${=LINE}); CURRENT=$#words; $_comps[seqsmith]""",
    "fish": """seqsmith completion fish | source; complete --do-complete "$LINE" | cut -f 1""",
}


@pytest.mark.parametrize("shell", DRIVERS)
@pytest.mark.parametrize(
    ("line", "completions"),
    [("seqsmith gen", ["generate"]), ("seqsmith train lm input.txt --hid", ["--hidden"])],
)
def test_a_real_shell_completes_commands_and_flags(shell, line, completions, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        [shell, "-c", DRIVERS[shell]],
        env={"PATH": path, "HOME": str(tmp_path), "LINE": line},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (done.stdout.split(), done.stderr) == (completions, "")


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("seqsmith train se", "plain,segmenter plain,seq2seq"),
        ("seqsmith predict ru", "file,ru"),
        ("seqsmith train lm input.txt --from ru", "file,ru"),
        ("seqsmith train nonsense --o", ""),
        ("seqsmith generate model --nonsense --prom", "plain,--prompt"),
    ],
)
def test_completing_runs_nothing_and_never_complains(command_line, line, answer):
    asking = {"_SEQSMITH_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = command_line(environment=asking)
    assert (done.stdout.split(), done.stderr) == (answer.split(), "")
