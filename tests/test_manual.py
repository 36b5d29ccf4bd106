"""The manual: its how-tos run as written, its links lead somewhere, and its flags exist."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

import seqsmith
from seqsmith.cli import cli
from seqsmith.tasks import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
# Those of other programs, on pages that name the program.
FOREIGN_FLAGS = {
    "torchrun": {"--nnodes", "--node-rank", "--nproc-per-node", "--master-addr", "--max-restarts"},
    "uv pip": {"--excludes", "--system"},
    "tensorboard": {"--logdir"},
    "xcode-select": {"--install"},
}
# The steps that stand in for a how-to's --time, and what its model must then reach on its test file.
HOW_TOS = {
    "lm": (100, "towns", lambda scores: scores["loss"] < 1),
    "seq2seq": (300, "sounds", lambda scores: scores["sequence_error"] < 5),
    "tagger": (60, "orders", lambda scores: scores["f1"] > 95),
    "segmenter": (60, "words", lambda scores: scores["f1"] > 95),
    "classifier": (40, "tickets", lambda scores: scores["accuracy"] > 95),
    "ranker": (300, "faq", lambda scores: scores["mrr"] > 0.8),
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def run_block(language, code, folder):
    python = shlex.quote(sys.executable)
    programs = f'python() {{ {python} "$@"; }}; seqsmith() {{ python -m seqsmith "$@"; }}\n'
    commands = {
        "sh": ["bash", "-euo", "pipefail", "-c", programs + code],
        "python": [sys.executable, "-c", code],
    }
    return subprocess.run(
        commands[language],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )


@pytest.mark.parametrize(
    "task",
    [task if task == "classifier" else pytest.param(task, marks=pytest.mark.slow) for task in TASKS],
)
def test_a_how_to_runs_as_written_and_prints_what_it_shows(task, tmp_path):
    """A block of `text` is all that the block before it prints."""
    steps, name, is_good = HOW_TOS[task]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = None
    opening = text_of(ROOT / "docs" / f"{task}.md").split("\n## ")[1]
    assert opening.startswith("How-to\n")
    for language, code in FENCE.findall(opening):
        if language == "text":
            assert printed == code
            continue
        done = run_block(language, re.sub(r"--time \w+", f"--steps {steps}", code), tmp_path)
        assert done.returncode == 0, code + done.stderr
        assert "warning" not in (done.stdout + done.stderr).lower()
        printed = done.stdout
    (test_file,) = (tmp_path / "sample").glob(f"{'faq' if task == 'ranker' else name}-test.*")
    scores = seqsmith.load(tmp_path / f"{name}.safetensors", threads=1).evaluate(test_file)
    assert is_good(scores), scores


def test_the_sample_data_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "words.txt").write_text("mine")
    done = run_block("sh", f"python {shlex.quote(str(ROOT / 'examples' / 'sample_data.py'))} .", tmp_path)
    assert (done.returncode, "words.txt holds something else" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"words.txt": "mine"}


def test_the_reference_of_settings_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "settings_reference.py"))
    assert text_of(script["PAGE"]) == script["reference"](), "run scripts/settings_reference.py"


def subcommands(command):
    if not isinstance(command, click.Group):
        return {}
    context = click.Context(command)
    return {name: command.get_command(context, name) for name in command.list_commands(context)}


def flags_of(command):
    own = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    return own.union(*map(flags_of, subcommands(command).values()))


def test_the_reference_lists_every_flag():
    listed = set(re.findall(r"^\| `(--[\w-]+)`", text_of(ROOT / "docs" / "settings.md"), re.MULTILINE))
    flags = {name for name in flags_of(cli) if name.startswith("--")} - {"--version"}
    assert {name for name in flags - listed if name.replace("--no-", "--") not in listed} == set()


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.+)", FENCE.sub("", text_of(page)), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]|\]\(.*?\)", "", title.lower()).replace(" ", "-") for title in titles)
    return {
        f"{slug}-{number}" if number else slug for slug, count in slugs.items() for number in range(count)
    }


def local_links(page):
    """Each one's file and anchor."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text_of(page)))
    for target in re.findall(r"\]\(([^)\s]+)", prose):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in local_links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_can_be_reached_from_the_readme():
    reached, pending = set(), [PAGES[0]]
    while pending:
        reached.add(page := pending.pop())
        pending += {path for path, _ in local_links(page) if path in PAGES} - reached
    assert set(PAGES) - reached == set()


@every_page
def test_the_flags_that_a_page_mentions_exist(page):
    text, known = text_of(page), flags_of(cli) | {"--help"}
    mentioned = set(FLAG.findall(re.sub(r"\]\([^)]*\)", "", text)))
    for program, flags in FOREIGN_FLAGS.items():
        known |= flags if program in text else set()
    for folder in ("benchmarks", "examples", "scripts", "tests/fuzz"):
        if re.search(rf"{folder}[/.]\w|-m {folder}", text):
            for source in (ROOT / folder).rglob("*.py"):
                known.update(re.findall(r'"(--[a-z][a-z0-9-]*)"', text_of(source)))
                for ending in re.findall(r'f"--{\w+}(-[a-z-]+)"', text_of(source)):  # made in a loop
                    known.update(name for name in mentioned if name.endswith(ending))
    assert mentioned - known == set()


@every_page
def test_the_commands_that_a_page_shows_are_understood(page):
    blocks = "".join(code for language, code in FENCE.findall(text_of(page)) if language in ("sh", ""))
    pattern = r"""(?:^|\| |-m )seqsmith ((?:"[^"\n]*"|'[^'\n]*'|[^|<>&\n])+)"""
    for line in re.findall(pattern, blocks.replace("\\\n", " "), re.MULTILINE):
        command, words = cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and not words[0].startswith("-"):
            command = subcommands(command)[words.pop(0)]
        if not {"--help", "--version"} & set(words):
            command.make_context(line, words)


def test_the_benchmarks_still_find_what_they_import():
    program = "from benchmarks import __main__, gpu, harness, soak; harness.print_hardware()"
    subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        check=True,
    )
