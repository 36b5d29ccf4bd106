"""Calibrated probabilities, abstaining, the figures of `eval`, and distillation."""

import random

import numpy as np
import pytest
from pairs_kit import read_data, train, words
from scipy.optimize import minimize
from transducer_kit import CONDITIONS, TRANSDUCER, lexicon, pronounced, random_transducer, speller

import seqsmith
from seqsmith import ModelError, SeqsmithWarning, SettingError
from seqsmith.tasks.calibration import fit_logistic

RARELY = {
    "target_unit": "symbols",
    "hidden": 24,
    "batch": 32,
    "rate": 0.02,
    "valid_every": 200,
    "checkpoint_every": 200,
}


@pytest.mark.parametrize("scale", [1, 30])
def test_the_fit_finds_the_least_of_its_cost(scale):
    generator = np.random.default_rng(0)
    features, right = generator.normal(0, scale, (40, 3)), generator.random(40) < 0.7
    prior, spread = np.array([1, 0, 0]), np.array([0.5, 1, 2])

    def cost(own):
        return (
            np.logaddexp(0, features @ own).sum()
            - (features @ own)[right].sum()
            + (((own - prior) / spread) ** 2).sum() / 2
        )

    assert fit_logistic(features, right, prior, spread) == pytest.approx(
        minimize(cost, 0 * prior).x, abs=1e-3
    )


def noisy(count, seed):
    """An `a` is one of two phones, by chance."""
    generator = random.Random(seed)
    return [
        (word, " ".join(generator.choice("AAAE") if own == "A" else own for own in phones.split()))
        for word, phones in lexicon(count, seed)
    ]


@pytest.mark.parametrize("network", [TRANSDUCER | {"members": 1}, {}], ids=["transducer", "lstm"])
def test_a_probability_is_the_chance_of_being_right(out, network):
    model = train(noisy(2000, 0), out, **network | RARELY, steps=200, holdout=0.4, label_smoothing=0.3)
    test = noisy(1500, 1)
    scores = model.evaluate(test)
    assert scores["mean_probability"] == pytest.approx(1 - scores["sequence_error"] / 100, abs=0.05)
    found = model.predict([word for word, _ in test], n_best=4)
    assert np.mean([np.exp(own.logprob) for own in found]) < scores["mean_probability"] - 0.1
    for own in ([each.probability for each in result.n_best] for result in found):
        assert (sorted(own, reverse=True), sum(own) <= 1 + 1e-9) == (own, True)


def test_an_output_below_the_least_probability_is_withheld():
    model = random_transducer()
    found = model.predict("ab", n_best=2)
    assert model.predict("ab", n_best=2, min_probability=found.probability) == found
    assert model.predict("ab", n_best=2, min_probability=found.probability + 1e-6) == found._replace(
        output=None
    )


def test_the_figures_of_eval():
    model = speller(conditions=CONDITIONS).with_lexicon([("do", "D U"), ("do", "D O")])
    rows = [
        ("bad", "B E D", "V"),
        ("bad", "B A D", "V"),
        ("bad", "B A", "N"),
        ("do", "D O", "V;PST"),
        ("жa", "E A", "V"),
    ]
    with pytest.warns(SeqsmithWarning) as warned:
        scores = model.evaluate([*rows, ("a", "A", "FUT")], min_probability=0.5, n_best=2)
    assert "counted 1 source as wrong" in str(warned[-1].message)
    wanted = {"sources": 5, "sequence_error": 80, "token_error": 40, "top_1_accuracy": 20, "coverage": 60}
    wanted |= {
        "answered_error": 200 / 3,
        "mean_probability": 0.6,
        "calibration_error": 0.4,
        "from_lexicon": 1,
    }
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted, abs=1e-3)
    assert scores["top_2_accuracy"] >= 40
    assert scores["per_condition"]["V"] == pytest.approx(
        {"sequence_error": 200 / 3, "token_error": 200 / 7, "sources": 3}
    )
    assert [tuple(own.values()) for own in scores["confusions"]] == [
        ("", "D", 1),
        ("O", "U", 1),
        ("E", "<unk>", 1),
        ("A", "", 1),
    ]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    train(lexicon(500), out := tmp_path_factory.mktemp("teacher"), **TRANSDUCER | RARELY, steps=200)
    return out


def test_a_student_learns_from_its_teacher_what_its_own_pairs_lack(teacher, tmp_path):
    own = [pair for pair in lexicon(60, 1) if "x" not in pair[0]]
    (unlabelled := tmp_path / "words.txt").write_text("\n".join(words(400, 2, "abcdehlox", 7)).upper())
    student = train(
        own,
        tmp_path / "run",
        **TRANSDUCER | RARELY | {"members": 1},
        steps=200,
        teacher=teacher,
        unlabelled=unlabelled,
    )
    assert student.predict("boxed").output == pronounced("boxed")
    assert student.evaluate(lexicon(100, 3))["sequence_error"] < 10


def test_a_teacher_answers_made_up_words_and_none_that_are_held_out(teacher):
    valid = lexicon(100, 5)
    dataset, _ = read_data(lexicon(40, 1), {"teacher": [teacher, teacher]}, valid)
    sources = {pair.source for pair in dataset._corpus.train.pairs}
    assert len(sources) > 300
    assert sources.isdisjoint(word for word, _ in valid)


def test_mistakes_in_distilling(teacher, random_model_file, tmp_path):
    random_model_file().write(tmp_path / "lm")
    with pytest.raises(ModelError, match="--teacher takes seq2seq"):
        seqsmith.check("seq2seq", lexicon(9), teacher=tmp_path / "lm")
    with pytest.raises(ModelError, match="cannot write most"):
        seqsmith.check("seq2seq", [(word, word) for word, _ in lexicon(9)], teacher=teacher)
    with pytest.raises(SettingError, match="--teacher"):
        seqsmith.check("seq2seq", lexicon(9), unlabelled=tmp_path / "lm")
