import random
from collections import Counter
from itertools import permutations

import pytest
from seqeval.metrics import classification_report
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, precision_recall_fscore_support

from seqsmith.data.tags import chunks
from seqsmith.errors import SeqsmithWarning
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.encoder.model import label_tallies, micro_average, per_label, unknown_labels
from seqsmith.tasks.ranker.model import ranking_tallies


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("letters", ["I", "BI", "BIES"])
def test_entity_scores_agree_with_seqeval_on_any_tags(letters, seed):
    generator = random.Random(seed)
    tags = [
        "O",
        "O",
        *(f"{letter}-{label}" for letter in letters for label in ("PER", "creative-work", "a:b")),
    ]
    wanted = [generator.choices(tags, k=generator.randint(1, 9)) for _ in range(60)]
    found = [[tag if generator.random() < 0.7 else generator.choice(tags) for tag in each] for each in wanted]
    sums = Counter()
    for predicted, true in zip(found, wanted, strict=True):
        sums.update(label_tallies(chunks(predicted), chunks(true)))

    report = classification_report(wanted, found, output_dict=True, zero_division=0)
    ours = per_label(sums) | {"micro avg": micro_average(sums)}
    assert ours.keys() == report.keys() - {"macro avg", "weighted avg"}
    for label, own in ours.items():
        theirs = report[label] | {"f1": report[label]["f1-score"]}
        assert own == pytest.approx({key: theirs[key] * (1 if key == "support" else 100) for key in own})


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


def test_no_entities_at_all_score_zero():
    assert micro_average(label_tallies([], [])) == {"f1": 0, "precision": 0, "recall": 0}


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_ranking_scores_agree_with_scikit_learn_and_with_the_worst_order_of_ties(levels):
    generator = random.Random(levels)
    for _ in range(40):
        relevant = [True, False, *generator.choices([True, False], k=generator.randint(0, 3))]
        generator.shuffle(relevant)
        scores = [float(generator.randrange(levels)) for _ in relevant]
        orders = (
            sorted(order, key=lambda pair: -pair[0])
            for order in permutations(zip(scores, relevant, strict=True))
        )
        worst = max([label for _, label in order].index(True) + 1 for order in orders)
        assert ranking_tallies(scores, relevant) == pytest.approx(
            {
                "queries": 1,
                "average_precision": average_precision_score(relevant, scores),
                "reciprocal_rank": 1 / worst,
            }
        )


@pytest.mark.parametrize("label", [True, False])
def test_a_query_with_one_label_is_skipped(label):
    assert ranking_tallies([0.5, 0.2], [label] * 2) == {"skipped_queries": 1}


def test_unknown_labels_are_named_with_their_counts():
    with pytest.warns(SeqsmithWarning, match=r"the data has 2 labels .* wrong: 'x' \(2\), 'y' \(1\)$"):
        assert unknown_labels("yaxx", "ab", "the data") == ["x", "y"]
