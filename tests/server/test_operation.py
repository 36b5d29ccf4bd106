"""The server as a service: its key, queue, clients who leave or stall, signals, and replaced files."""

import http.client
import json
import platform
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from click.testing import CliRunner
from fastapi import FastAPI
from fastapi.testclient import TestClient
from serving_kit import MODELS, RELEASED, refusal, serving, until

import seqsmith
from seqsmith.cli.commands import serve
from seqsmith.server import create_app, running
from seqsmith.server.registry import name_models

ENDLESS = {"model": "lm", "max_tokens": 10**12}
UNLIMITED = [word for limit in ("tokens", "work", "numbers") for word in (f"--max-{limit}", 10**15)]
TIGHT = [f"lm={MODELS['lm']}", "--workers", 1, "--queue", 1, *UNLIMITED]


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """One worker, two places, a key, and no limit on a request's work."""
    with serving(tmp_path_factory.mktemp("tight"), *TIGHT, "--max-body", 1000, key="secret") as server:
        yield server


def places_taken(server, count):
    until(lambda: server.metric("requests_in_progress") == count)


def test_the_key(tight):
    for given in ("", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "secret", b"Bearer \xe9"):
        for route in ("/v1/models", "/v1/models/lm", "/metrics", "/v1/completions", "/elsewhere"):
            refusal(tight.http.get(route, headers={"Authorization": given}), 401, "invalid_api_key")
    assert tight.http.get("/v1/models", headers={"Authorization": "bearer secret"}).status_code == 200
    for route in ("/", "/healthz", "/openapi.json"):
        assert tight.http.get(route, headers={"Authorization": ""}).status_code == 200
    assert "secret" not in tight.log


@pytest.mark.parametrize(
    ("address", "key", "flags", "listens"),
    [
        ("0.0.0.0", "", [], False),
        ("::", " ", [], False),
        ("0.0.0.0", "k", [], True),
        ("0.0.0.0", "", ["--keyless"], True),
        ("127.0.0.1", "", [], True),
        ("::1", "", [], True),
    ],
)
def test_an_open_address_needs_a_key(monkeypatch, address, key, flags, listens):
    listen = MagicMock()  # a test opens no port to the network
    listen.return_value.__enter__.return_value.getsockname.return_value = address, 8000
    monkeypatch.setattr(socket, "create_server", listen)
    monkeypatch.setattr(running, "uvicorn", MagicMock())
    monkeypatch.setattr(sys, "setswitchinterval", MagicMock())
    monkeypatch.setenv("SEQSMITH_API_KEY", key)
    result = CliRunner().invoke(serve, [str(MODELS["lm"]), "--host", address, *flags])
    assert listen.called == listens
    assert result.exit_code == 0 if listens else "Set SEQSMITH_API_KEY" in str(result.exception)


def test_large_bodies(tight):
    with tight.begin("score", {"inputs": ["a" * 2000]}, missing=2000) as connection:  # refused unread
        assert b" 413 " in connection.recv(100)
    chunked = tight.http.post("/v1/score", content=iter([b" " * 600] * 2))
    assert "--max-body" in refusal(chunked, 413)
    parts = iter([b'{"model": "lm", ', b'"inputs": []}'])
    assert tight.http.post(
        "/v1/score", content=parts, headers={"Content-Type": "application/json"}
    ).is_success


@pytest.mark.parametrize("stream", [False, True])
def test_long_requests_share_a_worker_fill_the_queue_and_end_with_their_clients(tight, stream):
    left = tight.metric("requests_total", status="499")
    with tight.begin("completions", ENDLESS | {"stream": stream}):
        places_taken(tight, 1)
        assert len(tight.ask("completions", "lm")["choices"][0]["text"]) == 16
        with tight.begin("completions", ENDLESS | {"stream": stream}):
            places_taken(tight, 2)
            refused = tight.post("score", "lm", inputs=["a"])
            refusal(refused, 429, "queue_full")
            assert refused.headers["Retry-After"] == "1"
            assert tight.http.get("/healthz").json() == {"status": "ok"}
            assert tight.http.head("/healthz").status_code == 200
    places_taken(tight, 0)
    assert tight.metric("requests_total", status="499") == left + 2
    tight.ask("score", "lm", inputs=["a"])  # behind any last turn, on the one worker
    written = tight.metric("generated_symbols_total")
    tight.ask("completions", "lm", max_tokens=5000)
    assert tight.metric("generated_symbols_total") == written + 5000


