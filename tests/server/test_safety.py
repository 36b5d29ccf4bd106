"""Who may call the server, which model answers, and clients who would hold it up."""

import hashlib
import http.client
import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest
from fastapi.testclient import TestClient
from serving_kit import MODELS, RELEASED, refusal, serving, until, write_endless_translator

import seqsmith
from seqsmith import _core
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.modelfile import ModelFile
from seqsmith.server import create_app
from seqsmith.tasks.lm import patterns

UNLIMITED = [
    word for limit in ("tokens", "work", "beam", "search", "inputs") for word in (f"--max-{limit}", 10**15)
]
LM = f"lm={MODELS['lm']}"
# One native call, which would take many minutes.
SEARCH = {"model": "endless", "inputs": ["abc"], "beam": 1000, "max_length": 4000}
ENDLESS = {"model": "lm", "max_tokens": 10**12}


def fingerprint(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def test_every_answer_names_its_model_file(server):
    for route, name, fields in [
        ("completions", "lm", {}),
        ("embeddings", "lm", {"input": "a"}),
        ("score", "lm", {"inputs": ["a"]}),
        ("predict", "tagger", {"inputs": ["a"]}),
    ]:
        right = fingerprint(MODELS[name] / "model.safetensors" if name == "lm" else MODELS[name])
        answer = server.post(route, name, **fields)
        assert answer.headers["Seqsmith-Fingerprint"] == answer.json()["system_fingerprint"] == right
        assert server.http.get(f"/v1/models/{name}").json()["system_fingerprint"] == right
    stream = server.post("completions", "lm", stream=True, max_tokens=100)
    chunks = [json.loads(event.removeprefix("data: ")) for event in stream.text.split("\n\n")[:-2]]
    named = {stream.headers["Seqsmith-Fingerprint"], *(chunk["system_fingerprint"] for chunk in chunks)}
    assert named == {fingerprint(MODELS["lm"] / "model.safetensors")}


@pytest.mark.parametrize("mark", [{"unfinished": True}, {"training": {}}])
def test_only_a_finished_model_replaces_a_served_one(tmp_path, random_model_file, mark):
    def write(symbols, header):
        file = random_model_file(symbols)
        ModelFile(file.header | header, file.tensors).write(path)

    def letters():
        return set(server.ask("completions", "lm", max_tokens=200)["choices"][0]["text"]) - {"\n"}

    path = tmp_path / "lm.safetensors"
    write("\nab", mark)  # at the start there is nothing else
    with serving(tmp_path, path, "--watch", 0.02) as server:
        write("\ncd", mark)
        until(lambda: server.metric("reloads_total"))
        assert letters() == set("ab")
        write("\nef", {})
        until(lambda: letters() == set("ef"))
        assert server.ask("completions", "lm")["system_fingerprint"] == fingerprint(path)


def test_a_served_run_that_trains_on_goes_live_when_it_ends(tmp_path, command_line):
    train = ["train", "lm", RELEASED / "text.txt", "--out", "run", "--hidden", 16, "--threads", 1, "--quiet"]
    train += ["--valid-every", 5, "--warmup", 0]
    path = tmp_path / "run" / "model.safetensors"
    command_line(*train, "--steps", 2)
    old = fingerprint(path)
    with serving(tmp_path, "run", "--watch", 0.02) as server:
        endless = [sys.executable, "-m", "seqsmith", *map(str, train), "--steps", str(10**9)]
        with subprocess.Popen(endless, cwd=tmp_path) as training:
            try:
                until(lambda: server.metric("reloads_total", outcome="unfinished"))
            finally:
                training.terminate()
        assert server.ask("completions", "run")["system_fingerprint"] == old
        command_line(*train, "--steps", 10, "--restart")
        assert fingerprint(path) != old
        until(lambda: server.ask("completions", "run")["system_fingerprint"] == fingerprint(path))
        assert server.metric("reloads_total", outcome="loaded") == 1


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example:8000"}, "foreign_host"),
        ({"Host": "localhost.example"}, "foreign_host"),
        ({"Host": "127.0.0.1.example"}, "foreign_host"),
        (
            {"Host": "a.example", "Origin": "http://a.example", "Sec-Fetch-Site": "same-origin"},
            "foreign_host",
        ),
        ({"Origin": "https://a.example"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, "foreign_origin"),
        ({"Host": "LocalHost:1", "Origin": "http://localhost:1"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": "192.0.2.1"}, None),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, None),
    ],
)
def test_foreign_hosts_and_origins_are_refused(server, headers, code):
    for answer in (
        server.http.get("/v1/models", headers=headers),
        server.http.post("/v1/completions", json={"model": "lm"}, headers=headers),
    ):
        assert refusal(answer, 403, code) if code else answer.is_success


def test_allowed_hosts_and_origins(tmp_path):
    allowed = ["--allow-host", "Models.example", "--allow-origin", "https://app.example/"]
    with serving(tmp_path, LM, *allowed) as server:
        answer = server.http.get(
            "/healthz", headers={"Host": "models.example:1", "Origin": "https://app.example"}
        )
        assert answer.is_success
        assert answer.headers["Access-Control-Allow-Origin"] == "https://app.example"
        refusal(server.http.get("/healthz", headers={"Host": "app.example"}), 403, "foreign_host")
        refusal(server.http.get("/healthz", headers={"Origin": "http://app.example"}), 403, "foreign_origin")
    with pytest.raises(seqsmith.SettingError, match="--allow-origin must be"):
        create_app(MODELS["lm"], allow_origin="app.example")


def test_a_key_serves_any_host_and_a_preflight_needs_none():
    client = TestClient(create_app(MODELS["lm"], api_key="k", allow_origin="https://app.example", watch=0))
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert client.options("/v1/score", headers=asked | {"Origin": "https://app.example"}).is_success
    assert not client.options("/v1/score", headers=asked | {"Origin": "https://a.example"}).is_success
    assert client.get(
        "/v1/models", headers={"Host": "models.example", "Authorization": "Bearer k"}
    ).is_success


def is_idle(process):
    return process.cpu_percent(0.2) < 10


@pytest.mark.parametrize("workers", [1, 2])
def test_searches_let_others_pass_and_end_with_their_clients_or_the_server(tmp_path, workers):
    write_endless_translator(tmp_path / "endless")
    with serving(tmp_path, LM, "endless", "--workers", workers, "--drain", 0.1, *UNLIMITED) as server:
        process = psutil.Process(server.process.pid)
        with ExitStack() as clients:
            before = process.cpu_times().user
            for _ in range(workers + 1):
                clients.enter_context(server.begin("predict", SEARCH))
            until(lambda: process.cpu_times().user > before + 0.5)
            server.ask("completions", "lm")
            server.ask("predict", "endless", inputs=["a"], max_length=3)
            assert server.metric("requests_in_progress") == workers + 1
        until(lambda: server.metric("requests_total", status="499") == workers + 1)
        until(lambda: is_idle(process))
        with server.begin("predict", SEARCH) as connection:
            until(lambda: not is_idle(process))
            server.process.send_signal(signal.SIGTERM)
            assert b" 503 " in connection.recv(100)
            assert server.process.wait(60) == 0


class Stop(Exception):
    pass


def stop():
    raise Stop


TEXT = "the cat sat on the mat " * 170


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("lm", lambda model: model.score(TEXT * 100)),
        ("lm", lambda model: model.embed(TEXT * 100).tolist()),
        ("lm", lambda model: model.generate(length=100_000, seed=0)),
        ("recurrent", lambda model: model.score(TEXT, "a" * 4000)),
        ("transformer", lambda model: model.predict(TEXT, max_length=1)),
        ("tagger", lambda model: model.predict(TEXT * 10)),
        ("classifier", lambda model: model.predict(TEXT * 10)),
    ],
)
def test_native_work_can_be_stopped_and_pauses_change_no_result(name, work):
    model = seqsmith.load(MODELS[name], threads=1)
    right = work(model)
    with pytest.raises(Stop):
        _core.call_with_pauses(lambda: [work(model) for _ in range(100)], stop)
    assert _core.call_with_pauses(lambda: work(model), lambda: None) == right


