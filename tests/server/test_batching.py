"""Concurrent completions run as one batch, and each is answered as it would be alone."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from serving_kit import MODELS, refusal, serving, until

import seqsmith
from seqsmith.server import create_app

SETTINGS = [
    {},
    {"temperature": 0},
    {"temperature": 1.7, "top_k": 4},
    {"top_p": 0.8, "min_p": 0.05},
    {"stop": ["ab", "gg"]},
    {"repetition_penalty": 1.3},
    {"logprobs": 2},
]


def texts_of(response):
    """Of a whole answer, or of a stream."""
    assert response.status_code == 200, response.text
    bodies = response.text.replace("data: ", "").removesuffix("[DONE]\n\n").strip("\n").split("\n\n")
    texts = {}
    for choice in (choice for body in bodies for choice in json.loads(body)["choices"]):
        texts[choice["index"]] = texts.get(choice["index"], "") + choice["text"]
    return [texts[index] for index in range(len(texts))]


@pytest.mark.filterwarnings("ignore:.*had not ended")
def test_concurrent_answers_are_those_of_generate(tmp_path, random_model_file):
    files = {"text": random_model_file(hidden=128), "items": random_model_file(lines=True, ngrams=0)}
    for name, file in files.items():
        file.write(tmp_path / name)
    models = {name: seqsmith.LanguageModel(file) for name, file in files.items()}

    def check(seed):
        name, settings = "text" if seed % 4 else "items", SETTINGS[seed % len(SETTINGS)] | {"seed": seed}
        prompt, length, count = "cabbage"[: seed % 5], seed * 37 % 1500, 1 + seed % 3
        fields = {"prompt": prompt, "max_tokens": length, "n": count, "stream": seed % 11 < 4}
        texts = texts_of(server.post("completions", name, **fields, **settings))
        settings.pop("logprobs", None)
        assert texts == models[name].generate(prompt, length=length, count=count, **settings)

    with serving(tmp_path, *files, "--workers", 2) as server, ThreadPoolExecutor(32) as pool:
        list(pool.map(check, range(96)))


@pytest.fixture
def at_once(monkeypatch):
    """Sends requests while the only worker is held. Gives their answers, and the size of each batch."""
    held, free, sizes = threading.Event(), threading.Event(), []
    score, advance = seqsmith.LanguageModel.score, seqsmith.LanguageModel._advance
    monkeypatch.setattr(
        seqsmith.LanguageModel, "score", lambda *given: (held.set(), free.wait(60), score(*given))[2]
    )
    monkeypatch.setattr(
        seqsmith.LanguageModel, "_advance", lambda own, parts: (sizes.append(len(parts)), advance(own, parts))
    )
    monkeypatch.setattr("seqsmith.server.workers._RANK_SECONDS", 60)  # so that nothing passes the holder
    app = create_app({"lm": MODELS["lm"], "twin": MODELS["lm"]}, workers=1, watch=0)

    def send(*requests):
        with TestClient(app) as client, ThreadPoolExecutor(1 + len(requests)) as pool:
            pool.submit(client.post, "/v1/score", json={"model": "lm", "inputs": ["a"]})
            assert held.wait(60)
            answers = [
                pool.submit(client.post, "/v1/completions", json={"model": "lm"} | own) for own in requests
            ]
            until(lambda: f"requests_in_progress {1.0 + len(requests)}" in client.get("/metrics").text)
            free.set()
            return [answer.result() for answer in answers], sizes

    return send


def test_waiting_requests_share_a_batch(at_once, models):
    answers, sizes = at_once(
        *({"seed": seed, "stream": seed < 2, "stop": "e" * seed or None} for seed in range(6))
    )
    assert sizes == [6]
    for seed, answer in enumerate(answers):
        assert texts_of(answer) == [models["lm"].generate(length=16, seed=seed, stop="e" * seed or None)]


def test_other_models_and_costly_requests_stay_out_of_it(at_once):
    others = {"model": "twin"}, {"logprobs": 0}, {"n": 9}, {"prompt": "a" * 257}, {"regex": "a+"}
    answers, sizes = at_once({}, {}, *others)
    assert all(answer.is_success for answer in answers)
    assert sorted(sizes) == [1] * len(others) + [2]


def test_errors_and_warnings_stay_with_their_requests(at_once, models, monkeypatch):
    compose = seqsmith.LanguageModel.compose_in_steps

    def failing(model, prompt, *given, **settings):
        yield from compose(model, prompt, *given, **settings)
        assert prompt != "bad"

    monkeypatch.setattr(seqsmith.LanguageModel, "compose_in_steps", failing)
    (failed, warned, plain), sizes = at_once({"prompt": "bad"}, {"prompt": "猫"}, {"seed": 0})
    assert sizes == [3]
    refusal(failed, 500)
    assert "猫" in warned.json()["warnings"][0]
    assert "warnings" not in plain.json()
    assert texts_of(plain) == [models["lm"].generate(length=16, seed=0)]


def test_a_batch_outlives_the_clients_who_leave_it(tmp_path, models):
    unlimited = "--max-tokens", 10**15, "--max-work", 10**15
    with serving(tmp_path, f"lm={MODELS['lm']}", "--workers", 1, *unlimited) as server:
        fields = {"model": "lm", "max_tokens": 200_000, "seed": 1, "stream": True}
        leavers = [
            server.begin("completions", fields | {"max_tokens": 10**12, "stream": False}) for _ in "abc"
        ]
        until(lambda: server.metric("requests_in_progress") == len(leavers))
        with server.http.stream("POST", "/v1/completions", json=fields) as response:
            for leaver in leavers:
                leaver.close()
            response.read()
        assert texts_of(response) == [models["lm"].generate(length=200_000, seed=1)]
        until(lambda: server.metric("requests_total", status="499") == len(leavers))
