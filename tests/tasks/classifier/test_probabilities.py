"""Calibration, abstaining and explanations."""

import csv
import math
import random
import re

import numpy as np
import pytest
from labels_kit import TOPICS, classified, run, write, write_data
from sklearn.linear_model import LogisticRegression

import seqsmith
from seqsmith.tasks.calibration import fit_logistic, fit_softmax

pytestmark = pytest.mark.usefixtures("torch_threads")


def noisy(count, seed):
    """A text with `then` has its topic's label only two times in three."""
    generator = random.Random(seed)
    return [
        (text, generator.choice([label, generator.choice(list(TOPICS))]) if "then" in text else label)
        for text, label in classified(count, seed)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    seqsmith.train(
        "classifier", noisy(1500, 0), out=(out := tmp_path_factory.mktemp("run")), quiet=True, threads=1
    )
    return out


def test_the_fits_are_scikit_learns():
    generator = np.random.default_rng(0)
    features, weights = generator.normal(size=(300, 3)), generator.uniform(0.1, 2, 300)
    right = features @ [1, -2, 0.5] + generator.logistic(size=300) > 0
    wanted = LogisticRegression(C=4, fit_intercept=False, tol=1e-10).fit(features, right, weights).coef_[0]
    assert fit_logistic(features, right, [0] * 3, [2] * 3, weights) == pytest.approx(wanted, abs=1e-3)
    options = np.stack([np.zeros_like(features), features, features], axis=1)
    found = fit_softmax(options, right.astype(int), [0] * 3, [2] * 3, np.array([0, 0, -1e9]), weights)
    assert found == pytest.approx(wanted, abs=1e-3)


def test_probabilities_match_accuracy_and_eval_shows_what_abstaining_gains(folder):
    model, test = seqsmith.load(folder), noisy(2000, 1)
    results, scores = model.predict([text for text, _ in test]), model.evaluate(test, min_probability=0.85)
    claimed = np.array([own.probability for own in results])
    right = np.array([own.output == label for own, (_, label) in zip(results, test, strict=True)])
    assert 0.8 < right.mean() < 0.95
    assert (
        scores["mean_probability"]
        == pytest.approx(claimed.mean(), abs=1e-5)
        == pytest.approx(right.mean(), abs=0.03)
    )
    for level in scores["abstaining"]:
        kept = right[claimed >= level["min_probability"]]
        assert level["coverage"] == pytest.approx(len(kept) / 20)
        assert level["accuracy"] == (pytest.approx(100 * kept.mean()) if len(kept) else None)
    assert scores["answered_accuracy"] == pytest.approx(100 * right[claimed >= 0.85].mean())
    assert scores["accuracy"] == pytest.approx(100 * right.mean())


@pytest.mark.parametrize(
    "text", ["quantum chromodynamics explained", "Wie spät ist es?", "我喜欢北京", "we saw the election"]
)
def test_text_of_another_kind_gets_little_probability(folder, text):
    model = seqsmith.load(folder)
    assert (
        model.predict(text).probability < 0.5 < 0.8 < model.predict("we saw the rice yesterday").probability
    )
    assert sum(own.probability for own in model.predict(text, n_best=3).n_best) == pytest.approx(1)


def test_abstaining_from_a_flag_and_from_the_file(folder, tmp_path):
    texts, stored = "we saw the rice\nquantum\n\n", tmp_path / "stored.safetensors"
    assert run("predict", folder, "--min-probability", 0.6, stdin=texts).lines == ["food", "", ""]
    run("export", folder, "--out", stored, "--min-probability", 0.6, "--int8")
    assert [own["output"] for own in run("predict", stored, "--json", stdin=texts).json] == [
        "food",
        None,
        None,
    ]
    assert run("predict", stored, "--n-best", 2, stdin=texts).lines[1] == ""
    assert run("predict", stored, "--min-probability", 0, stdin=texts).lines[1] in TOPICS
    run("predict", stored, write(tmp_path / "a.txt", texts), "--out", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert (rows[1]["prediction"], 0.3 < float(rows[1]["probability"]) < 0.6) == ("", True)
    data = write_data(tmp_path / "b.tsv", "classifier", [("we saw the rice", "food"), ("quantum", "sky")])
    assert re.search(r"coverage +50.0000\nanswered_accuracy +100.0000", run("eval", stored, data).stdout)
    assert "--onnx" in run("export", stored, "--out", tmp_path / "a.onnx", "--onnx", status=2).stderr


def test_a_words_weight_is_what_the_log_odds_lose_without_it(folder):
    model, text = seqsmith.load(folder), "😀 Our Rice, and the rice soup"
    result = model.predict(text, explain=True)

    def odds(own):
        chance = math.exp(model.score([(own, result.output)])[0].logprob)
        return math.log(chance / (1 - chance))

    assert result[:3] == model.predict(text)
    assert {word.text for word in result.words[:2]} == {"Rice", "soup"}
    assert [word.weight for word in result.words] == sorted(
        (word.weight for word in result.words), reverse=True
    )
    for word in result.words:
        assert (text[word.start : word.end], word.label) == (word.text, "food")
        without = re.sub(rf"(?i)(?<!\w){re.escape(word.text)}(?!\w)|{re.escape(word.text)}(?<=\W)", " ", text)
        assert word.weight == pytest.approx(odds(text) - odds(without), abs=1e-3)


def test_a_long_text_is_explained_by_a_word_at_its_end(out):
    generator, words = random.Random(0), [f"w{number}x" for number in range(300)]
    data = [(" ".join([*generator.sample(words, 80), text]), label) for text, label in classified(900)]
    model = seqsmith.train("classifier", data, out=out, quiet=True, threads=1)
    result = model.predict(" ".join([*words[:100], "rice"]), explain=True)
    assert (result.output, result.words[0].text) == ("food", "rice")


def test_explaining_on_the_command_line(learnt, tmp_path):
    model = learnt("classifier")
    assert re.fullmatch(
        r"food\tsoup \(\d+\.\d\).*\n\n", run("predict", model, "--explain", stdin="the soup\n\n").stdout
    )
    assert (
        "drop --explain" in run("predict", model, "--explain", "--out", tmp_path / "a.csv", status=2).stderr
    )
