"""Situations in which people's training runs have failed under similar tools."""

import ast
import gc
import json
import math
import os
import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from training_kit import (
    after_each_step,
    checkpoints,
    crash_at,
    final_progress,
    make_task,
    outcome,
    prose,
    records,
    train,
    weights,
)

import seqsmith
from seqsmith import ModelError, SeqsmithWarning, _core
from seqsmith.modelfile import TRAINING, ModelFile, read_file, sealed
from seqsmith.nn import openmp
from seqsmith.nn import ops as backend
from seqsmith.tasks.lm.data import Split
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.lm.training import LanguageTask, Windows
from seqsmith.training.checkpoints import Checkpointer
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.runfolder import RunFolder
from seqsmith.training.step import Stepper

ROOT = Path(__file__).parents[2]
AUTOMATIC = {"steps": 3, "device": "cpu", "threads": 1, "quiet": True}


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [("Привет, мир", "koi8_r", "koi8_r"), ("猫と🐈 é", "utf-8", None), ("猫と🐈 é", "utf-16", None)],
)
def test_the_symbols_are_the_characters_whatever_their_bytes(tmp_path, out, text, encoding, named):
    (tmp_path / "text.txt").write_bytes((f"{text}\n" * 30).encode(encoding))
    model = train(tmp_path / "text.txt", out, encoding=named, steps=100, rate=0.05)
    assert set(model.spec.vocabulary.symbols[1:]) == set(f"{text}\n")
    assert text[:2] + model.generate(text[:2], length=len(text) - 2, greedy=True) == text


@pytest.mark.parametrize("size", [4, 5, 33, 2501, 23_999])
def test_a_corpus_of_any_small_size_trains_and_is_validated(out, size):
    seqsmith.train("lm", [prose(2000)[:size]], out=out, **AUTOMATIC)
    assert math.isfinite(records(out, "valid_loss")[3])
    assert not np.array_equal(*(weights(checkpoints(out)[place]) for place in (0, -1)))


@pytest.mark.filterwarnings("ignore:the vocabulary lacks", "ignore:the model has never seen")
@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("unit", ["char", "byte", "word", "subword"])
def test_three_short_lines_need_no_settings_in_any_unit(out, unit, lines):
    model = seqsmith.train("lm", ["a cat", "a hat", "a bat"], out=out, unit=unit, lines=lines, **AUTOMATIC)
    assert -math.inf < model.score("a cat").logprob < 0


@pytest.mark.parametrize("kind", ["carried", "chunks", "offsets", "lines"])
def test_batches_reach_past_four_billion_symbols(kind):
    class Places:
        """Stands in for the ids of a 9 GB corpus: each symbol is its own place."""

        def __len__(self):
            return size

        def take(self, places, mode):
            return places % size

    size, lines = 9 * 10**9, kind == "lines"
    settings = LanguageModelSettings(
        batch=64, window=8, reset=0, lines=lines, windows="carried" if lines else kind
    )
    with mock.patch.object(np, "asarray", lambda ids: ids):
        split = Split(Places(), np.arange(0, size, 10**7) if lines else None)
        windows = Windows(split, settings, torch.device("cpu"))
    rows = windows.batch(10**8)["symbols"].numpy()
    assert (np.diff(rows) == 1).all()
    assert 0 <= rows.min() < 2**31 < 2**32 < rows.max() < size


def test_a_resumed_run_keeps_no_copy_of_its_checkpoint(data, out):
    def held():
        return {id(each) for each in gc.get_objects() if type(each) is ModelFile and TRAINING in each.header}

    def look(stepper, step):
        if step == 21:
            seen.append(held() - before)

    crash_at(25, data, out)
    before, seen = held(), []
    with after_each_step(look):
        train(data, out)
    assert seen == [set()]


