"""Builds the package and installs it as a user would. These tests need a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import onnxruntime
import pytest
import uv
from installation_kit import Environment, clean_variables, run

import seqsmith

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "fixtures" / "format-1"
LABELLERS = ["tagger", "segmenter", "classifier", "ranker"]
MODELS = {
    "lm": RELEASED / "run",
    **{name: RELEASED / "seq2seq" / f"{name}.safetensors" for name in ("recurrent", "transformer", "image")},
    **{name: RELEASED / "labelling" / f"{name}.safetensors" for name in LABELLERS},
}
TRAIN = ("train", "lm", "text.txt", "--out", "run", "--steps", 150, "--hidden", 32, "--threads", 1)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def built(repository):
    run("make", "dist", f"PYTHON={sys.executable}", cwd=repository)
    patterns = {"sdist": "seqsmith-*.tar.gz", "wheel": "seqsmith-*.whl"}
    return {kind: next((repository / "dist").glob(pattern)) for kind, pattern in patterns.items()}


@pytest.fixture(scope="module")
def deployed(built, tmp_path_factory):
    """Installed by the very line that the docs give for leaving PyTorch out."""
    environment = Environment(tmp_path_factory.mktemp("deployed"))
    (line,) = re.findall(r"^echo torch .*", (ROOT / "docs" / "deploying.md").read_text("utf-8"), re.MULTILINE)
    variables = {
        "VIRTUAL_ENV": str(environment.programs.parent),
        "PATH": os.pathsep.join([str(Path(uv.find_uv_bin()).parent), os.environ["PATH"]]),
    }
    run("sh", "-c", line, cwd=built["wheel"].parent, variables=variables)
    return environment


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path)


def check_that_it_trains_and_generates(environment):
    (environment.folder / "text.txt").write_text("one two three four five\n" * 200)
    environment.seqsmith(*TRAIN)
    done = environment.seqsmith("generate", "run", "--prompt", "one two", "--temperature", 0, "--length", 16)
    assert "three four five" in done.stdout
    assert "<polyline" in (environment.folder / "run" / "report.html").read_text("utf-8")
    assert environment.seqsmith("--version").stdout == f"seqsmith {seqsmith.__version__}\n"
    place = environment.python("from seqsmith import _core; print(_core.__file__)").stdout
    assert Path(place.strip()).is_relative_to(environment.packages)


def test_the_wheel_holds_every_file_of_the_package_and_no_other(built, repository):
    sources = set(run("git", "ls-files", "seqsmith", cwd=repository / "src").stdout.splitlines())
    assert "seqsmith/server/static/index.html" in sources
    with zipfile.ZipFile(built["wheel"]) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name and name[-1] != "/"}
    (core,) = files - sources
    assert core.startswith("seqsmith/_core.")
    assert sources <= files


def test_from_the_wheel(built, fresh):
    fresh.install_on_borrowed_dependencies(built["wheel"], variables={"CXX": "none"})
    check_that_it_trains_and_generates(fresh)


def test_from_the_sdist_with_clang(built, fresh):
    if not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    strict = "--config-settings=cmake.define.SEQSMITH_WERROR=ON"
    done = fresh.install_on_borrowed_dependencies(built["sdist"], strict, "-v", variables={"CXX": "clang++"})
    assert "compiler identification is Clang" in done.stdout + done.stderr
    check_that_it_trains_and_generates(fresh)


def test_from_a_git_url(repository, fresh):
    fresh.install_on_borrowed_dependencies(f"git+{repository.as_uri()}")
    check_that_it_trains_and_generates(fresh)


def test_a_missing_compiler_is_named_with_its_remedy(built, fresh):
    done = fresh.pip("install", "--no-deps", built["sdist"], status=1, variables={"CXX": "no-such-c++"})
    assert "No working C++ compiler was found" in done.stderr
    assert "apt install g++" in done.stderr


def test_an_old_compiler_is_refused_before_it_fails(built, fresh):
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    old = fresh.folder / "old-c++"
    old.write_text('#!/bin/sh\nexec g++ -U__GNUC__ -D__GNUC__=11 "$@"\n')
    old.chmod(0o755)
    done = fresh.pip("install", "--no-deps", built["sdist"], status=1, variables={"CXX": str(old)})
    assert re.search(r"is GNU 11\.\S+ which is too old\. Install GCC 12\+", " ".join(done.stderr.split()))


def test_a_deployment_brings_no_pytorch(deployed):
    assert not [*deployed.packages.glob("torch*"), *deployed.packages.glob("nvidia")]  # CUDA's libraries
    assert json.loads(deployed.seqsmith("info", "--json").stdout)["torch"] is None


def test_a_deployment_runs_a_language_model(deployed):
    model, text = seqsmith.load(MODELS["lm"]), RELEASED / "text.txt"
    done = deployed.seqsmith("generate", MODELS["lm"], "--length", 40, "--seed", 1, "--device", "auto")
    assert done.stdout.strip() == model.generate(length=40, seed=1).strip()
    scored = json.loads(deployed.seqsmith("score", MODELS["lm"], "--json", stdin="the café").stdout)
    assert scored["logprob"] == pytest.approx(model.score("the café").logprob, abs=1e-4)
    assert json.loads(deployed.seqsmith("eval", MODELS["lm"], text, "--json").stdout)["loss"] > 0


def released_case(name):
    """An input, and the output that it had when the model was released."""
    then = json.loads((MODELS[name].parent / "expected.json").read_bytes())[name]
    if name in LABELLERS:
        output = then["result"]["output"]
        return then["input"], pytest.approx(output, abs=1e-4) if name == "ranker" else output
    return MODELS[name].parent / then["source"] if name == "image" else then["source"], then["outputs"][0]


@pytest.mark.parametrize("name", list(MODELS)[1:])
def test_a_deployment_predicts_with_every_other_task(deployed, name):
    line, output = released_case(name)
    flags = ["--json", *["--tokenized"] * (name == "tagger")]
    done = deployed.seqsmith("predict", MODELS[name], *flags, stdin=f"{line}\n")
    assert json.loads(done.stdout)["output"] == output


def test_a_deployment_evaluates_a_translator(deployed):
    (deployed.folder / "pairs.tsv").write_text("{}\t{}\n".format(*released_case("recurrent")) * 3, "utf-8")
    found = json.loads(deployed.seqsmith("eval", MODELS["recurrent"], "pairs.tsv", "--json").stdout)
    assert (found["chrf"], found["sequence_error"]) == (100, 0)


@pytest.mark.parametrize("name", ["lm", "transformer", "tagger"])
def test_a_deployment_exports(deployed, name):
    deployed.seqsmith("export", MODELS[name], "--int8", "--out", f"{name}.safetensors")
    assert json.loads(deployed.seqsmith("info", f"{name}.safetensors", "--json").stdout)["weights"] == "int8"
    deployed.seqsmith("export", MODELS[name], "--onnx", "--out", f"{name}/model.onnx")
    graphs = list((deployed.folder / name).glob("*.onnx"))
    assert graphs
    assert all(onnxruntime.InferenceSession(graph).get_outputs() for graph in graphs)


def test_a_deployment_serves_models_and_the_playground(deployed):
    command = [deployed.programs / "seqsmith", "serve", MODELS["lm"], MODELS["tagger"], "--port", "0"]
    with subprocess.Popen(
        command, cwd=deployed.folder, env=clean_variables(), stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            greeting = server.stderr.readline()
            assert " at http://127.0.0.1:" in greeting, greeting + server.communicate(timeout=60)[1]
            with httpx.Client(base_url=greeting.split()[-1], timeout=60, trust_env=False) as client:
                asked = {"model": "run", "prompt": "the", "max_tokens": 20, "seed": 1}
                text = client.post("/v1/completions", json=asked).json()["choices"][0]["text"]
                assert text == seqsmith.load(MODELS["lm"]).generate("the", length=20, seed=1)
                line, tags = released_case("tagger")
                answer = client.post("/v1/predict", json={"model": "tagger", "inputs": [line.split()]}).json()
                assert answer["results"][0]["output"] == tags
                page = client.get("/").raise_for_status().text
                parts = re.findall(r'(?:src|href)="/?(static/[^"]+)"', page)
                assert {client.get(part).status_code for part in parts} == {200}
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_deployment_says_what_to_install(deployed):
    remedy = 'needs PyTorch, which is not installed. Run `pip install "torch>=2.11"`'
    assert remedy in deployed.seqsmith(*TRAIN, status=2).stderr
    assert not (deployed.folder / "run").exists()
    done = deployed.python("import seqsmith; seqsmith.train('lm', ['text'], out='run')", status=1)
    assert remedy in done.stderr.partition("SeqsmithError: ")[2]
    done = deployed.seqsmith("generate", MODELS["lm"], "--device", "cuda", status=2)
    assert '`pip install "torch>=2.11"`, or use --device cpu' in done.stderr
