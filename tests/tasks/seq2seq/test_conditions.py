"""One model for several languages, or for the features of a word form."""

import csv
import json

import pandas as pd
import pytest
from pairs_kit import TRANSFORMER, make_task, read_data, train, words
from transducer_kit import CONDITIONS, TRANSDUCER, inflections, random_transducer

import seqsmith
from seqsmith import DataError, SeqsmithWarning, SettingError
from seqsmith.data.sources import DataRules
from seqsmith.training.job import Job

ROWS = [
    (word, word.upper() if code == "up" else word, code)
    for word in words(60, longest=3)
    for code in ("up", "low")
]
TWO = ((0, "uk"), (0, "us"), (1, ""), (1, "PL"), (1, "uk"))


def write(path, header, rows=ROWS):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(
            [*filter(None, [header]), *rows]
        )
    return path


def conditions_of(data, **given):
    return make_task(data, **given)[0].header().get("conditions")


@pytest.mark.parametrize("network", [{}, TRANSFORMER, TRANSDUCER], ids=["lstm", "transformer", "transducer"])
def test_every_network_learns_what_the_condition_asks(out, network):
    rare = {"valid_every": 150, "checkpoint_every": 150, "holdout": 0}
    model = train(ROWS, out, **network | rare, steps=150, batch=32, rate=0.02)
    sources = words(20, longest=3)
    assert all(own.output.isupper() for own in model.predict(sources, condition="up"))
    assert all(own.output.islower() for own in model.predict(sources, condition="low"))


def test_a_column_of_conditions_is_never_dropped_in_silence(tmp_path):
    both = [[0, "low"], [0, "up"]]
    assert conditions_of(write(tmp_path / "a.csv", ["word", "ipa", "Language"])) == both
    assert (
        conditions_of(write(tmp_path / "b.csv", ["word", "ipa", "style"]), condition_column="style") == both
    )
    assert conditions_of(write(tmp_path / "c.tsv", None), condition_column="3") == both
    assert conditions_of(write(tmp_path / "d.tsv", None, inflections(9))) == [
        [0, own] for own in ("NEG", "PRS", "PST", "V")
    ]
    assert len(conditions_of(write(tmp_path / "tags.csv", ["lemma", "form", "tags"], inflections(9)))) == 4
    with pytest.raises(DataError, match="--condition-column"):
        conditions_of(tmp_path / "c.tsv")
    assert conditions_of(write(tmp_path / "e.csv", ["word", "ipa", "lang"], ROWS[::2])) is None
    with pytest.warns(SeqsmithWarning, match="--condition-column language"):
        assert conditions_of(tmp_path / "a.csv", source_column="word", target_column="ipa") is None
    with pytest.raises(DataError, match="no conditions"):
        conditions_of(
            write(tmp_path / "f.csv", ["word", "ipa", "style"], [(*own[:2], "") for own in ROWS]),
            condition_column="style",
        )


def test_a_run_that_was_begun_without_conditions_goes_on_so(tmp_path):
    data = [write(tmp_path / "a.csv", ["word", "ipa", "lang"])]
    dataset, settings = read_data(data, {})
    job = Job("seq2seq", data, None, tmp_path, {}, False, 0.0, rules=DataRules(finds_conditions=False))
    with pytest.warns(SeqsmithWarning, match="not used"):
        earlier = type(dataset)(job, settings, print)
    assert earlier.identity == read_data([own[:2] for own in ROWS], {})[0].identity != dataset.identity


def test_a_cell_is_a_set_however_it_is_given():
    model = random_transducer(spec={"conditions": CONDITIONS})
    wanted = model.predict("ab\tV;PST")
    assert (
        model.predict(["ab\t PST ;V;V\t", ("ab", "PST;V")])
        == [wanted, wanted]
        != model.predict(["ab\tV"] * 2)
    )
    assert model.predict(["ab", "ab\tN"], condition="V;PST") == [wanted, wanted]
    assert model.predict(["ab", ""], condition=["V;PST", ""])[0] == wanted
    frame = pd.DataFrame({"features": ["V;PST"], "lemma": ["ab"], "form": ["x"]})
    assert model.predict(frame) == model.predict(frame[["lemma"]], condition="V;PST") == [wanted]
    assert (
        model.score(frame)
        == model.score([("ab", "x", "V;PST")])
        == [model.score("ab", "x", condition="V;PST")]
    )


