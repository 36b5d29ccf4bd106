"""Mistakes that would pass for success: a file of the wrong kind, a rare label, a run that never ends."""

from labels_kit import (
    classified,
    judged,
    make_task,
    run,
    train,
    write,
    write_data,
)


def test_with_no_budget_the_decay_begins_at_the_step_limit(out):
    model = train("ranker", judged(21), out, steps=None, step_limit=20, patience=1000, holdout=0)
    assert model.info()["metrics"]["step"] == 26
    assert make_task("ranker", judged(21), steps=None, holdout=0)[1].step_limit == 400


def test_a_loss_that_is_nearly_zero_gains_no_more(out):
    data = [("good", "a"), ("bad", "b")] * 20
    done = run("train", "classifier", write_data(out.parent / "a.tsv", "classifier", data), "--out", out,
               steps=None, step_limit=1000, patience=2, valid_every=10)  # fmt: skip
    assert int(done.stderr.split("finished after ")[1].split()[0].replace(",", "")) < 200


def test_predicting_on_labelled_data_leaves_out_the_labels(learnt, tmp_path):
    data = write_data(tmp_path / "test.tsv", "classifier", classified(5))
    texts = "".join(f"{text}\n" for text, _ in classified(5))
    expected = run("predict", learnt("classifier"), "--json", stdin=texts).json
    assert run("predict", learnt("classifier"), data, "--json").json == expected
    assert not run("predict", learnt("ranker"), write(tmp_path / "pairs.tsv", "a\tb\n")).stderr
