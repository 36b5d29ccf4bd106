"""Where examples are kept, and how many are worked on at once, changes no result."""

import random
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from labels_kit import TASKS, examples, tiny

import seqsmith
from seqsmith.data import scratch
from seqsmith.tasks.encoder import examples as encoding
from seqsmith.tasks.encoder import features
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.recipe import Recipe, Tuning
from seqsmith.tasks.encoder.spec import Architecture, ChainSpec
from seqsmith.tasks.tagger.interface import TaggerSettings
from seqsmith.training.recipe import Resources

SMALL = {
    "data.scratch.SPILL_BYTES": 64,
    "data.scratch._CHUNK": 3,
    "data.scratch._ARRAY_CHUNK": 7,
    "data.scratch._SORTED_AT_ONCE": 5,
    "tasks.encoder.features._COUNTED_AT_ONCE": 4,
    "tasks.encoder.examples._TYPES_REMEMBERED": 2,
    **{
        f"tasks.{folder}.model.INPUTS_AT_ONCE": 11
        for folder in ("encoder", "classifier", "ranker", "seq2seq")
    },
}


def data_and_settings(task):
    """With repeats that lie far apart, and some examples that are too long."""
    if task != "seq2seq":
        data = examples(task, 60)
        return data + data[:5], tiny(task, steps=3, holdout=0.2, longest=5)
    rng = random.Random(0)
    words = ["".join(rng.choices("abcd", k=rng.randint(2, 6))) for _ in range(80)]
    data = [(word, " ".join(rng.sample(word, len(word)))) for word in words + words[:9]]
    return data, {"steps": 3, "holdout": 0.2, "longest": 5, "hidden": 16, "threads": 1, "quiet": True}


@pytest.mark.parametrize("task", [*TASKS, "seq2seq"])
def test_training_checking_and_evaluating_from_disk_in_small_chunks(task, tmp_path, monkeypatch):
    data, settings = data_and_settings(task)
    monkeypatch.setenv("SEQSMITH_CACHE", str(tmp_path / "cache"))

    def results(out):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = seqsmith.train(task, data, out=out, **settings)
            found = model.evaluate(data), seqsmith.check(task, data, holdout=0.2)
        said = [str(warning.message) for warning in caught]
        return model.file.to_bytes(), (out / "run.json").read_text(), *found, said

    usual = results(tmp_path / "usual")
    assert not (tmp_path / "cache").exists()
    for name, size in SMALL.items():
        monkeypatch.setattr(f"seqsmith.{name}", size)
    assert results(tmp_path / "spilled") == usual
    assert list((tmp_path / "cache").iterdir()) == []


def test_counts_and_rows_add_up_over_runs(monkeypatch):
    monkeypatch.setattr(scratch, "_CHUNK", 1)
    monkeypatch.setattr(features, "_COUNTED_AT_ONCE", 1)
    texts = [["cat", "secret"], ["dog"], ["dog", "dog", "cat"], ["Cat", "SECRET"], ["once"]]
    names = Features("word").extended(texts, 1000).names
    # The repeat of a row, in any case, is no second row.
    assert [name for name in names if name.startswith("w:")] == ["w:cat", "w:dog"]


def test_a_growing_vocabulary_is_counted_and_encoded_in_level_memory(monkeypatch):
    monkeypatch.setattr(scratch, "SPILL_BYTES", 1000)
    monkeypatch.setattr(scratch, "_CHUNK", 16)
    monkeypatch.setattr(features, "_COUNTED_AT_ONCE", 500)
    monkeypatch.setattr(encoding, "_TYPES_REMEMBERED", 500)
    monkeypatch.setattr(features, "_MOST_REMEMBERED", 500)

    def peak(count):
        texts = scratch.Spooled(["the", f"word{number}"] for number in range(count))
        tracemalloc.start()
        try:
            encoding.Encoded.of(texts, Features("word").extended(texts, 100))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8000) < 1.5 * peak(1000)


@pytest.mark.parametrize(
    ("features", "device", "embedding"), [(10_000, "cpu", 240), (100_000, "cpu", 40), (100_000, "cuda", 240)]
)
def test_many_features_get_a_narrow_embedding_on_a_cpu(features, device, embedding):
    spec = ChainSpec(
        "tagger", Architecture("lstm", 0, 0), Features("word", [f"w:{at}" for at in range(features)])
    )
    recipe = Recipe(
        spec, Tuning(usual_epochs=36), np.full(200_000, 18), 0, Resources(torch.device(device), 1, None)
    )
    assert recipe.choose(TaggerSettings(steps=10)).embedding == embedding
    assert recipe.choose(TaggerSettings(steps=10, embedding=300)).embedding == 300