def test_restoring_a_checkpoint_allocates_nothing_on_the_device(data, out):
    class Allocations(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.is_meta and not op.is_view:
                operations.append(op)
            return result

    crash_at(25, data, out)
    task, settings = make_task(data, "meta")
    device, operations = Device.of(torch.device("meta"), "fp32"), []
    stepper = Stepper(task, settings, device, ProcessGroup())
    checkpointer = Checkpointer(task, settings, device, ProcessGroup(), stepper, RunFolder(out))
    with Allocations():
        checkpointer.restore(read_file(checkpoints(out)[-1]))
    assert set(operations) == {torch.ops.aten.copy_.default}


def test_a_run_from_a_gpu_is_used_and_resumed_without_one(data, out, twin):
    """The files are given all that a GPU would have written differently."""
    train(data, twin)
    crash_at(25, data, out)
    for path in checkpoints(out):
        file = read_file(path)
        file.header[TRAINING]["setup"] |= {"device": "cuda", "precision": "tf32"}
        generator = {f"{TRAINING}/generators/0/cuda": np.zeros(16, np.uint8)}
        ModelFile(file.header, dict(file.tensors) | generator).write(path)
    record = json.loads((out / "run.json").read_text())
    del record["checksum"]
    record["given"] |= {"device": "cuda", "precision": "tf32"}
    record["settings"] |= {"precision": "tf32"}
    (out / "run.json").write_text(json.dumps(sealed(record, 1)))

    assert len(seqsmith.load(checkpoints(out)[-1]).generate(length=5)) == 5
    with pytest.warns(SeqsmithWarning, match="device cpu instead of cuda.*fp32 instead of tf32"):
        train(data, out, precision=None)
    assert outcome(out)["model"] == outcome(twin)["model"]


def test_one_huge_gradient_is_clipped_by_default(data, out):
    real = LanguageTask.loss

    def steep(self, batch, carry):
        result = real(self, batch, carry)
        return result._replace(total=result.total + 1e9 * (result.total - result.total.detach()))

    with mock.patch.object(LanguageTask, "loss", steep):
        train(
            data,
            out,
            native=False,
            steps=1,
            optimizer="sgd",
            momentum=0,
            rate=0.1,
            warmup=0,
            schedule="constant",
        )
    before, after = map(weights, checkpoints(out))
    assert records(out, "gradient_norm")[1] > 1e6
    assert np.linalg.norm(after - before) == pytest.approx(0.1, rel=1e-3)


_ALL_TASKS = """
import sys, seqsmith
for task, name, settings in [
    ("lm", "forecasts.txt", {"unit": "subword", "dropout": 0.2}),
    ("seq2seq", "dates.csv", {"source_column": "written", "target_column": "iso", "dropout": 0.2}),
    ("tagger", "orders.conll", {}),
    ("segmenter", "words.txt", {}),
    ("classifier", "tickets.csv", {"text_column": "message", "label_column": "team"}),
    ("ranker", "faq.csv", {}),
]:
    out = f"{sys.argv[1]}/{task}"
    seqsmith.train(task, f"sample/{name}", out=out, steps=4, seed=7, device="cpu", threads=2, **settings)
"""


@pytest.mark.slow
def test_one_seed_gives_one_model_in_every_task_and_every_process_on_two_threads(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "sample_data.py"], cwd=tmp_path, check=True)
    models = []
    for order_of_sets in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": order_of_sets}
        subprocess.run(
            [sys.executable, "-c", _ALL_TASKS, order_of_sets], cwd=tmp_path, env=environment, check=True
        )
        paths = (tmp_path / order_of_sets).glob("*/model.safetensors")
        models.append({path.parent.name: path.read_bytes() for path in paths})
    assert len(models[0]) == 6
    assert [task for task in models[0] if models[0][task] != models[1][task]] == []


def test_only_public_names_of_pytorch_and_numpy_are_used():
    names = set()
    for path in (ROOT / "src" / "seqsmith").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute):
                names.add(ast.unparse(node))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names.update(parent + alias.name for alias in node.names)
    private = re.compile(r"(torch|nn|F|dist|Tensor|np|numpy)\.(\w+\.)*_[^_][\w.]*")
    # Only its path is read, to find OpenMP. The next test does without.
    assert set(filter(private.fullmatch, names)) == {"torch._C", "torch._C.__file__"}


def test_training_does_without_pytorchs_private_library(data, out, twin, monkeypatch, request):
    train(data, twin, threads=2)
    monkeypatch.delattr(torch._C, "__file__")
    monkeypatch.setattr(backend, "_backend", backend._backend.__wrapped__)
    openmp.entry_address.cache_clear()
    request.addfinalizer(openmp.entry_address.cache_clear)
    assert openmp.entry_address() == 0
    train(data, out, threads=2)
    assert outcome(out) == outcome(twin)


def test_the_native_core_is_tied_to_no_build_of_pytorch_or_numpy():
    binary = Path(_core.__file__).read_bytes()
    assert b"PyInit__core" in binary
    assert [mark for mark in (b"libtorch", b"libc10", b"_ARRAY_API") if mark in binary] == []


def test_a_run_folder_holds_only_tensors_and_text(data, out):
    crash_at(25, data, out)
    train(data, out)
    readers = {
        ".safetensors": lambda path: safetensors.deserialize(path.read_bytes()),
        ".json": lambda path: json.loads(path.read_text()),
        ".jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
        ".toml": lambda path: tomllib.loads(path.read_text()),
        ".html": lambda path: path.read_text(encoding="utf-8"),
    }
    files = [path for path in out.rglob("*.*") if path.name != ".lock" and path.parent.name != "tensorboard"]
    assert {path.suffix for path in files} == readers.keys()
    assert all(readers[path.suffix](path) for path in files)
    assert final_progress(out).finished


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_a_pickled_checkpoint_is_refused_unopened(data, out, tmp_path, save):
    class LeavesATrace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    save(LeavesATrace(), tmp_path / "model.pt")
    with pytest.raises(ModelError, match="safetensors"):
        seqsmith.load(tmp_path / "model.pt")
    with pytest.raises(ModelError, match="safetensors"):
        train(data, out, from_=tmp_path / "model.pt")
    assert not (tmp_path / "opened").exists()