def test_each_column_has_its_own_values():
    model = random_transducer(spec={"conditions": TWO})
    assert model.predict("a\tus\tuk") != model.predict("a\tuk\tuk") != model.predict("a\tuk\t")
    assert model.predict("a\tPL;us") == model.predict("a\tus\tPL") == model.predict("a\tPL", condition="us")
    with pytest.raises(DataError, match="'uk' is a value of several"):
        model.predict("a\tuk")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a\tV;FUT", "input 2: .* the condition 'FUT'; it knows 'N', 'PST', 'V'"),
        ("a", "needs a condition"),
        ("a\tN\tV", "2 cells"),
    ],
)
def test_a_condition_that_is_unknown_or_missing_is_refused(given, message):
    with pytest.raises(DataError, match=message):
        random_transducer(spec={"conditions": CONDITIONS}).predict(["a\tV", given])


def test_a_model_without_conditions_takes_none():
    with pytest.raises(SettingError, match="without conditions"):
        random_transducer().predict("a", condition="V")


def test_the_commands_read_tables_as_training_did(command_line, tmp_path):
    rows = [(source, code, "PL" * (len(source) > 2), target) for source, target, code in ROWS]
    write(tmp_path / "all.csv", ["word", "style", "number", "ipa"], rows)
    flags = ["--condition-column", "style", "--condition-column", "number", "--steps", 2, "--members", 1]
    command_line("train", "seq2seq", "all.csv", "--out", "run", *flags)
    model = seqsmith.load(tmp_path / "run")
    assert model.info()["conditions"] == [["low", "up"], ["", "PL"]]
    wanted = [own.to_json() for own in model.predict([row[:3] for row in rows])]
    assert (
        list(map(json.loads, command_line("predict", "run", "all.csv", "--json").stdout.splitlines()))
        == wanted
    )
    scores = [f"{own.logprob:.4f}" for own in model.score([(row[:3], row[3]) for row in rows])]
    assert command_line("score", "run", "all.csv").stdout.split() == scores
    line = "\t".join(rows[0][at] for at in (0, 3, 1, 2))
    assert command_line("score", "run", stdin=line.encode()).stdout.split() == scores[:1]
    assert "\nup " in command_line("eval", "run", "all.csv").stdout


def test_triples_without_a_header_end_in_their_condition(command_line, tmp_path):
    model = random_transducer(spec={"conditions": CONDITIONS})
    model.file.write(tmp_path / "model")
    wanted = [own.output for own in model.predict(["ab\tV;PST", "ba\tN"])]
    write(tmp_path / "three.tsv", None, [("ab", "x", "V;PST"), ("ba", "y", "N")])
    write(tmp_path / "two.tsv", None, [("ab", "V;PST"), ("ba", "N")])
    assert [
        command_line("predict", "model", own).stdout.splitlines() for own in ("three.tsv", "two.tsv")
    ] == [wanted] * 2
    assert model.predict("ab\tform\tV;PST").output == wanted[0]
    command_line("predict", "model", "--out", "out.tsv", stdin=b"ab\tV;PST\nba\tN\n")
    assert (tmp_path / "out.tsv").read_text().splitlines()[1].split("\t")[:3] == ["ab", "V;PST", wanted[0]]


def test_a_column_with_one_value_need_not_be_given():
    model = random_transducer(spec={"conditions": ((0, "en"), (1, "PL"), (1, "SG"))})
    assert model.predict("a\tPL") == model.predict("a\ten\tPL")
