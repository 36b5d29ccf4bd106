"""Sources as people type them: in any case, with letters that training lacked, and as running text."""

import json
from pathlib import Path

import pytest
from inference_kit import random_model, side
from pairs_kit import make_task, words
from transducer_kit import TRANSDUCER, inflections, lexicon, random_transducer, speller

import seqsmith
from seqsmith import SeqsmithWarning, SettingError
from seqsmith.tasks.seq2seq.casing import cases_of

pytestmark = pytest.mark.filterwarnings("ignore:the model has never seen")


@pytest.mark.parametrize(
    ("texts", "typed", "read"),
    [
        (["hello"], "HeLLo", "hello"),
        (["HELLO"], "Héllo", "HÉLLO"),
        (["Anna", "Otto"], "o'neil", "O'neil"),
        (["Anna", "Otto"], "ANNA O'Neil-McKay", "Anna O'Neil-Mckay"),
        (["haus", "Haus", "haus"], "Haus", "Haus"),
        (["haus", "Haus", "haus"], "HAUS", "haus"),
        (["word"] * 200 + ["BBC"], "BBC", "bbc"),
        (["word"] * 20 + ["BBC"], "BBC", "BBC"),
        (["word"] * 20 + ["BBC"], "Word", "word"),
        (["Ein Mann"], "ein mann", "ein mann"),
        (["οδός"], "ΟΔΌΣ", "οδός"),
        (["ΟΔΌΣ"], "οδός", "ΟΔΌΣ"),
        (["ışık", "iki"], "IŞIK İKİ", "ışık iki"),
        (["中文"], "Ab", "Ab"),
    ],
)
def test_case_follows_the_training_data(texts, typed, read):
    source = side("char", sorted(set("".join(texts))))
    assert random_transducer(source, spec={"cases": cases_of(texts)}).recased(typed) == read


def test_another_case_is_no_unseen_letter(recwarn):
    model = speller(cases=("lower",))
    assert model.predict(["Hello", "HELLO"]) == [model.predict("hello")] * 2
    assert not recwarn


def test_a_released_model_takes_any_case_too():
    model = seqsmith.load(
        Path(__file__).parents[2] / "fixtures/release-0.1.0/models/seq2seq-lstm.safetensors"
    )
    word = "".join(own for own in model.spec.source.vocabulary.symbols[1:] if own.islower())[:5]
    assert model.predict(word.upper()) == model.predict(word) != model.predict("?" * 5)


@pytest.mark.parametrize(
    ("typed", "output", "unseen"),
    [
        ("café", "C A F E", [("é", "e")]),
        ("cafe\u0301", "C A F E", [("é", "e")]),
        ("ǣfø", "A E F O", [("ǣ", "ae"), ("ø", "o")]),
        ("ﬂｏ", "F L O", [("ﬂ", "fl"), ("ｏ", "o")]),
        ("o’hf\u0331", "O ' H F", [("’", "'"), ("\u0331", "")]),
        ("ad-hoc", "A D H O C", [("-", "")]),
    ],
)
def test_an_unseen_letter_falls_back_to_its_base(typed, output, unseen):
    with pytest.warns(SeqsmithWarning, match="its plain form|passed over"):
        found = speller().predict(typed)
    assert (found.output, found.unseen, found.probability > 0.9) == (output, unseen, True)


@pytest.mark.parametrize("typed", ["aжb", "a7b", "a$b", "a&b"])
def test_a_symbol_with_no_base_never_vanishes(typed):
    found = speller().predict(typed)
    assert (found.output, found.unseen, found.probability) == ("A <unk> B", [(typed[1], None)], 0)


@pytest.mark.parametrize("typed", ["éclat", "жa-ßж", "af\u0331", "-"])
def test_a_model_that_copies_keeps_every_letter(typed):
    found = speller(copies=True).predict(typed)
    assert (found.output, bool(found.unseen), found.probability > 0) == (typed, True, True)


def test_a_network_with_attention_copies_a_letter_for_which_it_wrote_the_base():
    model = random_model(side("char", "n"), side("char", "n"), biases={"n": 50})
    twin = type(model)(type(model.file)({**model.file.header, "copies": True}, model.file.tensors))
    assert [own.predict("ñ", max_length=1).output for own in (model, twin)] == ["n", "ñ"]