def test_the_building_of_an_automaton_can_be_stopped(random_model_file):
    pattern, _ = patterns.compile_pattern("[ab]*a[ab]{6}", "ab", "[ab]")
    words = [f"{number:b}".translate({48: "a", 49: "b"}) for number in range(20_000)]
    model = seqsmith.LanguageModel(
        random_model_file(Vocabulary.from_symbols("word", ["\n", *words]), ngrams=0)
    )
    with pytest.raises(Stop):
        _core.call_with_pauses(lambda: model.native.automaton(pattern, ()), stop)


def test_costly_patterns_hold_no_worker_and_end_with_their_clients(tmp_path):
    """The costly compiler is frozen, so nothing that waited for it would ever be answered."""

    def freeze_a_second_try():
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                if sum(child.cpu_times()[:2]) > 0.35:
                    child.suspend()
                    return child
        return None

    with serving(tmp_path, LM, "--workers", 1) as server:
        process = psutil.Process(server.process.pid)
        with ExitStack() as clients:
            for count in (40, 41, 42):
                costly = {"model": "lm", "regex": f"[ac]*a[ac]{{{count}}}"}
                clients.enter_context(server.begin("completions", costly))
            frozen = until(freeze_a_second_try)
            server.ask("completions", "lm")
            assert server.ask("completions", "lm", regex="tea")["choices"][0]["text"] == "tea"
            assert frozen.is_running()
        until(lambda: not process.children())
        assert server.metric("requests_total", status="499") == 3


