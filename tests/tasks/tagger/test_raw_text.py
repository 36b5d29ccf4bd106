"""Tokenising as the data was tokenised, sentences, spans, documents and redaction."""

import json
import math
import textwrap
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from labels_kit import LEARNING, make_task, run, sentences, train, write
from random_labellers import ODD_TEXTS, all_paths, random_model, reference

import seqsmith
from seqsmith.data.tags import chunks
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.tagger import documents
from seqsmith.tasks.tagger.spans import splitter
from seqsmith.tasks.tagger.tokenizer import EVERY_MARK_APART, learn_rules

pytestmark = pytest.mark.usefixtures("torch_threads")

TREEBANK = """Mr. Lee 's well - known firm did n't pay $ 3.50 , or 1,200 ( net ) in the U.S. ... no .
Mr. Day 's half - built shop is n't worth 4.25 , or 2,300 in the U.S. ... he said no .
See http://a.org/x?y=1 or ann@b.com , ' ok ' ? No , no ."""
TWEETS = """@ann the pre-show isn't on #tv !! it's a sell-out , see .
@bob a run-down didn't air #now !! it's a let-down , see ."""


def cut(corpus, text):
    texts = [line.split() for line in corpus.split("\n")]
    return " ".join(splitter(learn_rules(texts), Features("word").extended(texts, 1000))(text)[0])


@pytest.mark.parametrize(
    ("corpus", "text", "tokens"),
    [
        (TREEBANK, "Mr. O’Neil’s ill-used dog won't go.", "Mr. O’Neil ’s ill - used dog wo n't go ."),
        (TREEBANK, "_Ann Lee_, __or__ a_b", "_ Ann Lee _ , __ or __ a_b"),
        (TREEBANK, '"Pay $9.99 (or 7,000) in the U.S."', '" Pay $ 9.99 ( or 7,000 ) in the U.S. "'),
        (
            TREEBANK,
            "Go to <https://c.net/p_q?r=2>, or zoe@d.co.uk...",
            "Go to < https://c.net/p_q?r=2 > , or zoe@d.co.uk ...",
        ),
        (TREEBANK, "Paris,Rome\u200b and\ufeff北京", "Paris , Rome and 北 京"),
        (TWEETS, "@zoe's ill-used #dog won't go!!!", "@zoe's ill-used #dog won't go !!!"),
        ("l' eau d' Ann ,\nl' air d' Eva", "l'ami d'Oslo,", "l' ami d' Oslo ,"),
        ("Hello, Ann! Go.\nWell, Bob? No.", "Hi, Zoe (ok).", "Hi, Zoe (ok)."),
        (
            "play st. vincent\nplay mr. big\nplay st. germain",
            "Play Queen, or Abba.",
            "Play Queen , or Abba .",
        ),
        (
            "我 喜欢 北京 大学\n我 在 北京 大学 喜欢 天气\n天气 在 好",
            "我喜欢北京天气，OK",
            "我 喜欢 北京 天气 ， OK",
        ),
    ],
)
def test_raw_text_is_cut_as_the_data_was(corpus, text, tokens):
    assert cut(corpus, text) == tokens


@pytest.mark.parametrize("corpus", [TREEBANK, TWEETS])
def test_the_datas_own_tokens_stay(corpus):
    assert cut(corpus, corpus).split() == corpus.split()


@pytest.mark.parametrize("rules", [None, EVERY_MARK_APART, {"joins": ["a.a", " (a", "1) ", "''"]}])
def test_tokens_lie_in_order_in_the_text_and_lose_nothing(rules):
    split = splitter(rules, Features("word", ["w:n't", "w:'s", "w:我爱", "w:a.", "w:l'"]))
    pieces = [*"aaN'’.(t):/@ s", "n't", "http://", "www.", "我", "爱", "1"]
    generator = np.random.default_rng(0)
    for text in [*ODD_TEXTS, *("".join(generator.choice(pieces, 12)) for _ in range(3000))]:
        tokens, starts, lengths = split(text)
        assert all(
            token and text.startswith(token, start) for token, start in zip(tokens, starts, strict=True)
        )
        assert "".join(tokens).replace("\ufeff", "") == "".join(text.replace("\ufeff", "").split())
        assert (starts, sum(lengths)) == (sorted(starts), len(tokens))


@pytest.mark.parametrize(
    "parts",
    [
        ["It rained.", 'We said "no!"', "Then Ann\nLee left for good.", "Was it far?", "Yes"],
        ["Ask John F. Kennedy or Messrs. Lee and Dr. Ng of St. Louis at Yahoo! Japan, e.g. today at 3. 30"],
        [
            "To: Ann Lee\n",
            "Subject: lamps\n",
            "* Oslo\n\n",
            "Ann Lee\n",
            "Bob A Day\n",
            "Eve Ng\nsaw Ann\nLee Day",
        ],
        ["Dear Ann\r\n \r\n", "thanks\x0c", "我来了。", "他走了！"],
    ],
)
def test_sentences(parts):
    split = splitter(EVERY_MARK_APART, Features("word"))
    assert split(" ".join(parts))[2] == [len(split(own)[0]) for own in parts]


