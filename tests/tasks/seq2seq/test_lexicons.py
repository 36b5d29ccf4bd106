"""Exact entries before the network, and the lexicons that `predict` writes."""

import json
import math
import random

import numpy as np
import pytest
from serving_kit import serving
from transducer_kit import CONDITIONS, lexicon, random_transducer, speller

import seqsmith
from seqsmith import DataError, ModelError, Seq2SeqModel, SettingError
from seqsmith.modelfile import ModelFile

pytestmark = pytest.mark.filterwarnings("ignore:the lexicon has .* never writes")


@pytest.fixture
def model(tmp_path):
    model = speller(cases=("lower",))
    model.file.write(tmp_path / "model")
    (tmp_path / "base.dict").write_text(
        ";;; note\nREAD  R IY D\nREAD(2)  R EH D\nBASS  B EY S\nLEAD  L IY D\n"
    )
    (tmp_path / "fixes.txt").write_text("bass 0.25 B EY S\nbass 1.0 B AE S\nnaïve 1.0 N AY IY V\n", "utf-8")
    return model


def variants(model, word, **settings):
    return [own.output for own in model.predict(word, **settings).n_best]


def test_entries_come_first_with_all_their_variants_and_later_files_win(model, tmp_path):
    listed = model.with_lexicon([tmp_path / "base.dict", tmp_path / "fixes.txt"])
    assert [variants(listed, own) for own in ("Read", "BASS", "NAÏVE")] == [
        ["R IY D", "R EH D"],
        ["B AE S", "B EY S"],
        ["N AY IY V"],
    ]
    bass, other = listed.predict(["bass", "bad"])
    assert [own.probability for own in bass.n_best] == [1, 0.25]
    assert [math.exp(own.logprob) for own in bass.n_best] == pytest.approx([0.8, 0.2])
    assert (bass.origin, other.origin, other) == ("lexicon", "network", model.predict("bad"))
    assert variants(listed.with_lexicon(tmp_path / "base.dict"), "bass") == ["B EY S"]
    assert listed.info()["lexicon_entries"] == 6


def test_a_prefix_chooses_among_the_variants(model):
    listed = model.with_lexicon([("do", "BX O"), ("do", "D A")])
    assert [listed.predict("do", prefix=own)[::7] for own in ("D A", "B")] == [
        ("D A", "lexicon"),
        ("B O", "network"),
    ]


def test_case_tells_entries_apart_where_it_can():
    entries = {"polish": "P O", "Polish": "P OU", "US": "Y U"}
    listed = speller("polishPUSu", cases=("lower", "title", "upper")).with_lexicon(entries)
    found = listed.predict(["polish", "Polish", "POLISH", "US", "us"])
    assert [own.output for own in found[:4]] == ["P O", "P OU", "P O", "Y U"]
    assert found[4].origin == "network"


def test_every_entry_of_a_random_lexicon_is_found_and_no_other_word(model):
    generator, wanted = random.Random(0), {}
    for _ in range(3000):
        word = "".join(generator.choices("aab'é中ж😀", k=generator.choice([1, 2, 3, 5, 40])))
        output = " ".join(
            generator.choices(["A", "ʃʷ", "a-very-long-symbol", "😀😀😀"], k=generator.randint(1, 20))
        )
        wanted.setdefault(word, {})[output] = None
    known = dict(list(wanted.items())[::2])
    listed = model.with_lexicon([(word, own) for word, outputs in known.items() for own in outputs])
    reopened = Seq2SeqModel(ModelFile.from_bytes(listed.file.to_int8().to_bytes()))
    with pytest.warns(seqsmith.SeqsmithWarning, match="never seen"):
        found = dict(zip(wanted, reopened.predict(list(wanted)), strict=True))
    assert {
        word: [own.output for own in result.n_best]
        for word, result in found.items()
        if result.origin == "lexicon"
    } == {word: list(outputs) for word, outputs in known.items()}


def test_a_stored_lexicon_is_smaller_than_its_text_and_damage_to_it_is_an_error(model):
    pairs = lexicon(5000)
    file = model.with_lexicon(pairs).file
    stored = file.tensors["lexicon"]
    assert stored.nbytes < 0.6 * sum(len(word) + len(phones) + 2 for word, phones in pairs)
    for damaged in (stored[:-1], np.full(9, 255, np.uint8), stored.astype(np.uint16)):
        with pytest.raises(ModelError, match="lexicon"):
            Seq2SeqModel(ModelFile(file.header, {**file.tensors, "lexicon": damaged}))


def test_an_entry_holds_for_its_condition_or_for_all():
    model = random_transducer(spec={"conditions": CONDITIONS})
    listed = model.with_lexicon({"a": "any"}).with_lexicon([("a", "past", "PST;V"), ("b", "noun", "N")])
    found = listed.predict(["a\tV;PST", "a\tN", "b\tN", "b\tV"])
    assert [own.output if own.origin == "lexicon" else None for own in found] == ["past", "any", "noun", None]
    with pytest.raises(DataError, match="pair 1: the model has never seen the condition 'FUT'"):
        model.with_lexicon([("a", "x", "FUT")])


def test_export_stores_the_entries_and_the_least_probability(model, command_line, tmp_path):
    flags = ["--lexicon", "base.dict", "--lexicon", "fixes.txt", "--min-probability", 0.5]
    command_line("export", "model", "--out", "small", "--int8", *flags)
    stdin = "Bass\nbad\nжад\n".encode()
    assert command_line("predict", "small", stdin=stdin).stdout == "B AE S\nB A D\n\n"
    assert command_line("predict", "model", *flags, stdin=stdin).stdout == "B AE S\nB A D\n\n"
    assert seqsmith.load(tmp_path / "small").evaluate({("read", "R EH D"), ("bad", "B")})["from_lexicon"] == 1
    with pytest.raises(SettingError, match="network alone"):
        seqsmith.export(tmp_path / "model", tmp_path / "x.onnx", onnx=True, lexicon={"a": "A"})


