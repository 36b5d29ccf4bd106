"""Schemathesis holds a real server to its OpenAPI description."""

import subprocess
import sys

import pytest
from serving_kit import MODELS, serving

# Names drawn at random would all get 404, and reach no model.
HOOKS = f"""
import zlib
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and isinstance(case.body.get("model"), str):
        names = ["lm"] if case.path in ("/v1/completions", "/v1/embeddings") else {list(MODELS)}
        case.body = case.body | {{"model": names[zlib.crc32(ascii(case.body).encode()) % len(names)]}}
        if case.path == "/v1/completions" and zlib.crc32(ascii(case.body).encode()) % 2:
            case.body = {{"stream": True}} | case.body  # which is seldom drawn

@schemathesis.check
def only_a_model_refuses_what_fits_the_schema(context, response, case):
    if case.meta.generation.mode.is_positive and response.status_code == 400:
        assert response.json()["error"]["code"] != "malformed_request", response.text
"""


def fuzz(folder, server, *arguments):
    options = ["--seed", "1", "--workers", "1", "--generation-database", "none", "--no-color"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    done = subprocess.run(
        [*command, "-H", "Authorization: Bearer k", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def keyed(tmp_path):
    with serving(tmp_path, *(f"{name}={path}" for name, path in MODELS.items()), key="k") as server:
        yield server


@pytest.mark.parametrize("examples", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_generated_requests_reach_the_models(tmp_path, keyed, examples):
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "schemathesis.toml").write_text(
        'hooks = "hooks"\n[checks.positive_data_acceptance]\nexpected-statuses = [200, 400, 404]\n'
    )
    fuzz(tmp_path, keyed, "--phases", "coverage,fuzzing", "--max-examples", str(examples))
    for route in ("completions", "embeddings", "predict", "score"):
        assert keyed.metric("requests_total", route=f"/v1/{route}", status="200")


@pytest.mark.slow
def test_with_no_configuration(tmp_path, keyed):
    fuzz(tmp_path, keyed)
