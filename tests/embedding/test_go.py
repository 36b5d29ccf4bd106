"""The Go package: its own tests, its example service beside Python, and the manual's example."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from embedding_kit import RELEASED, assert_same, cases, example_in, make
from native_builds import ROOT, run

import seqsmith

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")]


@pytest.fixture(scope="module", autouse=True)
def _built():
    make("go")  # which also runs `go vet` and `go test`


@contextmanager
def service(path):
    command = [ROOT / "build" / "go" / "example", path, "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(
                base_url=f"http://{process.stdout.readline().split()[-1]}", trust_env=False
            ) as client:
                yield client
        finally:
            process.kill()


def test_every_model_answers_as_in_python_to_the_bit(models):
    for path in models:
        with service(path) as client:
            for case in (own for own in cases(path, "bytes") if not own["settings"]):
                answer = client.post(f"/{case['method']}", json={"inputs": case["inputs"]})
                assert_same(answer.json()["results"], case["results"])


def test_the_service_streams_and_refuses():
    with service(RELEASED / "lm-lstm.safetensors") as client:
        assert len(client.get("/generate", params={"prompt": "the"}).text) == 500
        assert client.post("/score", json={"inputs": ["猫"]}).json()["warnings"]
        for route, body in (
            ("/predict", b'{"inputs": ["a"]}'),
            ("/score", b'{"inputs": [1]}'),
            ("/score", b"{"),
        ):
            assert client.post(route, content=body).status_code == 400


def test_the_manuals_example_runs_in_an_outside_module(tmp_path):
    model = shutil.copy(RELEASED / "seq2seq-lstm.safetensors", tmp_path / "g2p.safetensors")
    (tmp_path / "main.go").write_text(example_in("go"))
    paths = os.pathsep.join([os.environ["PATH"], str(ROOT / "build" / "tools" / "go" / "bin")])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": paths, "CGO_ENABLED": "1", "CC": "cc"}}
    run("go", "mod", "init", "outside", **options)
    run(
        "go",
        "mod",
        "edit",
        "-require=seqsmith@v0.0.0",
        f"-replace=seqsmith={ROOT / 'bindings' / 'go'}",
        **options,
    )
    assert run("go", "run", ".", **options) == seqsmith.load(model).predict("bonjour").output + "\n"
