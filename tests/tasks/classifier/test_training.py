"""What training a classifier makes of its data."""

import pytest
from labels_kit import (
    classified,
    train,
    write,
)

from seqsmith.errors import SeqsmithWarning
from seqsmith.tasks.classifier.corpus import read_classified

pytestmark = [
    pytest.mark.usefixtures("torch_threads"),
    pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning"),
]


@pytest.mark.parametrize(("weights", "chance"), [(None, 0.2), ("balanced", 0.5), ("spam=12", 0.75)])
def test_class_weights_set_the_odds_where_the_text_says_nothing(out, weights, chance):
    data = [("one and the same", "ham")] * 8 + [("one and the same", "spam")] * 2
    model = train(
        "classifier",
        data,
        out,
        class_weights=weights,
        ngram_features=0,
        holdout=0,
        batch=10,
        steps=60,
        checkpoint_every=60,
        valid_every=60,
    )
    assert dict(model.predict("one and the same", n_best=2).n_best)["spam"] == pytest.approx(chance, abs=0.03)


@pytest.mark.parametrize(("weights", "metric"), [(None, "accuracy"), ("balanced", "macro_f1")])
def test_class_weights_make_macro_f1_pick_the_model(out, weights, metric):
    found = train(
        "classifier", classified(200), out, steps=2, ngram_features=0, class_weights=weights
    ).info()["metrics"]
    assert abs(found["accuracy"] - found["macro_f1"]) > 1
    assert found["criterion"] == pytest.approx(100 - found[metric], abs=0.01)


def test_a_header_with_one_unusual_name_gets_one_warning(tmp_path):
    data = write(tmp_path / "a.csv", "Review,Stars\n" + "".join(f"text {n},{n % 2}\n" for n in range(20)))
    with pytest.warns(SeqsmithWarning) as caught:
        assert len(read_classified([data])[0]) == 20
    assert ["is taken for a header" in str(each.message) for each in caught] == [True]


def test_a_cell_may_hold_a_whole_document(tmp_path):
    text = "word, " * 40_000 + "end"
    data = write(tmp_path / "a.csv", f'text,label\n"{text}",long\nbrief,short\n')
    assert [each.text for each in read_classified([data])[0]] == [text, "brief"]
