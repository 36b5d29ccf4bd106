"""Fetching an encoder, from a stand-in for the hub on this machine; and encoders that cannot be used."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.numpy
from labels_kit import classified, run, write_data
from pretrained_kit import NO_FLAGS, VOCABULARY

from seqsmith.errors import ModelError
from seqsmith.tasks.encoder.pretrained.hub import load_encoder

COMMIT = "c" * 40
# The library reads its address as it is imported. Its retries are made prompt.
LOAD = """
import sys, time
time.sleep = lambda seconds: None
from seqsmith.tasks.encoder.pretrained.hub import ModelError, load_encoder
for name in sys.stdin:
    try:
        spec, _ = load_encoder(name.strip(), 64)
        print(spec.name, spec.revision, spec.licence, flush=True)
    except ModelError as error:
        print(repr(error), flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = self.path.partition("?")[0].split("/")[1:]
        is_api = parts[0] == "api"
        _, name, kind, revision, *path = parts[2:] if is_api else parts
        files = dict(self.server.files)
        if name == "pickled":
            files["pytorch_model.bin"] = files.pop("model.safetensors")
        if name == "missing" or revision not in ("main", COMMIT):
            return self.answer(
                b"", 404, {"X-Error-Code": "RepoNotFound" if name == "missing" else "RevisionNotFound"}
            )
        if kind == "tree":
            listing = [
                {
                    "type": "file",
                    "path": own,
                    "size": len(files[own]),
                    "oid": hashlib.sha1(files[own]).hexdigest(),
                }
                for own in files
            ]
            return self.answer(json.dumps(listing).encode())
        if is_api:
            return self.answer(
                json.dumps(
                    {"id": name, "sha": COMMIT, "siblings": [{"rfilename": own} for own in files]}
                ).encode()
            )
        self.server.fetched.append((name, path := "/".join(path)))
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(files[path]).hexdigest()}"'}
        return self.answer(files[path], 200, headers, is_cut=self.server.cuts and path == "model.safetensors")

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=(), is_cut=False):
        self.send_response(status)
        for header in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and not is_cut:
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def test_downloading_failing_and_working_offline(encoder, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {own.name: own.read_bytes() for own in encoder.iterdir()}
    server.fetched, server.cuts = [], True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    changes = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HOME": str(tmp_path),
    }
    changes |= {"NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", LOAD], stdin=pipe, stdout=pipe, text=True, env=os.environ | changes
    ) as child:

        def load(name):
            print(name, file=child.stdin, flush=True)
            return child.stdout.readline().strip()

        assert "cannot download" in load("a/tiny")
        assert not list(tmp_path.rglob("model.safetensors"))
        server.cuts = False
        assert load("a/tiny") == load(f"a/tiny@{COMMIT}") == f"a/tiny {COMMIT} mit"
        for name in ("a/missing", "a/tiny@other", "not a name"):
            assert "no such model" in load(name)
        assert "reads no pickle" in load("a/pickled")
        assert not any(path.endswith(".bin") for _, path in server.fetched)
        server.shutdown()
        server.server_close()
        assert load("a/tiny") == f"a/tiny {COMMIT} mit"
        assert "the network" in load("a/other")


def changed(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: changed(own / "config.json", model_type="roberta"), "architecture 'roberta'"),
        (lambda own: changed(own / "config.json", hidden_act="relu"), "hidden_act 'relu'"),
        (lambda own: changed(own / "config.json", intermediate_size=41), "does not fit"),
        (lambda own: changed(own / "config.json", num_attention_heads=5), "damaged"),
        (lambda own: changed(own / "tokenizer.json", pre_tokenizer=None), "another tokenizer"),
        (lambda own: (own / "config.json").unlink(), "no config.json"),
        (lambda own: (own / "model.safetensors").rename(own / "pytorch_model.bin"), "reads no pickle"),
        (lambda own: os.truncate(own / "model.safetensors", 9000), "damaged"),
    ],
)
def test_what_cannot_be_used_is_named_and_leaves_no_run(encoder, tmp_path, out, change, message):
    change(folder := shutil.copytree(encoder, tmp_path / "encoder"))
    path = write_data(tmp_path / "a.tsv", "classifier", classified(30))
    with pytest.raises(ModelError, match=message):
        load_encoder(str(folder), 64)
    assert (
        message
        in run("train", "classifier", path, "--pretrained", folder, "--out", out, status=2, **NO_FLAGS).stderr
    )
    assert not out.exists()


def test_an_older_layout_gives_the_same_encoder(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "old")
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("".join(f"{own}\n" for own in VOCABULARY), "utf-8")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): own
        for name, own in weights.items()
    }
    safetensors.numpy.save_file(renamed, folder / "model.safetensors")
    (old, found), (new, wanted) = (load_encoder(str(own), 64) for own in (folder, encoder))
    assert old.tokenizer == new.tokenizer
    assert all(np.array_equal(own, found[name]) for name, own in wanted.items())