def test_clients_who_stall_lose_their_place(tmp_path):
    with serving(tmp_path, *TIGHT, "--client-timeout", 0.3) as server:
        with server.begin("completions", ENDLESS, missing=1) as connection:
            assert b" 408 " in connection.recv(100)
        large = {"logprobs": 20, "n": 16}
        for count, fields in enumerate([{"stream": True}, {"max_tokens": 2000}], start=1):
            with server.begin("completions", ENDLESS | large | fields):
                until(lambda count=count: server.metric("requests_total", status="499") == count)
                places_taken(server, 0)


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and malloc_trim")
def test_a_burst_of_the_largest_requests_takes_little_memory_and_gives_it_back(tmp_path):
    def megabytes(name):
        lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1000

    penalised = {"prompt": "a" * 8000, "n": 1024, "repetition_penalty": 1.1, "repetition_window": 4096}
    with serving(tmp_path, f"lm={MODELS['lm']}", "--workers", 2) as server, ThreadPoolExecutor(8) as pool:
        server.ask("completions", "lm", logprobs=1)
        before = megabytes("VmRSS")
        for fields in (penalised, {"n": 100, "max_tokens": 100, "logprobs": 20}):
            list(pool.map(lambda own: server.ask("completions", "lm", **own)["usage"], [fields] * 8))
        assert megabytes("VmHWM") < before + 150
        until(lambda: megabytes("VmRSS") < before + 25)


def test_requests_run_at_the_same_moment(monkeypatch):
    both, score = threading.Barrier(2, timeout=60), seqsmith.LanguageModel.score
    monkeypatch.setattr(seqsmith.LanguageModel, "score", lambda *given: (both.wait(), score(*given))[1])
    with TestClient(create_app({"lm": MODELS["lm"]}, workers=2)) as client, ThreadPoolExecutor() as pool:
        answers = pool.map(
            lambda text: client.post("/v1/score", json={"model": "lm", "inputs": [text]}), "ab"
        )
        assert [answer.status_code for answer in answers] == [200, 200]


def test_a_fault_is_logged_and_not_shown(monkeypatch, caplog):
    monkeypatch.setattr(seqsmith.LanguageModel, "score", lambda *given: {}["private"])
    client = TestClient(create_app({"lm": MODELS["lm"]}, workers=1, queue=0, watch=0))
    for _ in range(2):  # the first gives its place back
        assert "private" not in refusal(client.post("/v1/score", json={"model": "lm", "inputs": ["a"]}), 500)
    assert "private" in caplog.text


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sigterm_drains(tmp_path, models):
    asked = {"model": "lm", "max_tokens": 5000, "seed": 1}
    with serving(tmp_path, *TIGHT) as server, server.begin("completions", asked, missing=1) as connection:
        server.ask("score", "lm", inputs=["a"])  # by now, the server has read what came before
        server.process.send_signal(signal.SIGTERM)
        until(lambda: not is_listening(server.port))
        connection.sendall(b"}")
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert json.load(response)["choices"][0]["text"] == models["lm"].generate(length=5000, seed=1)
        assert server.process.wait(60) == 0


def test_a_drain_has_an_end(tmp_path):
    with (
        serving(tmp_path, *TIGHT, "--drain", 0.1) as server,
        server.begin("completions", ENDLESS) as connection,
    ):
        places_taken(server, 1)
        server.process.send_signal(signal.SIGTERM)
        assert b" 503 " in connection.recv(100)
        assert server.process.wait(60) == 0


