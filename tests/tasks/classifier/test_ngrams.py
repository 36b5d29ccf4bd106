"""A classifier's n-grams: against scikit-learn's SVM, alone on few examples, and beside a network."""

import math
import re
from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest
from labels_kit import FILLERS, FROM_THE_BASE, LEARNING, TOPICS, classified, run, train, write_data
from sklearn.svm import LinearSVC

import seqsmith
from seqsmith import _core
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.classifier.ngrams import as_marks

pytestmark = pytest.mark.usefixtures("torch_threads")

QUIET = {"quiet": True, "threads": 1, "device": "cpu"}
ASKED = ["the rice was near", "Goals, and SOUPS!", "zzz", "sun sun sun", "北京 rain"]


def runs_of(word):
    return {("run", f" {word} "[at : at + n]) for n in range(2, 6) for at in range(len(word) + 3 - n)}


def terms_of(text):
    words = re.findall(r"[北京]|\w+|\S", text.lower())
    stems = sorted({word[:4] for word in words if word.isalnum()})
    kinds = {"word": words, "bigram": pairwise(["", *words, ""]), "pair": combinations(stems, 2)}
    return {(kind, own) for kind, found in kinds.items() for own in found}


def reference_scores(examples, labels, cost, asked):
    """The same features from strings, with no hashing and no folding of runs into words."""

    def held(text):
        return terms_of(text).union(*(runs_of(own) for kind, own in terms_of(text) if kind == "word"))

    counts = Counter(term for text, _ in examples for term in held(text))
    columns = {term: at for at, term in enumerate(term for term in counts if counts[term] > 1)}
    by_label = Counter((term, label) for text, label in examples for term in held(text))

    rarest = min(counts[term] for term in columns if term[0] == "word")

    def vector(text):
        values, square = np.zeros(len(columns)), 0.0
        for kind, own in terms_of(text):
            parts = {(kind, own): {"word": 1, "bigram": 0.7, "pair": 1.1}[kind]}
            parts |= dict.fromkeys(runs_of(own), 3 / math.sqrt(len(runs_of(own)))) if kind == "word" else {}
            for term, weight in parts.items():
                value = weight * (
                    1 + math.log((len(examples) + 1) / (counts[term] + 1 if term in columns else rarest))
                )
                square += value**2 * (kind == "word" or term in columns)
                if term in columns:
                    agreeing = sum(by_label[term, label] * (by_label[term, label] - 1) for label in labels)
                    values[columns[term]] += (
                        value * ((agreeing + 0.15) / (counts[term] * (counts[term] - 1) + 1)) ** 0.1
                    )
        return values / math.sqrt(square)

    rows = np.array([vector(text) for text, _ in examples])
    scale = np.square(rows).sum(axis=1).mean() ** -0.5
    svm = LinearSVC(C=cost, intercept_scaling=0.5**0.5, tol=1e-9, max_iter=100_000)
    svm.fit(rows * scale, [labels.index(label) for _, label in examples])
    return svm.decision_function(np.array(list(map(vector, asked))) * scale)


def fitted(examples, labels, cost, passes, threads=1):
    svm = _core.NgramSvm(len(labels), None, [])
    marks = as_marks([[label] for _, label in examples], {label: at for at, label in enumerate(labels)})
    svm.add(_core.TextTokenizer(True, ()), [text for text, _ in examples], marks, np.ones(len(marks), "f"))
    svm.choose(10**6, 2)
    svm.solve(cost, passes, threads)
    return svm.result()


@pytest.mark.parametrize("cost", [0.1, 2])
def test_scores_are_those_of_scikit_learns_svm(out, cost):
    examples, labels = list(dict(classified(80)).items()), sorted(TOPICS)
    stored, tensors = fitted(examples, labels, cost, 300)
    header = seqsmith.train("classifier", examples, out=out, **QUIET).file.header
    model = seqsmith.Classifier(ModelFile({**header, "ngrams": stored}, tensors))
    wanted = reference_scores(examples, labels, cost, ASKED)
    np.testing.assert_allclose(model.native.ngram_scores(ASKED, 1)[0], wanted, atol=1e-3)


def test_threads_change_no_bit():
    topics = {f"label{number}": [f"word{number}"] for number in range(40)}
    one, two = (fitted(classified(3000, topics=topics), list(topics), 1, 3, threads)[1] for threads in (1, 2))
    assert all(np.array_equal(one[name], two[name]) for name in one)


def test_a_word_of_one_row_leaves_no_trace_however_often_the_row_comes(out):
    examples = [*classified(60), *[("my number is qx7zvjk", "food")] * 5, ("MY NUMBER IS  QX7ZVJK", "food")]
    model = seqsmith.train("classifier", examples, out=out, **QUIET)
    secret, other = model.native.ngram_scores(["the qx7zvjk", "the kjvz7xq"], 1)[0]
    assert secret == pytest.approx(other, abs=1e-6)


