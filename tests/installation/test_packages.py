"""The dependency list, and what Seqsmith does without PyTorch. Nothing is built here."""

import ast
import json
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import seqsmith
from seqsmith.machine import OLDEST_TORCH

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
DEPENDENCIES = {line.name: line for line in map(Requirement, PROJECT["project"]["dependencies"])}
MODEL = ROOT / "tests" / "fixtures" / "format-1" / "run"


def test_the_dependencies_are_what_the_sources_import():
    providers = metadata.packages_distributions()
    imported = set()
    for path in (ROOT / "src" / "seqsmith").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"seqsmith"}
        imported |= {canonicalize_name(providers[module][0]) for module in modules}
    indirect = {"nvidia-ml-py", "defusedxml", "httptools", "uvloop"}  # the others find these by themselves
    assert imported == DEPENDENCIES.keys() - indirect
    assert str(DEPENDENCIES["torch"].specifier) == ">={}.{}".format(*OLDEST_TORCH)


@pytest.fixture(params=["not installed", "too old (2.9.1+cpu)"])
def torch_problem(request, tmp_path, monkeypatch):
    if request.param == "not installed":
        monkeypatch.setitem(sys.modules, "torch", None)
    else:
        (tmp_path / "torch-2.9.1.dist-info").mkdir()
        (tmp_path / "torch-2.9.1.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.9.1+cpu\n")
        monkeypatch.syspath_prepend(tmp_path)
    return re.escape(f'PyTorch, which is {request.param}. Run `pip install "torch>=2.11"`')


@pytest.mark.parametrize("processes", [1, 2])
def test_training_without_pytorch_says_what_to_install_and_writes_nothing(torch_problem, out, processes):
    with pytest.raises(seqsmith.SeqsmithError, match=f"training needs {torch_problem}"):
        seqsmith.train("lm", ["some text"], out=out, processes=processes)
    assert not out.exists()


def test_without_pytorch_a_gpu_is_refused_and_auto_is_the_cpu(torch_problem):
    with pytest.raises(seqsmith.DeviceError, match=f"--device cuda needs {torch_problem}"):
        seqsmith.load(MODEL, device="cuda")
    assert seqsmith.load(MODEL, device="auto").score("the") == seqsmith.load(MODEL).score("the")


def test_info_needs_no_pytorch(command_line, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    done = command_line("info", "--json", environment={"PYTHONPATH": str(site)})
    found = json.loads(done.stdout)
    assert (found["torch"], found["devices"], done.stderr) == (None, ["cpu"], "")