def test_a_replaced_file_is_picked_up_and_a_damaged_one_refused(tmp_path, random_model_file):
    path, old, new = tmp_path / "lm.safetensors", random_model_file("\nab"), random_model_file("\nxy")
    old_text, new_text = (seqsmith.LanguageModel(file).generate(length=16, seed=0) for file in (old, new))
    old.write(path)
    with serving(tmp_path, path, "--watch", 0.02) as server, ThreadPoolExecutor() as pool:

        def text():
            return server.ask("completions", "lm", seed=0)["choices"][0]["text"]

        def keep_asking():
            return {text() for _ in iter(done.is_set, True)}

        done = threading.Event()
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            content = new.to_bytes()
            for spoil, cause in (
                (lambda: path.write_bytes(content[:-9]), "cut short"),
                (lambda: path.write_bytes(content[:-1] + bytes([content[-1] ^ 1])), "checksum"),
                (lambda: shutil.copy(MODELS["tagger"], path), "is now a tagger"),
                (path.unlink, "there is no model"),
            ):
                spoil()
                until(lambda cause=cause: cause in server.log)
                assert text() == old_text
            new.write(path)
            until(lambda: text() == new_text)
            path.write_bytes(old.to_bytes())  # in place, as `cp` does
            until(lambda: text() == old_text)
        finally:
            done.set()
        assert set().union(*(client.result() for client in clients)) <= {old_text, new_text}
        assert server.metric("reloads_total", outcome="refused") >= 4
        assert server.log.count("there is no model") == 1


def test_no_request_adds_a_label_of_its_own(server):
    for number in range(3):
        refusal(server.http.get(f"/odd{number}"), 404)
        refusal(server.http.get(f"/v1/models/odd{number}"), 404)
        refusal(server.post("score", f"odd{number}", inputs=["a"]), 404)
    before = (
        server.metric("request_seconds_count", route="/v1/score"),
        server.metric("inputs_total", model="lm"),
    )
    server.ask("score", "lm", inputs=["a", "b"])
    assert server.metric("request_seconds_count", route="/v1/score") == before[0] + 1
    assert server.metric("inputs_total", model="lm") == before[1] + 2
    assert not [sample for sample in server.samples() if "odd" in str(sample.labels)]


def test_pages_load_nothing_from_elsewhere(server):
    assert "default-src 'none'" in server.http.get("/").headers["Content-Security-Policy"]
    for route in ("/docs", "/redoc"):
        refusal(server.http.get(route), 404)


def test_the_app_can_be_mounted_and_imports_no_pytorch():
    outer = FastAPI()
    outer.mount("/inner", create_app([MODELS["tagger"]], api_key="k", max_body=50, watch=0))
    client, key = TestClient(outer), {"Authorization": "Bearer k"}
    assert client.get("/inner/healthz").is_success
    refusal(client.get("/inner/v1/models"), 401)
    assert client.post("/inner/v1/predict", json={"model": "tagger", "inputs": ["a"]}, headers=key).is_success
    refusal(client.post("/inner/v1/predict", content=b" " * 51, headers=key), 413)
    script = "import sys, seqsmith.server as s; s.create_app(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, *MODELS.values()], check=True)


def test_an_output_stops_at_the_servers_limit(models):
    client = TestClient(create_app(MODELS["recurrent"], max_tokens=2, watch=0))
    answer = client.post("/v1/predict", json={"model": "recurrent", "inputs": ["abc"]}).json()
    with pytest.warns(seqsmith.SeqsmithWarning):
        assert answer["results"] == [models["recurrent"].predict("abc", max_length=2).to_json()]
    assert "(max_length)" in answer["warnings"][0]


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rate=1").mkdir()
    given = ["runs/a/", "b.v2.safetensors", "runs/c/model.safetensors", "d=x=y", "rate=1", "runs/e=1", "."]
    assert list(name_models(given)) == ["a", "b.v2", "c", "d", "rate=1", "e=1", tmp_path.name]


def test_mistakes_at_the_start(command_line, server):
    lm = MODELS["lm"]
    assert "both called run" in command_line("serve", lm, lm, status=2).stderr
    assert "served are: run" in command_line("serve", lm, "--novel", "lm=text.txt", status=2).stderr
    assert "cannot use" in command_line("serve", RELEASED / "text.txt", status=2).stderr
    assert "another --host or --port" in command_line("serve", lm, "--port", server.port, status=2).stderr
