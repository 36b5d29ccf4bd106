"""Counting n-grams, against a Counter; and what training makes of them."""

import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from ngram_kit import counts_in, sample_of, terms
from training_kit import prose, train

import seqsmith
from seqsmith import LanguageModel, ModelError
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import kernels
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm import counting
from seqsmith.tasks.lm.native_pass import NativePass
from seqsmith.tasks.lm.network import LanguageNetwork
from seqsmith.tasks.lm.spec import Architecture
from seqsmith.training.trainer import Validator

pytestmark = pytest.mark.usefixtures("torch_threads")


def random_ids(size, symbols, seed=0):
    return np.random.default_rng(seed).integers(0, symbols, size)


def brute_force(texts, orders):
    ngrams = (
        tuple(text[at : at + size])
        for text in texts
        for size in range(1, orders + 2)
        for at in range(len(text) - size + 1)
    )
    return {ngram: count for ngram, count in Counter(ngrams).items() if count > 1}


def counted(ids, orders, symbols, parent=None, *, items=False):
    table = counting.count_ngrams(sample_of(ids, items=items), orders, symbols, parent)
    return counts_in(table.to_tensors())


def assert_same_counts(found, wanted):
    assert found.keys() == wanted.keys()
    for ngram, count in wanted.items():
        assert found[ngram] == count if count <= 64 else 0.91 * count < found[ngram] <= count


@pytest.mark.parametrize(
    ("size", "symbols", "orders"), [(2, 9, 3), (31, 2, 16), (3000, 3, 8), (3000, 40, 1), (9000, 70_000, 2)]
)
def test_all_that_was_seen_twice_is_counted_and_nothing_else(size, symbols, orders):
    ids = random_ids(size, symbols).tolist()
    assert_same_counts(counted(ids, orders, symbols), brute_force([ids], orders))


def test_a_repeated_passage_counts_once():
    first, second = (random_ids(300, 9, seed).tolist() for seed in (0, 1))
    found = counted([*first, 9, *second, 10, *first[20:], 11, *first[50:90]], 6, 12)
    assert_same_counts(found, brute_force([[*first, 9, *second, 10]], 6))


def test_a_repeated_item_counts_once_and_no_ngram_spans_two_items():
    generator = random.Random(0)
    items = [tuple(generator.choices([2, 3, 4], k=generator.randint(1, 5))) for _ in range(200)]
    found = counted([1, *(symbol for item in items for symbol in (*item, 1))], 4, 5, items=True)
    wanted = brute_force([(1, *item, 1) for item in set(items)], 4)
    assert_same_counts(found, wanted | {(1,): found[1,]})


def test_a_third_copy_is_predicted_from_counts_that_include_it():
    passage, places = random_ids(40, 9).tolist(), np.arange(123)
    text = sample_of([*passage, 9, *passage, 10, *passage, 11])
    assert text.leaves_out(places).tolist() == [True] * 82 + [False] * 40 + [True]
    items = sample_of([1, 2, 1, 2, 1, 3, 1, 2, 1], items=True)
    assert items.leaves_out(places[:8]).tolist() == [True] * 6 + [False] * 2


def test_of_a_large_corpus_only_the_marked_stretches_are_counted(monkeypatch):
    monkeypatch.setattr(counting, "_STRETCH", 50)
    monkeypatch.setattr(counting, "_STRETCHES", 7)
    ids = random_ids(1000, 4)
    marks = sample_of(ids).leaves_out(np.arange(len(ids)))
    edges = np.flatnonzero(np.diff(marks)) + 1
    assert marks.sum() == 350
    assert_same_counts(
        counted(ids, 3, 4), brute_force([own.tolist() for own in np.split(ids, edges)[::2]], 3)
    )


