"""What a classifier predicts."""

import json
import random

import pytest
import torch
from random_labellers import model_of, random_file, random_model, reference
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.encoder.model import label_tallies, per_label

pytestmark = pytest.mark.usefixtures("torch_threads")
CNN = {"widths": (2, 3)}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("the cat, a dog!", "the cat , a dog !"), ("我爱北京12。", "我 爱 北 京 12 。"), ('#"', '# "')],
)
def test_the_likeliest_labels(text, tokens):
    model = random_model("classifier", **CNN)
    logits = torch.tensor(reference(model, tokens.split())[0])
    ranked = sorted(zip(logits.softmax(0).tolist(), model.spec.labels, strict=True), reverse=True)
    wanted = [(label, pytest.approx(probability, abs=1e-5)) for probability, label in ranked]
    for count in (1, 2, 4, 99):
        assert model.predict(text, n_best=count) == (*wanted[0], wanted[:count])
    best = dict(zip(("output", "probability"), wanted[0], strict=True))
    assert json.loads(json.dumps(model.predict(text).to_json())) == best | {"n_best": [best]}


def test_ties_and_extreme_logits():
    def likeliest(*logits):
        file = random_file("classifier")
        file.tensors["output.weight"][:], file.tensors["output.bias"][:] = 0, logits
        best = model_of(file).predict("a", n_best=3).n_best
        return [(file.header["labels"].index(label), probability) for label, probability in best]

    assert [label for label, _ in likeliest(1, 2, 2, 1)] == [1, 2, 0]
    assert likeliest(3e38, -3e38, 0, 3e38) == [(0, 0.5), (3, 0.5), (2, 0)]


def test_a_classifiers_scores():
    model = random_model("classifier", biases={"spam": 50})
    scores = model.evaluate([("a cat", "spam"), ("a dog", "ham"), ("the mat", "spam"), ("sat", "spam")])
    assert scores["confusion"] == {"ham": {"spam": 1}, "spam": {"spam": 3}}
    assert (scores["accuracy"], scores["macro_f1"]) == (75, pytest.approx(100 * 3 / 7))


@pytest.mark.parametrize("seed", range(5))
def test_classification_scores_agree_with_scikit_learn(seed):
    generator = random.Random(seed)
    wanted = generator.choices(["a", "b", "right:c", "never found"], [5, 3, 2, 1], k=80)
    found = generator.choices(["a", "b", "right:c", "never true"], k=80)
    sums = label_tallies(*(zip(labels, range(80), strict=True) for labels in (found, wanted)))

    expected = {
        "accuracy": accuracy_score(wanted, found),
        "macro_f1": f1_score(wanted, found, average="macro"),
    }
    assert Classifier.rates(sums) == pytest.approx({name: 100 * rate for name, rate in expected.items()})
    each = zip(*precision_recall_fscore_support(wanted, found, zero_division=0), strict=True)
    assert per_label(sums) == {
        label: pytest.approx({"precision": 100 * p, "recall": 100 * r, "f1": 100 * f1, "support": support})
        for label, (p, r, f1, support) in zip(sorted({*wanted, *found}), each, strict=True)
    }
