"""What training a tagger makes of its data."""

import random
from itertools import pairwise

import pytest
from labels_kit import (
    FROM_THE_BASE,
    LEARNING,
    classified,
    make_task,
    run,
    sentences,
    train,
    write,
    write_data,
)

import seqsmith
from seqsmith.errors import DataError, RunError, SeqsmithWarning, SettingError

pytestmark = [
    pytest.mark.usefixtures("torch_threads"),
    pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning"),
]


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


def test_long_sentences_are_cut_between_entities():
    with pytest.warns(SeqsmithWarning, match="split 1 sentence"):
        task, _ = make_task("tagger", [("we saw Ann Lee then", "O O B-P I-P O")], longest=3, holdout=0)
    batch, labels = task.batch(0), task.header()["labels"]
    pieces = {
        " ".join(labels[tag] for tag in tags[:length])
        for tags, length in zip(batch["tags"], batch["ids_lengths"], strict=True)
    }
    assert pieces == {"O O", "B-P I-P O"}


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


def test_an_unknown_tag_of_no_scheme_keeps_its_name(learnt):
    with pytest.warns(SeqsmithWarning, match="never saw"):
        scores = seqsmith.load(learnt("tagger")).evaluate([(["we", "saw"], ["BRAND", "O"])])
    assert list(scores["per_label"]) == ["BRAND"]


def fine_tune(task, data, base, out, **changes):
    return train(task, data, out, from_=base, **FROM_THE_BASE | {"weight_dropout": None} | changes)


def test_fine_tuning_spells_tags_as_the_model_does(out, twin):
    train("tagger", [("Ann Lee saw Rome", "B-P L-P O U-P")], twin, steps=0)
    with pytest.warns(SeqsmithWarning, match="mended the tags of 1 sentence"):
        tuned = fine_tune("tagger", [("New York saw Bob", "B-P I-P O B-P")], twin, out, steps=0)
    assert tuned.spec.labels == ("B-P", "L-P", "O", "U-P")


def test_fine_tuning_on_tags_of_no_scheme_gets_advice_that_can_be_followed(learnt, out):
    with pytest.raises(DataError, match=r"'PRON', which is not one of BIO\. .*drop --from"):
        fine_tune("tagger", [("we saw", "PRON VERB")], learnt("tagger"), out)
