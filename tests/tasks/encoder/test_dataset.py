"""What training makes of its data: dialects, schemes, the hold-out, weights, word lists and bad input."""

import random
from itertools import pairwise

import numpy as np
import pytest
from labels_kit import (
    FILLERS,
    LEARNING,
    TASKS,
    examples,
    judged,
    make_task,
    run,
    segmented,
    sentences,
    train,
    write,
)

import seqsmith
from seqsmith.errors import DataError, RunError, SeqsmithWarning, SettingError

pytestmark = pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")


def measurements(count, seed):
    """Raw text, a tag for each character, the height and the weight."""
    generator = random.Random(seed)
    for _ in range(count):
        height, weight, age = (str(generator.randint(*ends)) for ends in ((95, 205), (40, 130), (10, 99)))
        parts = [("", height, "cm", "H"), ("", weight, " kg", "W"), ("age ", age, "", None)]
        generator.shuffle(parts)
        text, tags = "", []
        for before, number, after, label in parts:
            inside = [f"B-{label}"] + [f"I-{label}"] * (len(number) - 1) if label else ["O"] * len(number)
            after += generator.choice([",", ", ", "/"])
            text += before + number + after
            tags += ["O"] * len(before) + inside + ["O"] * len(after)
        yield text.strip(), tags[: len(text.strip())], height, weight


def test_a_tagger_of_characters_pulls_a_height_and_a_weight_out_of_raw_text(tmp_path, out):
    seen, unseen = list(measurements(300, 0)), list(measurements(20, 1))
    texts = write(tmp_path / "texts.txt", "\n".join(each[0] for each in seen))
    tags = write(tmp_path / "tags.txt", "\n".join(" ".join(each[1]) for each in seen))
    run("train", "tagger", texts, tags, "--out", out, **LEARNING)
    results = run("predict", out, "--json", stdin="\n".join(each[0] for each in unseen)).json
    for (text, _, height, weight), result in zip(unseen, results, strict=True):
        found = sorted((each["label"], text[each["start"] : each["end"]]) for each in result["entities"])
        assert found == [("H", height), ("W", weight)]


def test_conll_quirks_are_neither_lost_nor_learnt(tmp_path, out):
    rows = [
        "-DOCSTART- -X- O",
        "",
        "# a real comment here",
        "# SYM WORD",
        '" SYM QUOTE',
        "#tag NN HASH",
        "a NN WORD",
        "",
    ]
    (tmp_path / "data.txt").write_bytes("\r\n".join(rows * 10).encode())
    done = run("train", "tagger", tmp_path / "data.txt", "--out", out, holdout=0, steps=30)
    assert "training on 10 sentences of 40 words" in done.stderr
    assert 'example: #/WORD "/QUOTE #tag/HASH a/WORD\n' in done.stderr
    assert seqsmith.load(out).info()["tags"] == ["HASH", "QUOTE", "WORD"]
    assert run("predict", out, stdin='# " #tag a').lines == ["WORD QUOTE HASH WORD"]


