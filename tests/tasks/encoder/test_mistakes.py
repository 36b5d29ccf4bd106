"""Mistakes that would pass for success: a file of the wrong kind, a rare label, a run that never ends."""

import numpy as np
import pytest
from labels_kit import (
    classified,
    judged,
    make_task,
    run,
    sentences,
    train,
    write,
    write_data,
)

import seqsmith
from seqsmith import SeqsmithWarning
from seqsmith.tasks.classifier.data import read_classified


@pytest.mark.parametrize(("weights", "metric"), [(None, "accuracy"), ("balanced", "macro_f1")])
def test_class_weights_make_macro_f1_pick_the_model(out, weights, metric):
    found = train("classifier", classified(200), out, steps=2, class_weights=weights).info()["metrics"]
    assert abs(found["accuracy"] - found["macro_f1"]) > 1
    assert found["criterion"] == pytest.approx(100 - found[metric], abs=0.01)


def test_with_no_budget_the_decay_begins_at_the_step_limit(out):
    model = train("ranker", judged(21), out, steps=None, step_limit=20, patience=1000, holdout=0)
    assert model.info()["metrics"]["step"] == 26
    assert make_task("ranker", judged(21), steps=None, holdout=0)[1].step_limit == 400


def test_a_loss_that_is_nearly_zero_gains_no_more(out):
    data = [("good", "a"), ("bad", "b")] * 20
    done = run("train", "classifier", write_data(out.parent / "a.tsv", "classifier", data), "--out", out,
               steps=None, step_limit=1000, patience=2, valid_every=10)  # fmt: skip
    assert int(done.stderr.split("finished after ")[1].split()[0].replace(",", "")) < 200


def test_a_ranker_hides_the_words_of_one_query_more_than_shared_ones():
    pairs = [
        (f"where {number}x", text, int(text == "here")) for number in range(40) for text in ("here", "no")
    ]
    task, _ = make_task("ranker", pairs * 5, feature_dropout=0.05, holdout=0, unit="word")
    hidden = np.mean(
        [(task.batch(step)["query"][:, :, 0] == 0).float().mean(0) for step in range(200)], axis=0
    )
    assert hidden == pytest.approx([1 - 0.95 ** (1 + 100 / 40), 1 - 0.95**101], abs=0.03)


def test_entities_on_a_model_of_plain_tags_are_refused(tmp_path, out):
    plain = [(tokens, ["X" if tag == "O" else "NAME" for tag in tags]) for tokens, tags in sentences(40)]
    train("tagger", plain, tmp_path / "parent")
    data = write_data(tmp_path / "entities.txt", "tagger", sentences(40))
    command = "train", "tagger", data, "--out", out, "--from", tmp_path / "parent", "--drop-labels"
    assert "the data marks entities in BIO" in run(*command, status=2).stderr
    assert not out.exists()
    run(*command, "--scheme", "plain")
    seqsmith.check("tagger", data, from_=out)  # whose plain tags these now are


def test_a_classifiers_file_given_to_a_tagger_gets_a_warning(tmp_path, out):
    rows = "".join(f"{text}\t{label}\n" for text, label in classified(60))
    assert (
        "train a classifier" in run("train", "tagger", write(tmp_path / "a.conll", rows), "--out", out).stderr
    )


def test_questions_and_answers_alone_are_told_of_the_missing_column(tmp_path, out):
    data = write(tmp_path / "faq.csv", "question,answer\nwhy is it so,because\nwhen is it,soon\n")
    done = run("train", "ranker", data, "--out", out, status=2)
    assert "It needs one for each of query, candidate, label" in done.stderr


def test_a_header_with_one_unusual_name_gets_one_warning(tmp_path):
    data = write(tmp_path / "a.csv", "Review,Stars\n" + "".join(f"text {n},{n % 2}\n" for n in range(20)))
    with pytest.warns(SeqsmithWarning) as caught:
        assert len(read_classified([data])[0]) == 20
    assert ["is taken for a header" in str(each.message) for each in caught] == [True]


def test_a_cell_may_hold_a_whole_document(tmp_path):
    text = "word, " * 40_000 + "end"
    data = write(tmp_path / "a.csv", f'text,label\n"{text}",long\nbrief,short\n')
    assert [each.text for each in read_classified([data])[0]] == [text, "brief"]


def test_an_unknown_tag_of_no_scheme_keeps_its_name(learnt):
    with pytest.warns(SeqsmithWarning, match="never saw"):
        scores = seqsmith.load(learnt("tagger")).evaluate([(["we", "saw"], ["BRAND", "O"])])
    assert list(scores["per_label"]) == ["BRAND"]


def test_predicting_on_labelled_data_gets_a_warning(learnt, tmp_path):
    data = write_data(tmp_path / "test.tsv", "classifier", classified(5))
    assert "use `seqsmith eval`" in run("predict", learnt("classifier"), data).stderr
    assert not run("predict", learnt("ranker"), write(tmp_path / "pairs.tsv", "a\tb\n")).stderr
