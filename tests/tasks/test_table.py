"""A task is one folder and one row of the table, and nothing else knows its name."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from serving_kit import Server, refusal

import seqsmith
from seqsmith.tasks import TASKS

SOURCE = Path(seqsmith.__file__).parent
WITH_A_SEVENTH_TASK = [
    sys.executable,
    "-c",
    "from seqsmith.tasks import TASKS; from toy_task.interface import AdderInterface\n"
    "TASKS['adder'] = AdderInterface\n"
    "from seqsmith.cli import main; main()",
]


def test_a_seventh_task_is_trained_reported_used_and_served(tmp_path):
    where = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(Path(__file__).parent)}}

    def run(*arguments, stdin=""):
        done = subprocess.run(
            [*WITH_A_SEVENTH_TASK, *arguments], input=stdin, capture_output=True, text=True, **where
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "sums.txt").write_text("a:1\nb:2\nab:3\naab:4\n")
    assert "--separator" in run("train", "adder", "--help")
    run("train", "adder", "sums.txt", "--separator", ":", "--out", "run", "--steps", "200", "--threads", "1")
    assert "the worst sum" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    run("export", "run", "--out", "sums.safetensors")
    assert run("predict", "sums.safetensors", "--digits", "1", stdin="abb\nbbb\n") == "5.0\n6.0\n"

    with (
        (log := tmp_path / "log").open("w") as file,
        subprocess.Popen(
            [*WITH_A_SEVENTH_TASK, "serve", "run", "--port", "0"], stderr=file, **where
        ) as process,
    ):
        try:
            server = Server(process, log, "")
            assert server.ask("predict", "run", inputs=["aaab"], digits=1)["results"] == [{"output": 5}]
            assert "beam does not apply" in refusal(server.post("predict", "run", inputs=["a"], beam=2))
            assert "/v1/predict" in refusal(server.post("completions", "run"), code="wrong_task")
            assert server.http.get("/v1/models/run").json()["task"] == "adder"
        finally:
            process.kill()


def strings_in(path):
    """Without docstrings, which may give examples."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


@pytest.mark.parametrize("task", TASKS)
def test_only_its_folder_and_the_table_name_a_task(task):
    allowed = (SOURCE / "tasks" / task, SOURCE / "tasks" / "__init__.py")
    naming = [
        (str(path.relative_to(SOURCE)), text)
        for path in SOURCE.rglob("*.py")
        if not any(map(path.is_relative_to, allowed))
        for text in strings_in(path)
        if text == task or re.search(rf"tasks\.{task}\b", text)
    ]
    assert naming == []