# Ann Lee, Bob and Rome, with nothing between them; and the pairs of tags that a scheme allows.
SCHEMES = {
    "bio": ("B-P I-P B-P B-L O", lambda a, b: b[0] != "I" or (a[0] in "BI" and a[1:] == b[1:])),
    "iob1": ("I-P I-P B-P I-L O", lambda a, b: b[0] != "B" or (a[0] in "BI" and a[1:] == b[1:])),
    "bioes": ("B-P E-P S-P S-L O", lambda a, b: (a == "B-P") == (b == "E-P")),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_even_an_untrained_tagger_keeps_to_the_scheme_of_its_data(out, scheme):
    tags, allowed = SCHEMES[scheme]
    model = train("tagger", [("Ann Lee Bob Rome then", tags)] * 4, out, steps=0, holdout=0)
    assert model.info()["scheme"] == scheme
    generator = random.Random(0)
    texts = [generator.choices(["Ann", "Lee", "Bob", "Rome", "then", "x"], k=7) for _ in range(100)]
    results = model.predict(texts)
    moves = {move for result in results for move in pairwise(["O", *result.output, "O"])}
    assert len(moves) > 3
    assert [move for move in moves if not allowed(*move)] == []
    assert max(confidence for result in results for confidence in result.confidences) < 0.9


def test_illegal_tags_in_the_data_are_mended_and_counted(out):
    data = [*sentences(20), (["we", "Rome"], ["O", "I-LOC"])]
    with pytest.warns(SeqsmithWarning, match="mended the tags of 1 sentence .* example 21"):
        model = train("tagger", data, out, holdout=0)
    assert model.predict("we Rome").output[1] != "I-LOC"


@pytest.mark.parametrize("tag", ["B-ORG", "MISC"])
def test_an_unknown_tag_in_validation_spoils_only_its_own_token(out, tag):
    valid = [*sentences(20, seed=1), (["we", "saw", "Rome"], ["O", "O", tag])]
    with pytest.warns(SeqsmithWarning, match=f"'{tag}' \\(1\\)"):
        model = train("tagger", sentences(200), out, valid=valid, **LEARNING | {"steps": 60})
    tokens = sum(len(tokens) for tokens, _ in valid)
    metrics = model.info()["metrics"]
    assert (metrics["symbols"], metrics["accuracy"]) == pytest.approx((tokens - 3, 100 - 100 / tokens))


@pytest.mark.parametrize(
    ("task", "valid"), [("tagger", [("we saw", "B-NEW O")]), ("classifier", [("we saw soup", "new")])]
)
def test_validation_with_nothing_but_unknown_labels(out, task, valid):
    with pytest.warns(SeqsmithWarning, match="never saw, counted as wrong: '(B-NEW|new)'"):
        metrics = train(task, examples(task), out, valid=valid).info()["metrics"]
    assert metrics["f1" if task == "tagger" else "accuracy"] == 0


def test_a_ranker_says_so_if_validation_has_no_ranking(out):
    with pytest.warns(SeqsmithWarning, match="no validation query has both .* the loss picks"):
        model = train("ranker", judged(30), out, valid=[("a b c", "a b d", 1), ("e f g", "a b d", 0)])
    assert "map" not in model.info()["metrics"]


@pytest.mark.parametrize(("weights", "chance"), [(None, 0.2), ("balanced", 0.5), ("spam=12", 0.75)])
def test_class_weights_set_the_odds_where_the_text_says_nothing(out, weights, chance):
    data = [("one and the same", "ham")] * 8 + [("one and the same", "spam")] * 2
    model = train(
        "classifier",
        data,
        out,
        class_weights=weights,
        holdout=0,
        batch=10,
        steps=60,
        checkpoint_every=60,
        valid_every=60,
    )
    assert dict(model.predict("one and the same", n_best=2).n_best)["spam"] == pytest.approx(chance, abs=0.03)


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


def test_a_dictionary_travels_in_the_model(tmp_path, out):
    words = write(tmp_path / "words.txt", "的北\n")
    train("segmenter", segmented(60), out, dictionary=words)
    words.unlink()
    assert "的北" in seqsmith.load(out).predict("我的北京").output


def test_vectors_tag_words_that_training_never_saw(tmp_path, out):
    generator, lines, kinds = random.Random(0), [], {}
    while len(kinds) < 140:
        kinds["".join(generator.choices("abcdefgh", k=5))] = generator.choice([-1, 1])
    for word, kind in kinds.items():
        lines.append(" ".join([word, *(f"{generator.gauss(kind, 0.2):.3f}" for _ in range(30))]) + "\n")
    vectors, words = write(tmp_path / "vectors.txt", "".join(["140 30\n", *lines])), list(kinds)
    seen = [generator.choices(words[:100], k=4) for _ in range(200)]
    data, unseen = (
        [(each, [str(kinds[word]) for word in each]) for each in part] for part in (seen, [words[100:]])
    )
    changes = LEARNING | {"embedding": 2, "vectors": vectors}
    assert train("tagger", data, out, **changes).evaluate(unseen)["accuracy"] >= 95

    write(vectors, "".join(lines).replace(" -", " "))
    with pytest.raises(RunError, match="the data has changed"):
        train("tagger", data, out, **changes)
    seqsmith.export(out, tmp_path / "int8.safetensors", int8=True)
    assert seqsmith.load(tmp_path / "int8.safetensors").evaluate(unseen)["accuracy"] >= 95

    inherited = {"from_": out, "steps": 0, "embedding": None}
    tuned = train("tagger", data[:20], tmp_path / "tuned", **inherited)
    assert tuned.predict([words[100:]]) == seqsmith.load(out).predict([words[100:]])
    with pytest.raises(SettingError, match="keeps the vectors that it has"):
        train("tagger", data, tmp_path / "other", vectors=vectors, **inherited)


def test_vectors_of_other_words(tmp_path, out):
    vectors = write(tmp_path / "vectors.txt", "un 1 2\ndeux 2 1\ntrois 0 1\n")
    with pytest.raises(DataError, match="a vector for none of the data's tokens"):
        train("tagger", sentences(20), out, vectors=vectors)
    write(vectors, "un 1 2\ndeux 2 1\nrome 0 1\n")
    with pytest.warns(SeqsmithWarning, match="no vector for 2 of the data's 3 different tokens"):
        model = train("tagger", [("we saw Rome", "O O B-LOC")], out, vectors=vectors, vector_words=1)
    assert model.spec.features.vector_words == ("un",)


def test_a_word_of_the_data_gets_its_vector_only_if_two_sentences_hold_it(tmp_path, out):
    vectors = write(tmp_path / "vectors.txt", "un 1 2\nwe 2 1\nsaw 1 1\nrome 0 1\nnear 1 0\n")
    data = [("we saw Rome", "O O B-LOC"), ("near Rome", "O B-LOC")]
    with pytest.raises(DataError, match="only for tokens that the data has once"):
        train("tagger", data[:1], out, vectors=vectors, vector_words=0)
    model = train("tagger", data, out, vectors=vectors, vector_words=2, holdout=0)
    assert model.spec.features.vector_words == ("un", "we", "rome")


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


def test_long_sentences_are_cut_between_entities():
    with pytest.warns(SeqsmithWarning, match="split 1 sentence"):
        task, _ = make_task("tagger", [("we saw Ann Lee then", "O O B-P I-P O")], longest=3, holdout=0)
    batch, labels = task.batch(0), task.header()["labels"]
    pieces = {
        " ".join(labels[tag] for tag in tags[:length])
        for tags, length in zip(batch["tags"], batch["ids_lengths"], strict=True)
    }
    assert pieces == {"O O", "B-P I-P O"}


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
        ("ranker", "query\tcandidate\tlabel\na\tb\t1\na\tc\t1\n", "", "every pair has a label above 0"),
        *((task, "\n\n", "", "data.txt") for task in TASKS),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_leave_no_run_folder(tmp_path, out, task, text, options, message):
    words = [write(tmp_path / "stop.txt", "we\nit\n") if word == "STOP" else word for word in options.split()]
    done = run("train", task, write(tmp_path / "data.txt", text), "--out", out, *words, status=2)
    assert message in done.stderr
    assert not out.exists()
