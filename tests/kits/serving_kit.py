"""Starts real servers on loopback, and talks to them."""

import base64
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from seqsmith.modelfile import ModelFile, read_file
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1"
IMAGE = RELEASED / "seq2seq" / "line.png"
MODELS = {
    "lm": RELEASED / "run",
    **{name: RELEASED / "seq2seq" / f"{name}.safetensors" for name in ("recurrent", "transformer", "image")},
    **{
        name: RELEASED / "labelling" / f"{name}.safetensors"
        for name in ("tagger", "segmenter", "classifier", "ranker")
    },
}


def as_image(content):
    return {"image": base64.b64encode(content).decode()}


def write_endless_translator(path):
    """A seq2seq model that never ends an output. Each step of its beam reads all the steps before."""
    file = read_file(MODELS["transformer"])
    bias = file.tensors["target.bias"].copy()
    bias[Seq2SeqSpec.from_header(file.header).target.end] = -1e9
    ModelFile(file.header, {**file.tensors, "target.bias": bias}).write(path)


def until(condition):
    """The deadline only keeps a failing test from hanging."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def refusal(response, status=400, code=None):
    """The message, once the error's shape has been checked."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert list(error) == ["message", "type", "param", "code"]
    assert code in (None, error["code"]), error
    return error["message"]


class Server:
    def __init__(self, process, log, key):
        self.process, self._log = process, log
        until(lambda: " at http://" in self.log or process.poll() is not None)
        found = re.search(r" at (http://127\.0\.0\.1:(\d+))", self.log)
        assert found, self.log
        self.url, self.port = found[1], int(found[2])
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=self._headers, timeout=60, trust_env=False)

    @property
    def log(self):
        return self._log.read_text()

    def post(self, route, model, **fields):
        return self.http.post(f"/v1/{route}", json={"model": model, **fields})

    def ask(self, route, model, **fields):
        response = self.post(route, model, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == f"seqsmith_{name}" and labels.items() <= sample.labels.items()
        )

    def begin(self, route, fields, *, missing=0):
        """A connection that has sent a request, but for its last `missing` bytes, and reads nothing."""
        body = json.dumps(fields).encode()
        headers = self._headers | {"Host": "localhost", "Content-Type": "application/json"}
        lines = [f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(body)}).items()]
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        head = f"POST /v1/{route} HTTP/1.1\r\n{''.join(lines)}\r\n"
        connection.sendall(head.encode() + body[: len(body) - missing])
        return connection


@contextmanager
def serving(folder, *arguments, key=""):
    log = folder / "server.log"
    command = [sys.executable, "-m", "seqsmith", "serve", *map(str, arguments), "--port", "0"]
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, stderr=file, cwd=folder, env=os.environ | {"SEQSMITH_API_KEY": key}
        ) as process,
    ):
        try:
            server = Server(process, log, key)
            with server.http:
                yield server
        finally:
            process.kill()
    assert "Traceback" not in server.log, server.log