@pytest.mark.parametrize("scheme", ["bio", "bioes", "iob1"])
@pytest.mark.parametrize("spread", [1, 400], ids=["plain", "in-logarithms"])
def test_an_entitys_probability_is_that_of_all_paths_with_it(scheme, spread):
    tokens, compared = ["the", "cat", "sat", "dog"], 0
    for seed in range(6):
        model = random_model("tagger", scheme=scheme, seed=seed, biases={"O": -1, "I-Z": -spread})
        moves = np.where(model.spec.legal_transitions(), model.file.tensors["transitions"], -math.inf)
        paths, logprobs = all_paths(torch.tensor(reference(model, tokens)), torch.tensor(moves).double())
        result = model.predict([tokens])[0]
        legal = [
            ([model.spec.labels[tag] for tag in path], own)
            for path, own in zip(paths.tolist(), logprobs.exp().tolist(), strict=True)
            if own
        ]
        for entity, chunk in zip(result.entities, chunks(result.output), strict=True):
            span = slice(chunk.start, chunk.end)
            wanted = sum(
                own for tags, own in legal if tags[span] == result.output[span] and chunk in chunks(tags)
            )
            assert entity.probability == pytest.approx(wanted, abs=1e-4)
            compared += 1
    assert compared >= 6


def as_spans(count, seed=0):
    """With commas and brackets against the names."""
    for number, (tokens, tags) in enumerate(sentences(count, seed)):
        written = [
            token + "," * (tag != "O" and after == "O" and number % 2)
            for token, (tag, after) in zip(tokens, pairwise([*tags, "O"]), strict=True)
        ]
        starts = [0, *accumulate(len(own) + 1 for own in written)]
        spans = [
            (starts[first], starts[end - 1] + len(tokens[end - 1]), label)
            for label, first, end in chunks(tags)
        ]
        yield " ".join(written) + ".", spans


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    train("tagger", list(as_spans(300)), out := tmp_path_factory.mktemp("run"), **LEARNING)
    return out


def test_eval_scores_what_predict_finds_in_the_raw_text(folder):
    model, test = seqsmith.load(folder), list(as_spans(40, 1))
    results = model.predict([text for text, _ in test])
    assert [[(own.start, own.end, own.label) for own in result.entities] for result in results] == [
        own for _, own in test
    ]
    assert all(own.probability > 0.8 for result in results for own in result.entities)
    odd = [("we saw  Ann Lee  near Oslo.", [(7, 16, "PER"), (8, 11, "PER"), (22, 25, "LOC")])]
    with pytest.warns(seqsmith.SeqsmithWarning) as caught:
        scores = model.evaluate(odd)
    assert (scores["precision"], scores["recall"]) == pytest.approx((50, 100 / 3))
    assert [str(own.message).split(";")[0] for own in caught] == [
        "counted 1 span that a longer one overlaps as wanted too",
        "counted 1 span as missed, for an end that lies inside a token",
    ]


def test_training_says_what_became_of_odd_spans():
    odd = [("we saw Ann Lee", [(7, 14, "PER"), (7, 10, "PER")]), ("near Oslos", [(5, 9, "LOC")])]
    found = seqsmith.check("tagger", [*odd, *as_spans(20)])
    assert "dropped 1 span that a longer one overlaps; the first is at example 1" in str(found)
    assert "widened 1 span to whole tokens" in str(found)


@pytest.mark.parametrize(
    ("template", "text", "wanted"),
    [("he is {}cm/70kg", "he is 181cm/70kg", "181"), ("他有{}个苹果", "他有181个苹果", "181")],
)
def test_spans_inside_words_or_without_spaces_are_learnt_by_character(out, template, text, wanted):
    start = template.index("{")
    model = train(
        "tagger",
        [(template.format(own), [(start, start + 3, "N")]) for own in range(100, 180)],
        out,
        steps=40,
    )
    assert (model.info()["unit"], [own.text for own in model.predict(text).entities]) == ("char", [wanted])


def test_a_document_trains_as_its_sentences_do(out, twin):
    rows, text, spans = list(as_spans(40)), "", []
    for own, inner in rows:
        spans += [(start + len(text), end + len(text), label) for start, end, label in inner]
        text += f"{own}\n\n"
    whole, parts = train("tagger", [(text, spans)], out), train("tagger", rows, twin)
    assert all(np.array_equal(own, parts.file.tensors[name]) for name, own in whole.file.tensors.items())


