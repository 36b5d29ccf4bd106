"""The automatic recipe, with the measured speed replaced by a fixed one."""

import dataclasses
import json
import math
import random
import tomllib
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch

import seqsmith
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.settings import build
from seqsmith.tasks.lm import recipe
from seqsmith.tasks.lm.data import Corpus, Split
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.lm.training import LanguageTask
from seqsmith.training.recipe import Resources

PROSE = "\n".join(topics.values())
OPTIONAL = {"time", "steps", "epochs", "patience", "step_limit", "from_", "encoding", "rates", "sample_every"}
OPTIONAL |= {"threads", "vocabulary_size", "format", "text_column"}


@pytest.fixture
def choose(monkeypatch):
    def run(size, symbols=65, speed=2e11, device="cpu", processes=1, **given):
        monkeypatch.setattr(recipe, "measure_speed", lambda device: speed)
        vocabulary = Vocabulary.from_symbols("char", [chr(0x4E00 + number) for number in range(symbols)])
        train, valid = (Split(np.broadcast_to(np.uint16(1), count), None) for count in (size, size // 9 + 2))
        given = {"unit": "char", "lines": False, "precision": "fp32", "deterministic": True} | given
        resources = Resources(torch.device(device), processes, given.get("time"))
        corpus = Corpus(vocabulary, train, valid, "")
        return recipe.choose_recipe(corpus, LanguageModelSettings(**given), resources)

    return run


def weights(settings):
    return settings.layers * settings.hidden**2


@pytest.mark.parametrize(
    "budget", [{}, {"time": -1.0}, {"time": 30}, {"time": 1e6}, {"steps": 0}, {"epochs": 0.1}]
)
@pytest.mark.parametrize("symbols", [1, 27, 5000])
@pytest.mark.parametrize("size", [2, 270, 10_000, 10**6, 4 * 10**9])
def test_every_setting_is_chosen_within_its_range_and_fits_the_corpus(choose, size, symbols, budget):
    chosen = choose(size, symbols, **budget)
    values = dataclasses.asdict(chosen)
    assert {name for name, value in values.items() if value is None} <= OPTIONAL
    build(LanguageModelSettings, values | {"time": None})
    assert chosen.batch * chosen.window < size


def test_more_time_or_speed_buys_a_larger_network(choose):
    sizes = [weights(choose(10**9, time=seconds)) for seconds in (5, 60, 1000, 20_000)]
    assert sizes == sorted(set(sizes))
    assert weights(choose(10**9, time=60, speed=2e12)) > sizes[1]
    gpu = choose(10**9, time=60, speed=3e13, device="cuda")
    assert gpu.batch > 2 * choose(10**9, time=60).batch
    assert gpu.accumulate == 1


def test_repeated_data_is_regularised_and_fresh_data_is_not(choose):
    small, medium, large = (choose(size, time=120) for size in (10**4, 10**6, 10**9))
    assert small.dropout > medium.dropout > large.dropout == 0
    assert small.weight_dropout > medium.weight_dropout > large.weight_dropout == 0
    assert small.hidden < medium.hidden
    assert small.step_limit * small.batch * small.window < 100 * 10**4


def test_only_a_large_vocabulary_is_tied(choose):
    assert [choose(10**6, symbols).tie for symbols in (65, 5000)] == [False, True]
    assert not choose(10**6, 5000, embedding=0).tie


@pytest.mark.parametrize("budget", [{}, {"steps": 500}, {"epochs": 2}])
def test_without_time_neither_speed_nor_processes_change_the_recipe(choose, budget):
    assert choose(10**6, speed=None, **budget) == choose(10**6, speed=None, processes=2, **budget)


def test_any_setting_that_is_given_stays(choose):
    given = {"arch": "gru", "hidden": 77, "layers": 3, "embedding": 5, "tie": True, "batch": 7, "window": 9}
    given |= {"dropout": 0.01, "weight_dropout": 0.02, "rate": 0.3, "optimizer": "sgd", "accumulate": 2}
    assert given.items() <= dataclasses.asdict(choose(10**6, time=60, **given)).items()


def test_300_characters_train_with_batch_and_window_shrunk(tmp_path):
    with pytest.warns(seqsmith.SeqsmithWarning, match="too small for --") as caught:
        seqsmith.train("lm", [PROSE[:300]], out=tmp_path / "given", batch=64, window=500, steps=3, quiet=True)
    assert ["--window 500" in str(caught[0].message), "--batch 64" in str(caught[1].message)] == [True, True]
    model = seqsmith.train("lm", [PROSE[:300]], out=tmp_path / "defaults", quiet=True, threads=1)
    assert model.info()["metrics"]["loss"] < math.log(model.info()["symbols"])


def test_the_defaults_learn_a_source_of_known_entropy(tmp_path):
    # Each item is two random letters and then the same two again: 2·ln(4) nats in five symbols.
    generator = random.Random(0)
    items = ["".join(generator.choices("abcd", k=2)) * 2 for _ in range(3000)]
    model = seqsmith.train("lm", items, out=tmp_path, lines=True, steps=100, threads=1, quiet=True)
    assert model.info()["metrics"]["loss"] == pytest.approx(2 * math.log(4) / 5, abs=0.02)
    assert set(model.generate(count=50, seed=0, top_p=0.9)) <= set(items)


def test_a_timed_run_measures_the_real_device_and_prints_its_choice(tmp_path, capsys):
    seqsmith.train("lm", [PROSE[:50_000]], out=tmp_path, time=2, threads=1, device="cpu")
    chosen = tomllib.loads((tmp_path / "config.toml").read_text())
    assert f"--hidden {chosen['hidden']} --layers {chosen['layers']}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "parameters", "last_rate"),
    [
        ("gotch", lambda v: 1024 * (v + 257) + 257 * v, 0.01),
        ("singa", lambda v: 512 * (v + 129 + 257) + 129 * v, 0.001),
        ("caffe2", lambda v: 400 * (v + 101) + 101 * v, 2.5 * 0.9999**2),
    ],
)
def test_the_published_recipes_run(tmp_path, name, parameters, last_rate):
    config = Path(__file__).parents[3] / "examples" / f"{name}.toml"
    model = seqsmith.train("lm", [PROSE[:8000]], out=tmp_path, config=config, steps=3, quiet=True)
    assert model.info()["parameters"] == parameters(model.info()["symbols"])
    records = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [record["rate"] for record in records if "rate" in record][-1] == pytest.approx(last_rate)


def test_an_untimed_run_on_a_gigabyte_gets_a_larger_network(choose):
    assert choose(10**9, epochs=1).hidden >= 2 * choose(10**6, epochs=1).hidden


def test_a_long_line_is_counted_and_does_not_pad_the_validation_batches(tmp_path, monkeypatch):
    sizes, measure = [], LanguageTask.measure
    monkeypatch.setattr(
        LanguageTask,
        "measure",
        lambda task, batch: sizes.append(batch["symbols"].numel()) or measure(task, batch),
    )
    valid = ["abc"] * 2000 + ["a" * 5000]
    with pytest.warns(
        seqsmith.SeqsmithWarning, match="validation reads only the first 4,096 symbols of 1 line"
    ):
        model = seqsmith.train(
            "lm", ["bac", "cab"], valid=valid, out=tmp_path, lines=True, steps=1, hidden=4, quiet=True
        )
    assert model.info()["metrics"]["symbols"] == 2000 * 4 + 4096
    assert sum(sizes) < 30_000


def test_new_symbols_start_at_their_frequencies(tmp_path):
    quiet = {"quiet": True, "threads": 1, "holdout": 0}
    seqsmith.train("lm", ["abcd" * 500], out=tmp_path / "base", steps=60, hidden=16, **quiet)
    text, other = ("".join(random.Random(seed).choices("αβγδεζηθ", k=4000)) for seed in (0, 1))
    model = seqsmith.train("lm", [text], out=tmp_path / "tuned", from_=tmp_path / "base", steps=0, **quiet)
    assert model.evaluate([other])["loss"] == pytest.approx(math.log(8), abs=0.06)