def test_a_stream_that_shutdown_cuts_ends_with_an_error(tmp_path):
    with (
        serving(tmp_path, LM, "--drain", 0.1, *UNLIMITED) as server,
        server.begin("completions", ENDLESS | {"stream": True}) as connection,
    ):
        response = http.client.HTTPResponse(connection)
        response.begin()
        server.process.send_signal(signal.SIGTERM)
        last = response.read().split(b"\n\n")[-2]
        assert json.loads(last.removeprefix(b"data: "))["error"]["code"] == "shutting_down"


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(65536):
            pass
    return True


def test_unfinished_bodies_take_no_place_and_bounded_memory(tmp_path):
    limits = ["--workers", 1, "--queue", 0, "--max-body", 1000]
    with serving(tmp_path, LM, *limits) as server, ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(server.begin("completions", {"model": "lm"}, missing=15))
        for _ in range(2):
            clients.enter_context(server.begin("completions", {"prompt": "a" * 900}, missing=1))
        until(lambda: server.metric("requests_total", status="429"))
        server.ask("completions", "lm")
        assert server.metric("requests_total", status="429") == 1


def test_headers_have_a_largest_size(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: " + b"a" * 1_000_000)
        assert is_closed(connection)


def test_idle_connections_are_closed_and_busy_ones_are_not(tmp_path):
    whole = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with serving(tmp_path, LM, "--idle-timeout", 1, *UNLIMITED) as server, ExitStack() as clients:
        clients.enter_context(server.begin("completions", ENDLESS))
        idle = [
            clients.enter_context(socket.create_connection(("127.0.0.1", server.port), 20)) for _ in range(3)
        ]
        idle[1].sendall(whole[:-2])
        idle[2].sendall(whole)
        assert b" 200 " in idle[2].recv(1000)
        idle[2].sendall(whole[:5])
        assert all(map(is_closed, idle))
        assert server.metric("requests_in_progress") == 1
