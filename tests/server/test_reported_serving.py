"""Situations in which people's deployed models have failed under similar tools."""

import linecache
import random
import re
import shutil
import string
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from fastapi.testclient import TestClient
from serving_kit import MODELS, serving

import seqsmith
from seqsmith.server import create_app
from seqsmith.server import registry as catalogue

pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")

TEXTS = ["the cat sat on the mat and then it left"] * 200


@pytest.mark.parametrize(
    ("name", "work", "native_call"),
    [
        ("lm", lambda model: model.generate(length=3000, seed=0), r"_core\.advance\("),
        ("lm", lambda model: model.score(TEXTS), "results = method"),
        ("recurrent", lambda model: model.predict(TEXTS[:20]), "results = method"),
        ("tagger", lambda model: model.predict(TEXTS), "results = method"),
    ],
    ids=["generate", "score", "search", "encoder and CRF"],
)
def test_other_threads_run_while_a_model_computes(name, work, native_call):
    """Python is told never to switch threads, so the watcher sees only lines that give up the GIL."""
    model, worker = seqsmith.load(MODELS[name], threads=1), threading.get_ident()
    seen, over = threading.Event(), threading.Event()

    def watch():
        while not over.is_set():
            frame = sys._current_frames()[worker]
            path = frame.f_code.co_filename
            if "seqsmith" in path and re.search(native_call, linecache.getline(path, frame.f_lineno or 0)):
                seen.set()
            time.sleep(0.0001)

    usual, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    watcher.start()
    try:
        deadline = time.monotonic() + 60  # only keeps a failing test from hanging
        while not seen.is_set() and time.monotonic() < deadline:
            work(model)
    finally:
        over.set()
        watcher.join()
        sys.setswitchinterval(usual)
    assert seen.is_set()


def test_all_requests_share_one_loaded_model(monkeypatch):
    loads, load = [], catalogue.load_model
    monkeypatch.setattr(catalogue, "load_model", lambda *given: loads.append(given) or load(*given))
    with TestClient(create_app({"lm": MODELS["lm"]}, workers=4)) as client, ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda seed: client.post("/v1/completions", json={"model": "lm", "prompt": "", "seed": seed}),
            range(20),
        )
        assert [answer.status_code for answer in answers] == [200] * 20
    assert len(loads) == 1


def test_a_loaded_model_never_returns_to_its_file(tmp_path, models):
    model = seqsmith.load(path := shutil.copy(MODELS["lm"] / "model.safetensors", tmp_path / "lm"))
    with path.open("r+b") as file:  # in place, so that a memory map would show it too
        file.write(bytes(path.stat().st_size))
    assert model.generate(seed=1) == models["lm"].generate(seed=1)


@pytest.mark.slow
def test_memory_stays_level_when_no_input_ever_comes_twice(tmp_path):
    """Each round brings 3 MB of new words, on top of rounds that have filled every cache."""
    generator = random.Random(0)

    def texts(count, words):
        letters = string.ascii_lowercase
        return [
            " ".join("".join(generator.choices(letters, k=9)) for _ in range(words)) for _ in range(count)
        ]

    def one_round(server):
        for _ in range(60):
            server.ask("completions", "lm", prompt=texts(4, 20), max_tokens=20, stop=texts(1, 1), logprobs=2)
            server.ask("score", "lm", inputs=texts(50, 20))
            server.ask("predict", "recurrent", inputs=texts(4, 1), n_best=2)
            server.ask("predict", "segmenter", inputs=texts(5, 20))
            for name in ("tagger", "classifier"):
                server.ask("predict", name, inputs=texts(60, 20))
            pairs = [{"query": query, "candidate": texts(1, 20)[0]} for query in texts(40, 20)]
            server.ask("predict", "ranker", inputs=pairs)
            assert server.post("predict", texts(1, 1)[0], inputs=["a"]).status_code == 404
            yield psutil.Process(server.process.pid).memory_info().rss

    with serving(tmp_path, *(f"{name}={path}" for name, path in MODELS.items()), "--workers", 1) as server:
        peaks = [max(one_round(server)) for _ in range(7)]
    assert max(peaks) - max(peaks[:2]) < 5 << 20
