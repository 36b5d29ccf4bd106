import random
from collections import Counter

import pytest
from seqeval.metrics import classification_report

from seqsmith.data.tags import chunks
from seqsmith.errors import SeqsmithWarning
from seqsmith.tasks.encoder.model import label_tallies, micro_average, per_label, unknown_labels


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


def test_no_entities_at_all_score_zero():
    assert micro_average(label_tallies([], [])) == {"f1": 0, "precision": 0, "recall": 0}


def test_unknown_labels_are_named_with_their_counts():
    with pytest.warns(SeqsmithWarning, match=r"the data has 2 labels .* wrong: 'x' \(2\), 'y' \(1\)$"):
        assert unknown_labels("yaxx", "ab", "the data") == ["x", "y"]
