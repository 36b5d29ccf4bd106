"""`predict` answers a table with a table, and models take DataFrames."""

import csv
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from labelling_files import conllu, written
from pyarrow import parquet

import seqsmith
from seqsmith.data.records import Reading
from seqsmith.errors import DataError, collect_warnings
from seqsmith.tasks.interface import InputFile

MODELS = Path(__file__).parents[1] / "fixtures/release-0.1.0/models"
TEXTS = ["hello, there", "", "two\nlines"]
TABLE = written([("id", "text", "note"), *((f"00{at}", text, "kept") for at, text in enumerate(TEXTS))])


def model(name):
    return MODELS / f"{name}.safetensors"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in.csv").write_text(TABLE)
    return tmp_path / "in.csv"


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("classifier-cnn", ".csv"),
        ("seq2seq-lstm", ".jsonl"),
        ("tagger-lstm", ".parquet"),
        ("segmenter-gru", ".csv"),
    ],
)
def test_rows_keep_their_columns(command_line, table, name, suffix):
    out = table.with_name(f"out{suffix}")
    assert command_line("predict", model(name), table, "--out", out).returncode == 0
    if suffix == ".csv":
        rows = list(csv.DictReader(out.read_text().splitlines(keepends=True)))
    else:
        rows = (pl.read_ndjson if suffix == ".jsonl" else pl.read_parquet)(out).to_dicts()
    assert list(rows[0]) == ["id", "text", "note", "prediction", "probability"]
    assert [(row["id"], row["text"], row["note"]) for row in rows] == [
        (f"00{at}", own, "kept") for at, own in enumerate(TEXTS)
    ]
    expected = [
        own.output for own in seqsmith.load(model(name)).predict([own.replace("\n", " ") for own in TEXTS])
    ]
    shown = [" ".join(own) if isinstance(own, list) and suffix == ".csv" else own for own in expected]
    assert [row["prediction"] for row in rows] == shown
    assert not rows[1]["prediction"]


def test_one_result_a_row(command_line, table):
    assert len(command_line("predict", model("classifier-cnn"), table).stdout.splitlines()) == 3
    assert (
        len(command_line("score", model("lm-lstm"), table, "--text-column", "note").stdout.splitlines()) == 3
    )
    found = command_line(
        "predict", model("ranker-cnn"), table, "--query-column", "2", "--candidate-column", "note", "--json"
    )
    expected = seqsmith.load(model("ranker-cnn")).predict((TEXTS[0], "kept")).output
    assert json.loads(found.stdout.splitlines()[0])["output"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text-column", "text", "--text-column", "note"], "given 2 times"),
        (["--text-column", "body"], "no column 'body'"),
        (["--out", "in.csv"], "in.csv exists"),
        (["--out", "a.xlsx"], "must end in"),
    ],
)
def test_refusals(command_line, table, flags, message):
    result = command_line("predict", model("classifier-cnn"), table, *flags, status=2)
    assert (message in result.stderr, table.read_text()) == (True, TABLE)


@pytest.mark.parametrize("flags", [[], ["--tag-column", "misc"]])
def test_entities_join_misc(command_line, tmp_path, flags):
    sentences = [(["Eva", "ran"], ["B-PER", "O"])] * 4
    seqsmith.train("tagger", sentences, out=tmp_path / "run", steps=0)
    (tmp_path / "a.conllu").write_text(text := conllu("1 Eva PROPN x SpaceAfter=No", ""))
    before, _, tag = (
        command_line("predict", tmp_path / "run", tmp_path / "a.conllu", *flags)
        .stdout.strip()
        .partition("|NER=")
    )
    assert (before, tag in ("O", "B-PER")) == (text.strip(), True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames(frame, tmp_path):
    data = frame(
        {"Satz": ["hot tea", "ice", "hot soup", None], "Art": ["a", "b", "a", "b"], "n": [1, 2, 3, 4]}
    )
    with collect_warnings([]):  # of the empty cell
        trained = seqsmith.train(
            "classifier", data, out=tmp_path, steps=0, text_column="Satz", label_column="Art"
        )
        assert trained.evaluate(data)["examples"] == 3
    assert trained.predict(data) == trained.predict(["hot tea", "ice", "hot soup", ""])
    assert trained.score(data)[:2] == trained.score([("hot tea", "a"), ("ice", "b")])
    speller = seqsmith.load(model("seq2seq-lstm"))
    assert speller.predict(frame({"word": ["ab", "ba"]})) == speller.predict(["ab", "ba"])


def test_an_unknown_header_is_no_input(command_line, table):
    table.write_text("ticket,Satz\n1,hello there\n2,bye now\n")
    assert "--text-column" in command_line("predict", model("classifier-cnn"), table, status=2).stderr


def test_the_names_of_a_quoted_column_are_not_novel(tmp_path):
    (names := tmp_path / "names.csv").write_text("name,age\n" + '"ab",1\n"ba",2\n' * 4)
    with collect_warnings([]):
        trained = seqsmith.train("lm", names, lines=True, out=tmp_path / "run", steps=0, holdout=0)
        assert trained.evaluate(names, novel=names)["data_copied"] == 100
        assert not {"ab", "ba"} & set(trained.generate(count=200, novel=names, seed=0))


def inputs_of(name, path):
    file = InputFile(path, Reading(), seqsmith.load(model(name)).reader)
    return [line for _, lines in file.lines() for line in lines]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("hello, my friend\nfine, thanks\n", ["hello, my friend", "fine, thanks"]),
        ("id,text\n1,Q&amp;A\n2,hot; cold\n", ["Q&amp;A", "hot; cold"]),
        ("text\nword\ntext\n", ["word", "text"]),
        ("id,text,note\n1,a\n\n2\n3,b,c\n", ["a", "", "b"]),
    ],
)
def test_each_row_gives_its_whole_text(table, content, expected):
    table.write_text(content)
    assert inputs_of("classifier-cnn", table) == expected


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("classifier-cnn", {"id": 1, "Satz": "ab"}),
        ("seq2seq-lstm", {"id": 1, "Wort": "ab"}),
        ("tagger-lstm", {"text": "ab", "tokens": [{"id": 0, "start": 0, "end": 2}]}),
    ],
)
def test_ids_and_offsets_are_no_inputs(tmp_path, name, record):
    (path := tmp_path / "in.jsonl").write_text(json.dumps(record))
    assert inputs_of(name, path) == ["ab"]


def test_named_labels_leave_the_other_columns_their_types(command_line, tmp_path):
    info = json.dumps({"features": {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}})
    data = pa.table({"id": [7], "text": ["ab"], "label": [1], "size": [float("nan")]})
    parquet.write_table(data.replace_schema_metadata({"huggingface": info}), tmp_path / "in.parquet")
    for name in ("out.parquet", "out.jsonl"):
        command_line("predict", model("classifier-cnn"), tmp_path / "in.parquet", "--out", tmp_path / name)
    assert pl.read_parquet(tmp_path / "out.parquet").row(0)[:3] == (7, "ab", "yes")
    assert json.loads((tmp_path / "out.jsonl").read_text())["size"] is None


def test_the_advice_names_only_flags_of_predict(table):
    table.write_text("a b,c d,e f\ng h,i j,k l\n")
    with pytest.raises(DataError, match=r"with --text-column$"):
        inputs_of("classifier-cnn", table)