def test_no_other_task_stores_a_lexicon(random_model_file, tmp_path):
    random_model_file().write(tmp_path / "lm")
    with pytest.raises(SettingError, match="--lexicon does not apply"):
        seqsmith.export(tmp_path / "lm", tmp_path / "out", lexicon={"a": "A"})


def test_the_server_takes_a_lexicon_conditions_and_running_text(model, tmp_path):
    random_transducer(spec={"conditions": CONDITIONS}).file.write(tmp_path / "forms")
    with serving(tmp_path, "model", "forms", "--lexicon", "model=base.dict") as server:
        (found,) = server.ask("predict", "model", inputs=["Read 2 ж"], words=True)["results"]
        assert found["output"] == "R IY D | <2> | <ж>"
        assert (
            server.ask("predict", "model", inputs=["ж"], min_probability=0.1)["results"][0]["output"] is None
        )
        ways = [
            {"inputs": ["ab\tV;PST"]},
            {"inputs": [["ab", "PST;V"]]},
            {"inputs": ["ab"], "condition": "V;PST"},
        ]
        first, *others = (server.ask("predict", "forms", **own)["results"] for own in ways)
        assert others == [first, first]
        assert "'FUT'" in server.post("predict", "forms", inputs=["a"], condition="FUT").text
        (score,) = server.ask(
            "score", "forms", inputs=[{"source": "ab\tV;PST", "target": first[0]["output"]}]
        )["results"]
        pair = {"source": "ab", "target": first[0]["output"]}
        assert server.ask("score", "forms", inputs=[pair], condition="V;PST")["results"] == [score]
        assert score["logprob"] >= first[0]["logprob"] - 1e-4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("new.dict", "Bass\t1.0000\tB AE S\nBass\t0.2500\tB EY S\nbad\t1.0000\tB A D\n"),
        ("lexiconp.txt", "Bass\t1.0000\tB AE S\nBass\t0.2500\tB EY S\nbad\t1.0000\tB A D\n"),
        ("lexicon.txt", "Bass\tB AE S\nBass\tB EY S\nbad\tB A D\n"),
    ],
)
def test_a_written_lexicon_has_each_entry_once_and_is_read_back(model, command_line, tmp_path, name, text):
    flags = ["--lexicon", "fixes.txt", "--n-best", 3, "--out", name]
    done = command_line("predict", "model", *flags, stdin="Bass\n\nbad\na b\nжад\nbad\n".encode())
    assert (tmp_path / name).read_text() == text
    assert "left out 2 words" in done.stderr
    assert "exists" in command_line("predict", "model", *flags, status=2).stderr
    again = command_line("predict", "model", "--lexicon", name, "--json", stdin=b"bass").stdout
    assert [own["output"] for own in json.loads(again)["n_best"]] == ["B AE S", "B EY S"]


def test_running_text_gives_a_lexicon_of_its_words(model, command_line, tmp_path):
    command_line("predict", "model", "--words", "--out", "lexicon.txt", stdin=b"do, do 42 bad!\n")
    assert (tmp_path / "lexicon.txt").read_text() == "do\tD O\nbad\tB A D\n"


def test_an_acronym_among_plain_words_leaves_its_namesake_alone(model):
    base = model.with_lexicon({"us": "AH S", "bass": "B"})
    assert [variants(base.with_lexicon({"US": "Y U", "Do": "D"}), own) for own in ("us", "Us", "US")] == [
        ["AH S"],
        ["AH S"],
        ["Y U"],
    ]
    assert variants(base.with_lexicon({"BASS": "B AE S"}), "bass") == ["B AE S"]


@pytest.mark.filterwarnings("ignore:the model has never seen")
def test_an_accented_word_finds_its_plain_entry(model):
    found = model.with_lexicon({"CAFE": "K AE F EY"}).predict("Café")
    assert (found.output, found.origin, found.unseen) == ("K AE F EY", "lexicon", [("é", "e")])


def test_the_servers_limits_hold_for_each_word(model, tmp_path):
    with serving(tmp_path, "model") as server:
        (found,) = server.ask(
            "predict", "model", inputs=["abcdef " * 900], words=True, max_length=5, alignments=True
        )["results"]
        assert {own["output"] for own in found["words"]} == {"A B C D E"}
        assert (
            "--max-search" in server.post("predict", "model", inputs=["bad" * 1000], words=True, beam=32).text
        )


def test_a_few_typed_lines_are_a_lexicon_and_foreign_phones_are_counted(model, tmp_path):
    (path := tmp_path / "lexicon.txt").write_text(
        "!SIL SIL\n<unk> SPN\nbad\tB  A  # Irish\nold 12.5 O\nfed\t3.1\tF D\n"
    )
    with pytest.warns(seqsmith.SeqsmithWarning, match="3 lines with a symbol .* line 1: 'SIL'"):
        listed = model.with_lexicon(path)
    assert [own.output for own in listed.predict(["bad", "fed"])] == ["B A", "F D"]


def test_a_lexicon_with_no_entry_is_not_written(model, command_line, tmp_path):
    assert (
        "'bad 12'" in command_line("predict", "model", "--out", "x.dict", stdin=b"bad 12\n", status=2).stderr
    )
    assert not (tmp_path / "x.dict").exists()
