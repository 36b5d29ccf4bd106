"""The dependency lists, and what Seqsmith does when a part of them is missing. Nothing is built here."""

import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import seqsmith
from seqsmith.installation import OLDEST_TORCH

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
DEPENDENCIES = {line.name: line for line in map(Requirement, PROJECT["project"]["dependencies"])}
TRAINING_ONLY = set(PROJECT["tool"]["seqsmith-runtime"]["training-only"])
MODEL = ROOT / "tests" / "fixtures" / "format-1" / "run"


def test_the_dependencies_are_what_the_sources_import():
    providers = metadata.packages_distributions()
    anywhere, outside_training = set(), set()
    for path in (ROOT / "src" / "seqsmith").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"seqsmith"}
        packages = {canonicalize_name(providers[module][0]) for module in modules}
        anywhere |= packages
        part = path.relative_to(ROOT / "src" / "seqsmith").parts[0].removesuffix(".py")
        if part not in ("custom", "nn", "tasks", "training", "working"):
            outside_training |= packages
    indirect = {"defusedxml", "uvloop"}  # openpyxl and uvicorn find these by themselves
    assert anywhere == DEPENDENCIES.keys() - indirect
    assert anywhere - outside_training == TRAINING_ONLY
    assert str(DEPENDENCIES["torch"].specifier) == ">={}.{}".format(*OLDEST_TORCH)


def pretend_installed(folder, name, version, *fields):
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields]
    (info / "METADATA").write_text("\n".join(lines) + "\n", "utf-8")
    return info


def test_the_slim_wheel_is_the_full_one_with_training_as_an_extra(tmp_path):
    fields = [f"Requires-Dist: {line}" for line in DEPENDENCIES.values()]
    fields += ["Provides-Extra: dev", 'Requires-Dist: pytest; extra == "dev"', "", "Name: café"]
    info = pretend_installed(tmp_path / "tree", "seqsmith", "1.0", *fields)
    (info / "WHEEL").write_text("Wheel-Version: 1.0\nTag: cp311-cp311-win_amd64\n")
    (info.parent / "core.pyd").write_bytes(b"\0\r\n")
    subprocess.run([sys.executable, "-m", "wheel", "pack", "tree"], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, ROOT / "scripts/runtime_wheel.py", *tmp_path.glob("*.whl")], check=True)

    with zipfile.ZipFile(tmp_path / "seqsmith_runtime-1.0-cp311-cp311-win_amd64.whl") as wheel:
        assert wheel.read("core.pyd") == b"\0\r\n"
        slim = metadata.PathDistribution(zipfile.Path(wheel, "seqsmith_runtime-1.0.dist-info/"))
        assert (slim.name, slim.metadata.get_all("Provides-Extra")) == ("seqsmith-runtime", ["train"])
        assert slim.metadata["Description"] == "Name: café\n"
        assert set(slim.requires) == {
            f'{line}; extra == "train"' if name in TRAINING_ONLY else str(line)
            for name, line in DEPENDENCIES.items()
        }


@pytest.fixture(params=["not installed", "too old (2.9.1+cpu)"])
def torch_problem(request, tmp_path, monkeypatch):
    if request.param == "not installed":
        monkeypatch.setitem(sys.modules, "torch", None)
    else:
        pretend_installed(tmp_path, "torch", "2.9.1+cpu")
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


def test_the_slim_package_beside_pytorch_names_only_what_is_still_missing(tmp_path, monkeypatch, out):
    extra = (f'Requires-Dist: {name}>=1; extra == "train"' for name in ("torch", "rich", "not-there"))
    pretend_installed(tmp_path, "seqsmith-runtime", "1.0", *extra)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(seqsmith.SeqsmithError, match='`pip install "not-there>=1"`'):
        seqsmith.train("lm", ["some text"], out=out)


def test_info_needs_no_pytorch_and_warns_if_both_packages_are_installed(command_line, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    environment = {"PYTHONPATH": str(site)}
    done = command_line("info", "--json", environment=environment)
    found = json.loads(done.stdout)
    assert (found["packages"], found["torch"], found["devices"]) == (["seqsmith"], None, ["cpu"])
    assert not done.stderr

    pretend_installed(site, "seqsmith-runtime", "1.0")
    for arguments in ([], [MODEL]):
        warning = command_line("info", *arguments, environment=environment).stderr
        assert warning.startswith("warning: seqsmith and seqsmith-runtime are both installed")
