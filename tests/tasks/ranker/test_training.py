"""What training a ranker makes of its data."""

import numpy as np
import pytest
from labels_kit import (
    FROM_THE_BASE,
    judged,
    make_task,
    run,
    train,
    write,
)

from seqsmith.errors import SeqsmithWarning

pytestmark = [
    pytest.mark.usefixtures("torch_threads"),
    pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning"),
]


def test_a_ranker_says_so_if_validation_has_no_ranking(out):
    with pytest.warns(SeqsmithWarning, match="no validation query has both .* the loss picks"):
        model = train("ranker", judged(30), out, valid=[("a b c", "a b d", 1), ("e f g", "a b d", 0)])
    assert "map" not in model.info()["metrics"]


def test_a_ranker_hides_the_words_of_one_query_more_than_shared_ones():
    pairs = [
        (f"where {number}x", text, int(text == "here")) for number in range(40) for text in ("here", "no")
    ]
    task, _ = make_task("ranker", pairs * 5, feature_dropout=0.05, holdout=0, unit="word")
    hidden = np.mean(
        [(task.batch(step)["query"][:, :, 0] == 0).float().mean(0) for step in range(200)], axis=0
    )
    assert hidden == pytest.approx([1 - 0.95 ** (1 + 100 / 40), 1 - 0.95**101], abs=0.03)


def test_questions_and_answers_alone_train(tmp_path, out):
    data = write(tmp_path / "faq.csv", "question,answer\nwhy is it so,because\nwhen is it,soon\n")
    assert "best model" in run("train", "ranker", data, "--out", out, "--steps", 2).stderr


def fine_tune(task, data, base, out, **changes):
    return train(task, data, out, from_=base, **FROM_THE_BASE | {"weight_dropout": None} | changes)


def test_a_fine_tuned_ranker_weighs_a_new_word_by_how_often_it_comes(learnt, out):
    data = [("we saw food", f"pasta {number} {'quux' * (number < 2)}", number % 2) for number in range(20)]
    model = fine_tune("ranker", data, learnt("ranker"), out, steps=0, holdout=0)
    ids, _ = model.spec.features.encode([["unheard", "quux", "pasta"]])
    unheard, twice, always = model.file.tensors["rarity"][ids[:, 0]]
    # BM25's weight is log((texts + 1) / (holders + 0.5)).
    assert (unheard - twice, unheard - always) == pytest.approx(np.log([2.5 / 0.5, 20.5 / 0.5]), rel=1e-5)