def test_a_document_is_one_row(out):
    def letter(number):
        name = f"Name{number}x"
        text = f"we met {name} today. So did they. Then {name} left."
        return text, [(at, at + len(name), "PER") for at in (text.index(name), text.rindex(name))]

    letters = list(map(letter, range(60)))
    task, _ = make_task("tagger", letters)
    sides = [{own.place for own in side.items} for side in (task._data.train, task._data.valid)]
    assert sides[1]
    assert sides[0].isdisjoint(sides[1])
    names = train("tagger", letters, out).spec.features.names
    assert "w:today" in names
    assert not any(own.startswith("w:name") for own in names)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_redacted_table_keeps_its_other_columns_and_no_name(folder, tmp_path, name):
    rows = [{"id": 7, "text": "we saw Ann Lee near Oslo"}, {"id": 8, "text": "we saw it"}]
    path = write(tmp_path / "in.jsonl", "".join(f"{json.dumps(own)}\n" for own in rows))
    run("predict", folder, path, "--redact", "--out", out := tmp_path / name)
    found = pd.read_csv(out) if name == "a.csv" else pd.read_json(out, lines=True)
    assert found[["id", "text"]].values.tolist() == [[7, "we saw [PER] near [LOC]"], [8, "we saw it"]]
    assert "Ann" not in out.read_text()


def test_a_score_on_few_entities_gets_a_remark():
    task, _ = make_task("tagger", sentences(120))
    assert "expect less on new text" in task.remark({})
    assert "expect less" not in make_task("tagger", sentences(600), holdout=0.5)[0].remark({})


def test_tokenized_splits_at_spaces_alone(folder):
    text = "we saw Ann Lee, near Oslo.\n"
    assert run("predict", folder, "--json", stdin=text).json[0]["tokens"][3:5] == ["Lee", ","]
    assert run("predict", folder, "--json", "--tokenized", stdin=text).json[0]["tokens"] == text.split()
    model = seqsmith.load(folder)
    assert math.exp(model.score([(text, model.predict(text).output)])[0].logprob) > 0.5


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("paragraphs", [False, True])
def test_a_document_is_tagged_in_stretches_with_no_name_cut(
    folder, tmp_path, monkeypatch, ending, paragraphs
):
    monkeypatch.setattr(documents, "STRETCH", 300)
    monkeypatch.setattr(documents, "_CONTEXT", 40)
    sentence = "we saw Bob van Dam, near New York with our Ann Lee and Zoé then"
    text = (f"{textwrap.fill(sentence, 12)}\n" + "\n" * paragraphs).replace("\n", ending) * 40
    (path := tmp_path / "letter.txt").write_bytes(text.encode())
    found = run("predict", folder, path, "--document", "--json").json
    assert [" ".join(own["text"].split()) for own in found] == [
        "Bob van Dam",
        "New York",
        "Ann Lee",
        "Zoé",
    ] * 40
    assert all(text[own["start"] : own["end"]] == own["text"] for own in found)
    assert run("predict", folder, path, "--document").lines[0].split("\t")[::4] == ["7", "Bob van Dam"]
    redacted = run("predict", folder, path, "--document", "--redact").stdout
    assert redacted == seqsmith.load(folder).predict(text, redact=True).output
    assert (redacted.count(ending), redacted.count("[PER]"), "Dam" in redacted) == (
        text.count(ending),
        120,
        False,
    )


def test_a_long_text_gives_what_its_paragraphs_give():
    model, texts = random_model("tagger"), [f"the cat sat on mat {number}" for number in range(7000)]
    whole, parts = model.predict("\n\n".join(texts)), model.predict(texts)
    assert whole.confidences == [own for part in parts for own in part.confidences]
    assert [own.probability for own in whole.entities] == [
        own.probability for part in parts for own in part.entities
    ]


def test_redacting_lines_and_what_it_refuses(folder, tmp_path):
    assert run("predict", folder, "--redact", stdin="we saw Ann Lee, near Oslo.\n\n").lines == [
        "we saw [PER], near [LOC].",
        "",
    ]
    table = write(tmp_path / "a.jsonl", json.dumps({"text": "we saw Ann then"}) + "\n")
    assert run("predict", folder, table, "--redact").lines == ["we saw [PER] then"]
    assert "with >" in run("predict", folder, "--document", "--out", tmp_path / "b.csv", status=2).stderr
    assert "plain text" in run("predict", folder, table, "--document", status=2).stderr
    with pytest.raises(seqsmith.SettingError, match="mark entities"):
        random_model("tagger", scheme="plain").predict("a", redact=True)


def test_validation_makes_a_model_bolder_about_new_names(out, twin):
    """In training, a word that is seen once is mostly no name."""
    known, new = [
        [
            (
                ["we", "saw", f"{number:x}q{seed}", "then"],
                ["O", "O", "B-PER" if number % 10 < share else "O", "O"],
            )
            for number in range(200)
        ]
        for seed, share in (("a", 3), ("b", 9))
    ]
    settings = LEARNING | {"features": 4}
    assert train("tagger", known, twin, holdout=0, **settings).evaluate(new)["f1"] == 0
    model = train("tagger", known, out, valid=new, **settings)
    assert (
        model.evaluate(new)["f1"]
        == pytest.approx(model.info()["metrics"]["f1"])
        == pytest.approx(94.7, abs=0.1)
    )
    assert model.predict("we saw zzz then").entities[0].probability == pytest.approx(0.9, abs=0.05)