def test_inflections_copy_and_phones_do_not():
    like_letters = [(word, phones.lower().replace(" ", "")) for word, phones in lexicon(200)]
    headers = [make_task(own, **TRANSDUCER)[0].header() for own in (inflections(40), like_letters)]
    assert [own.get("copies") for own in headers] == [True, None]


def test_a_transliterator_lets_the_rest_through_and_keeps_capitals(out):
    table = str.maketrans("abcdefABCDE", "абцдефАБЦДЕ")
    pairs = [(own.title(), own.title().translate(table)) for own in words(300) if own[0] != "f"]
    model = seqsmith.train("seq2seq", pairs, out=out, steps=150, quiet=True, threads=1)
    assert [own.output for own in model.predict(["Ada-Bea C.", "Fab"])] == ["Ада-Беа Ц.", "Фаб"]


@pytest.fixture
def model():
    entries = {
        "'cd": "X",
        "a.b.": "Y",
        "ad-hoc": "Z",
        "7": "S",
        "do": "D U",
        "do.": "never",
        "&": "N",
        "c++": "C P P",
    }
    return speller(cases=("lower",)).with_lexicon(entries)


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("Hello, “bob”!", "H E L L O | B O B"),
        ("bob’d o'dell", "B O B ' D | O ' D E L L"),
        ("'cd, 'cd' (a.b.) do.", "X | C D | Y | D U"),
        ("ad-hoc ad-lab—do", "Z | A D | L A B | D U"),
        ("1,000.50 7 b2 12:30 b-52", "<1,000.50> | S | <b2> | <12:30> | B | <52>"),
        ("a&b $5 20% 😀 жуб", "A | N | B | <$> | <5> | <20> | <%> | <😀> | <жуб>"),
        ("(http://a.b/c), bob@a.b.", "<http://a.b/c> | <bob@a.b>"),
        ("\ufeff cafe\u0301\n\tdo ", "C A F E | D U"),
        ("(C++), c+", "C P P | C | <+>"),
        ("... ", ""),
        ("", ""),
    ],
)
def test_running_text_is_read_word_by_word(model, text, output):
    found = model.predict(text, words=True)
    assert found.output == output
    assert [text[own.start : own.end] for own in found.words] == [own.text for own in found.words]
    assert "".join(own.text for own in found.words) == "".join(text.lstrip("\ufeff").split())
    assert (found.probability > 0.5) == ("<" not in output)


def test_other_outputs_take_their_words_places():
    assert (
        speller(copies=True, cases=("lower",)).predict("Hello,  42 BOB!", words=True).output
        == "hello,  42 bob!"
    )
    with pytest.raises(SettingError, match="--prefix"):
        speller().predict("a", words=True, prefix="A")


def test_the_command_gives_each_words_kind_and_place(model, command_line, tmp_path):
    model.file.write(tmp_path / "model")
    printed = command_line("predict", "model", "--words", "--json", stdin="e\u0301, 42 do\n".encode()).stdout
    words = json.loads(printed)["words"]
    assert [(own["kind"], own["start"], own["output"], own.get("origin")) for own in words] == [
        ("word", 0, "E", "network"),
        ("punctuation", 2, None, None),
        ("number", 4, None, None),
        ("word", 7, "D U", "lexicon"),
    ]


def test_an_unknown_symbol_bars_no_search():
    assert -70 < speller().score("aжb", "A B").logprob < -20
    assert speller().predict("aжж", no_repeat_ngram=1).output == "A <unk> <unk>"


def test_a_network_with_attention_claims_nothing_for_what_it_cannot_read():
    model = random_model(biases={"\n": 5})
    twin = type(model)(type(model.file)({**model.file.header, "copies": True}, model.file.tensors))
    assert [own.probability > 0 for own in twin.predict(["ab", "aж", "a?"])] == [True, False, False]


def test_each_member_of_an_ensemble_reads_in_its_own_alphabet():
    lower, upper = (random_model(side("char", own), seed=seed) for seed, own in enumerate(["ab", "AB"]))
    assert lower.ensemble(upper).score("aB", "xy") == upper.ensemble(lower).score("aB", "xy")
