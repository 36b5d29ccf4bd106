"""What training makes of its data: dialects, schemes, the hold-out, weights, word lists and bad input."""

import numpy as np
import pytest
from labels_kit import (
    FILLERS,
    TASKS,
    examples,
    make_task,
    run,
    train,
    write,
)

import seqsmith
from seqsmith.errors import SeqsmithWarning

pytestmark = pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")


@pytest.mark.parametrize(
    ("task", "valid"), [("tagger", [("we saw", "B-NEW O")]), ("classifier", [("we saw soup", "new")])]
)
def test_validation_with_nothing_but_unknown_labels(out, task, valid):
    with pytest.warns(SeqsmithWarning, match="never saw, counted as wrong: '(B-NEW|new)'"):
        metrics = train(task, examples(task), out, valid=valid).info()["metrics"]
    assert metrics["f1" if task == "tagger" else "accuracy"] == 0


@pytest.mark.parametrize("task", ["classifier", "ranker"])
def test_stop_words_travel_in_the_model_and_change_nothing(tmp_path, out, task):
    words = write(tmp_path / "stop.txt", "The\nwe\n我们\n")
    train(task, examples(task), out, stop_words=words)
    words.unlink()
    model, query = seqsmith.load(out), "our food was near\t" * (task == "ranker")
    plain, padded, other = model.predict(
        [query + text for text in ("saw soup", "WE saw the 我们 soup", "it saw soup")]
    )
    assert plain == padded != other
    assert "w:the" not in model.spec.features.names


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(
    ("task", "data", "valid"),
    [
        ("classifier", [("the and it", "a"), ("hot soup now", "b")] * 2, [("we saw it", "a")]),
        ("ranker", [("we saw it", "hot soup now", 1), ("we saw it", "our", 0)], None),
        ("ranker", [("hot soup now", "we saw it", 1), ("hot soup now", "it was our", 0)], None),
    ],
    ids=["validation", "queries", "candidates"],
)
def test_texts_of_nothing_but_stop_words(tmp_path, out, task, data, valid, native):
    words = write(tmp_path / "stop.txt", "\n".join(FILLERS))
    valid = valid or [(f"{query} we", *rest) for query, *rest in data]
    model = train(task, data, out, valid=valid, stop_words=words, batch=1, native=native)
    assert np.isfinite(model.info()["metrics"]["loss"])


@pytest.mark.parametrize(
    ("task", "long", "message"),
    [
        ("tagger", (["Ann", "Lee", "then"] * 8000, ["B-PER", "I-PER", "O"] * 8000), "split 1 sentence"),
        ("segmenter", ["图书馆", "北京"] * 20_000, "split 1 sentence"),
        ("classifier", ("soup " * 20_000, "food"), "first 64 tokens .* of 1 text"),
        ("ranker", ("we saw food", "soup " * 20_000, 1), "first 64 tokens .* of 1 text"),
    ],
    ids=TASKS,
)
def test_a_line_of_100_000_characters_is_cut_with_a_warning(task, long, message):
    with pytest.warns(SeqsmithWarning, match=message):
        made, _ = make_task(task, [*examples(task, 9), long], longest=64, holdout=0, batch=64)
    batches = list(map(made.batch, range(made.steps_per_epoch)))
    assert 62 <= max(batch["candidate" if task == "ranker" else "ids"].shape[1] for batch in batches) <= 64
    assert all(made.loss(batch, {}).total.isfinite() for batch in batches)


@pytest.mark.parametrize(
    ("task", "text", "options", "message"),
    [
        ("tagger", "we\tO\nsaw\tO\n\nit\tO\n", "", "every token has the label 'O'"),
        ("tagger", "we\tO\nBob\tB-P\nit\n\nit\tO\n", "", "data.txt, line 3: 1 column"),
        ("tagger", "we\tO\nBob\tB-P\n\nit\tNOUN\n", "--scheme bio", "line 4 has the tag 'NOUN'"),
        ("tagger", "we\tO\nBob\tB-P\n", "--vector-words 5", "--vector-words needs --vectors"),
        ("tagger", "we\tO\nBob\tB-P\n", "--vectors absent.txt", "absent.txt"),
        ("tagger", "we\tO\nBob\tB-P\n", "--pool max", "--pool"),
        ("segmenter", "我喜欢\n北京\n", "", "no line has more than one word"),
        ("segmenter", "我 喜欢\n", "--dictionary absent.txt", "absent.txt"),
        ("classifier", "text\tlabel\nhot soup\ta\ncold soup\ta\n", "", "every example has the label 'a'"),
        ("classifier", "text\tlabel\nwe\tham\nit\tspam\n", "--class-weights spma=2", "did you mean 'spam'"),
        ("classifier", "text\tlabel\nwe\tham\nit\tspam\n", "--class-weights spam", "such as spam=5"),
        ("classifier", "text\tlabel\nwe\tham\nit\tspam\n", "--stop-words STOP", "no word is left"),
        ("classifier", "text\tlabel\nwe\tham\nit\tspam\n", "--layers 2", "--layers needs --arch lstm"),
        ("classifier", "text\tlabel\n" + "".join(f"a b\t{n}\n" for n in range(99)), "", "different labels"),
        ("ranker", "query\tcandidate\tlabel\na\tb\t0\na\tc\t0\n", "", "no pair has a label above 0"),
        *((task, "\n\n", "", "data.txt") for task in TASKS),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_leave_no_run_folder(tmp_path, out, task, text, options, message):
    words = [write(tmp_path / "stop.txt", "we\nit\n") if word == "STOP" else word for word in options.split()]
    done = run("train", task, write(tmp_path / "data.txt", text), "--out", out, *words, status=2)
    assert message in done.stderr
    assert not out.exists()