def test_a_full_table_drops_the_rarest(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_NGRAMS", 300)
    ids = random_ids(2000, 4).tolist()
    every = brute_force([ids], 5)
    least = sorted(every.values())[-301] + 1
    assert least > 2
    assert_same_counts(counted(ids, 5, 4), {ngram: count for ngram, count in every.items() if count >= least})


def test_fine_tuning_keeps_the_larger_count_of_each_ngram():
    old, new = random_ids(200, 4), random_ids(200, 6, seed=1)
    parent = counting.count_ngrams(sample_of(old), 3, 4)
    ours, theirs = (Counter(brute_force([ids.tolist()], 3)) for ids in (new, old))
    table = counting.count_ngrams(sample_of(new), 3, 6, parent)
    found = counts_in(table.to_tensors())
    assert_same_counts(found, ours | theirs)
    assert table.own.tolist() == [ours[ngram] >= theirs[ngram] for ngram in found]
    assert counted(old, 3, 4, parent) == counts_in(parent.to_tensors())


@pytest.mark.parametrize("native", [True, False])
def test_a_position_is_trained_on_counts_that_lack_it(native):
    ids, orders = random_ids(150, 4), 4
    table = counting.count_ngrams(sample_of(ids), orders, 4)
    torch.manual_seed(0)
    network = LanguageNetwork(Architecture("lstm", 5, 1, 3, False, orders), 4, table)
    torch.nn.init.normal_(network.ngrams.weight)
    symbols, tensors = torch.from_numpy(ids)[None], {k: v.numpy() for k, v in network.state_dict().items()}
    with torch.no_grad(), kernels(native=native):
        every_target, state = torch.ones(1, 149, dtype=torch.bool), network.zero_state(1)
        if native:
            found = NativePass(network)(*(own.numpy() for own in (symbols, *state, every_target)))
        else:
            found = network.loss(symbols, state, every_target)[0]
        outputs, *_ = network(symbols[:, :-1], Layout(1, 149, None, native=native), network.zero_state(1))
        logits = network.plain_logits(outputs).double()
    every, text = Counter(brute_force([ids.tolist()], orders)), ids.tolist()
    for at in range(1, len(text)):
        contexts = [tuple(text[start:at]) for start in range(max(at - orders, 0), at)]
        # An n-gram is left out as a context, and as a context with this target. One may be both.
        without = {own: count for own, count in (every - Counter(contexts)).items() if count > 1}
        following = every - Counter((*context, text[at]) for context in contexts)
        following = {own: count for own, count in following.items() if count > 1}
        logits[at - 1] += torch.from_numpy(
            terms(tensors, without, text[:at], outputs[at - 1].numpy(), following)
        )
    assert found == pytest.approx(torch.nn.functional.cross_entropy(logits, symbols[0, 1:], reduction="sum"))


def test_noise_teaches_nothing_however_often_it_is_counted(out):
    noise = "".join(random.Random(0).choices("abcd", k=6000))
    model = train([noise, noise], out, ngrams=8, hidden=4, batch=32, steps=100, holdout=0)
    other = "".join(random.Random(1).choices("abcd", k=6000))
    assert model.evaluate([other])["loss"] == pytest.approx(math.log(4), abs=0.02)


def test_ngrams_spare_the_network_the_spelling(data, out, twin):
    with_table, without = train(data, out, ngrams=5).info(), train(data, twin, ngrams=0).info()
    assert with_table["metrics"]["loss"] < 0.6 * without["metrics"]["loss"]
    assert [with_table["format_version"], without["format_version"]] == [2, 1]
    assert [with_table["stored_ngrams"] > 100, without["stored_ngrams"]] == [True, 0]


@pytest.mark.parametrize("shape", [{"ngrams": 3}, {"ngrams": 0}, {"ngrams": 3, "lines": True, "window": 99}])
def test_the_check_of_a_run_with_nothing_held_out_is_native_too(data, out, twin, monkeypatch, shape):
    losses, measure = [], Validator.training_loss
    monkeypatch.setattr(Validator, "training_loss", lambda *given: losses.append(measure(*given)))
    train(data, out, holdout=0, steps=0, native=False, **shape)
    monkeypatch.delattr(LanguageNetwork, "loss")
    train(data, twin, holdout=0, steps=0, **shape)
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("unit", ["char", "byte"])
@pytest.mark.parametrize(
    ("rows", "is_stored"),
    [
        ("é 7391", False),
        ("7391 é 7391", False),
        ("é 7391\né 7391\né 7391", False),
        ("é 7391\nÉ  7391", False),
        ("é 7391\na 7391", True),
    ],
)
def test_only_what_two_different_rows_hold_is_in_the_file(out, rows, is_stored, unit, lines):
    text = f"{prose()}{rows}\n{prose(seed=1)}"
    model = train([text], out, ngrams=5, steps=0, holdout=0, unit=unit, lines=lines, window=64)
    stored = [model.spec.vocabulary.decode(ngram) for ngram in counts_in(model.file.tensors)]
    assert len(stored) > 100
    assert "7391" in stored if is_stored else set("7391").isdisjoint("".join(stored))


def test_an_average_of_checkpoints_keeps_the_table(data, out, tmp_path):
    model = train(data, out, ngrams=3)
    seqsmith.export(out, tmp_path / "mean.safetensors", average=2, int8=True)
    assert counts_in(seqsmith.load(tmp_path / "mean.safetensors").file.tensors) == counts_in(
        model.file.tensors
    )


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("symbols", lambda own: own + 100),
        ("symbols", lambda own: own[::-1]),
        ("symbols", lambda own: own[1:]),
        ("symbols", lambda own: own.astype(np.float32)),
        ("children", lambda own: own + 9),
        ("children", lambda own: own[::-1]),
        ("children", lambda own: own.astype(np.uint32) - 1),
        ("counts", lambda own: own * 0),
        ("counts", lambda own: own.astype(np.uint16)),
    ],
)
def test_a_damaged_table_is_refused(random_model_file, name, damage):
    file = random_model_file()
    with pytest.raises(ModelError, match=r"n-?grams"):
        LanguageModel(
            ModelFile(file.header, file.tensors | {f"ngrams.{name}": damage(file.tensors[f"ngrams.{name}"])})
        )