def test_few_examples_are_cross_validated_and_all_trained_on(tmp_path, out):
    data = write_data(
        tmp_path / "a.tsv",
        "classifier",
        [*classified(90), ("we saw the zebra", "zoo"), ("it was our zebra", "zoo")],
    )
    done = run("check", "classifier", data)
    assert "training on 92 examples" in done.stdout
    assert "cross-validating in 5 folds" in done.stdout
    model = seqsmith.train("classifier", data, out=out, **QUIET)
    metrics = model.info()["metrics"]
    assert (model.info()["arch"], metrics["folds"], metrics["step"]) == ("linear", 5, 0)
    assert 90 < metrics["accuracy"] < model.evaluate(data)["accuracy"] == 100  # one zebra teaches no fold
    assert 0 < metrics["spread"] < 10
    assert "held_out" not in model.file.header
    assert f"± {metrics['spread']:.2f}" in (out / "report.html").read_text("utf-8")
    before = (out / "model.safetensors").read_bytes()
    seqsmith.train("classifier", data, out=out, **QUIET)
    assert (out / "model.safetensors").read_bytes() == before


def test_cross_validation_is_not_flattered_by_repeats(out):
    texts = dict(classified(150, topics={"any": FILLERS}))
    noise = [(own, "ab"[at % 2]) for at, text in enumerate(texts) for own in (text, text.upper(), f" {text}")]
    assert seqsmith.train("classifier", noise, out=out, **QUIET).info()["metrics"]["accuracy"] < 65


def test_a_labels_name_is_an_example(out):
    examples = [*classified(40), ("it never came", "LostParcel"), ("where is that parcel", "LostParcel")]
    assert seqsmith.train("classifier", examples, out=out, **QUIET).predict("parcel").output == "LostParcel"


def in_order(count, seed):
    """The label tells which of two words comes first, at a distance that no n-gram spans."""
    for at, (text, _) in enumerate(classified(count, seed, {"any": FILLERS})):
        first, second = ("ann", "bob") if at % 2 else ("bob", "ann")
        yield f"so {first} {text} {second} so", first


@pytest.mark.parametrize("needs_network", [False, True])
def test_the_held_out_examples_decide_on_the_network(out, needs_network):
    # Without the n-grams of its neighbours, only a network that reads the whole text knows a word's place.
    def examples(count, seed):
        if not needs_network:
            return classified(count, seed)
        return [
            (text.replace(" ann ", " x ann x ").replace(" bob ", " x bob x "), label)
            for text, label in in_order(count, seed)
        ]

    model = seqsmith.train(
        "classifier", examples(200, 0), valid=examples(60, 1), out=out, step_limit=120, **QUIET
    )
    assert ("hidden" in model.info()) == needs_network
    assert model.evaluate(examples(60, 2))["accuracy"] > 90
    assert ("added nothing" in (out / "report.html").read_text("utf-8")) != needs_network


def test_the_network_is_asked_only_in_doubt(learnt):
    model, asked = seqsmith.load(learnt("classifier")), []

    class Counting:
        def encode(self, ids, lengths, head, out, threads):
            asked.append(len(lengths))
            model.native.encode(ids, lengths, head, out, threads)

    texts = ["we saw the soup", "we saw the", "our team was near"]
    assert model.with_engine(Counting()).predict(texts) == model.predict(texts)
    assert asked == [1]


@pytest.mark.parametrize("network", [False, True])
def test_fine_tuning_keeps_words_that_the_new_data_lacks(out, twin, network):
    settings = (
        LEARNING
        if network
        else {"arch": "linear", "hidden": None, "embedding": None, "widths": None, "pool": None}
    )
    train("classifier", classified(300), twin, **settings)
    later = {"food": ["bread", "pasta"], "sport": ["goal"], "sky": ["rain"], "money": ["coin"]}
    model = train("classifier", classified(200, 1, later), out, from_=twin, **LEARNING | FROM_THE_BASE)
    scores = model.native.ngram_scores(
        [f"we saw the {word}" for word in ("soup", "fog", "pasta", "coin")], 1
    )[0]
    assert [model.spec.labels[own] for own in scores.argmax(axis=1)] == ["food", "sky", "food", "money"]


def test_a_sample_for_the_ngrams_keeps_every_label(out):
    examples = [*classified(3000), *((f"{word} zebra", "animal") for word in FILLERS[:3])]
    model = seqsmith.train(
        "classifier", examples, out=out, arch="linear", ngram_examples=100, holdout=0, **QUIET
    )
    assert model.predict("zebra").output == "animal"


def test_settings_that_contradict_each_other(out):
    for more, message in (
        ({"hidden": 8}, "--hidden needs a network"),
        ({"ngram_features": 0}, "n-grams alone"),
    ):
        with pytest.raises(seqsmith.SettingError, match=message):
            seqsmith.train("classifier", classified(9), out=out, arch="linear", **more)


def test_a_linear_parent_stays_if_the_new_data_makes_it_worse(out, twin):
    parent = seqsmith.train("classifier", classified(300), out=twin, **QUIET)
    wrong = [
        (text, "food" if label == "sky" else "sky" if label == "food" else label)
        for text, label in classified(300, 1)
    ]
    settings = {"out": out, "from_": twin, "valid": classified(100, 2), **QUIET}
    with pytest.raises(seqsmith.SettingError, match="drop --ngram-features 0"):
        seqsmith.train("classifier", wrong, ngram_features=0, **settings)
    child = seqsmith.train("classifier", wrong, **settings)
    assert np.array_equal(child.file.tensors["ngrams.weight"], parent.file.tensors["ngrams.weight"])
