"""`predict` answers a table with a table, and models take DataFrames."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from labelling_files import conllu, written
from pyarrow import parquet
from workbooks import workbook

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


@pytest.fixture
def piped(monkeypatch):
    def piped(name, text, **options):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        file = InputFile(None, Reading.of(**options), seqsmith.load(model(name)).reader)
        with collect_warnings([]):
            return [line for _, lines in file.lines() for line in lines]

    return piped


@pytest.mark.parametrize(
    "content",
    [
        "__label__a hot, sweet tea\n__label__b iced tea\n",
        '{"text": "hot, sweet tea", "label": "a"}\n{"text": "iced tea", "label": "b"}\n',
        json.dumps([{"id": 1, "text": "hot, sweet tea"}, {"id": 2, "text": "iced tea"}], indent=1),
        'id,text\n1,"hot, sweet tea"\n2,iced tea\n',
        "text\tlabel\r\nhot, sweet tea\ta\r\niced tea\tb\r\n",
        "sep=;\ntext;label\nhot, sweet tea;a\niced tea;b\n",
    ],
)
def test_a_table_is_known_without_its_suffix(piped, tmp_path, content):
    (path := tmp_path / "in.txt").write_text(content, newline="")
    with collect_warnings([]):
        assert (
            inputs_of("classifier-cnn", path)
            == piped("classifier-cnn", content)
            == ["hot, sweet tea", "iced tea"]
        )
    assert piped("classifier-cnn", content, format="lines") == content.splitlines()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classifier-cnn", "text, label\nhello, there\n"),
        ("classifier-cnn", "yes,no\nup,down\n"),
        ("classifier-cnn", "text\n"),
        ("classifier-cnn", '"so it begins\nand ends"\n'),
        ("classifier-cnn", "what does __label__x mean\n"),
        ("seq2seq-lstm", "word\ntext\nsource\n"),
        ("seq2seq-lstm", '{"city": "Oslo"}\n{"city": "Rome"}\n'),
        ("seq2seq-lstm", "__label__a tea\n"),
        ("lm-lstm", '{"text": "tea"}\n'),
    ],
)
def test_lines_that_only_look_like_a_table_stay(piped, name, content):
    assert piped(name, content) == content.splitlines()


def test_the_header_of_one_column(piped, table):
    texts = ["hot, sweet tea", "iced tea"]
    assert piped("classifier-cnn", written([own] for own in ["text", *texts])) == texts
    table.write_text(content := written([own] for own in ["Satz", *texts]))
    with pytest.raises(DataError, match=r"line 1 may be a header.*--text-column"):
        inputs_of("classifier-cnn", table)
    assert piped("classifier-cnn", content, text_column="Satz") == texts


def test_a_listed_token_may_hold_a_space(command_line, tmp_path):
    (path := tmp_path / "in.jsonl").write_text(json.dumps({"tokens": ["Hà Nội", "is", "far"]}))
    found = json.loads(command_line("predict", model("tagger-lstm"), path, "--json").stdout)
    assert (found["tokens"], len(found["output"])) == (["Hà Nội", "is", "far"], 3)


def test_json_keeps_its_types_in_parquet(command_line, tmp_path):
    records = [
        {"id": 1, "text": "ab", "size": 2, "seen": True, "tags": ["a"], "odd": 1, "spans": [{"end": 1}]},
        {"id": 2, "text": "ba", "size": 0.5, "seen": None, "tags": [], "odd": "x", "spans": []},
    ]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    command_line("predict", model("classifier-cnn"), path, "--out", out := tmp_path / "out.parquet")
    found = parquet.read_table(out, columns=list(records[0])).to_pylist()
    assert found == [records[0] | {"odd": "1", "spans": '[{"end": 1}]'}, records[1] | {"spans": "[]"}]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_cells_come_back_unchanged(command_line, table, suffix, end):
    cells = ["a\rb", "a\tb", "a\nb", "a\r\nb", "a\n\nb\r", " a ", "e\u0301"]
    rows = "".join(f'"{cell}","{cell}"{end}' for cell in cells)
    table.write_bytes(f"text,note{end}{rows}".encode())
    command_line("predict", model("classifier-cnn"), table, "--out", out := table.with_name(f"out{suffix}"))
    with out.open(encoding="utf-8", newline="") as file:
        found = list(csv.reader(file, delimiter="," if suffix == ".csv" else "\t"))
    assert [row[:2] for row in found[1:]] == [[cell, cell] for cell in cells]


def test_a_workbooks_line_breaks_come_back(command_line, tmp_path):
    (path := tmp_path / "in.xlsx").write_bytes(workbook([("text", "note"), ("a\nb", "c\nd")]))
    command_line("predict", model("classifier-cnn"), path, "--out", out := tmp_path / "out.jsonl")
    assert list(json.loads(out.read_text()).values())[:2] == ["a\nb", "c\nd"]


def test_a_records_own_prediction_is_kept(command_line, tmp_path):
    records = [{"text": "ab"}, {"text": "ba", "prediction": {"by": "hand"}}]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    command_line("predict", model("classifier-cnn"), path, "--out", out := tmp_path / "out.jsonl")
    found = list(map(json.loads, out.read_text().splitlines()))
    assert [list(own) for own in found] == [[*own, "prediction_2", "probability"] for own in records]
    assert found[1]["prediction"] == {"by": "hand"}


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_column_with_a_missing_value(series):
    classifier = seqsmith.load(model("classifier-cnn"))
    assert classifier.predict(series(["ab", None])) == classifier.predict(["ab", ""])


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.iob2", "# id = 1\n1\tEva\tB-P\t-\n2\tran\tO\t-\n\n1\tLi\tO\t-\n"), ("a.conll", "Eva\nran\n\nLi\n")],
)
def test_a_tagger_answers_each_sentence_of_conll(command_line, tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    found = command_line("predict", model("tagger-lstm"), path, "--json").stdout.splitlines()
    assert [json.loads(own)["tokens"] for own in found] == [["Eva", "ran"], ["Li"]]


def test_conllu_is_known_without_its_suffix(command_line, tmp_path):
    for name in ("a.conllu", "a.txt"):
        (tmp_path / name).write_text(conllu("1 Eva PROPN x SpaceAfter=No", ""))
    found = {command_line("predict", model("tagger-lstm"), path).stdout for path in tmp_path.glob("a.*")}
    assert [own[:6] for own in found] == ["1\tEva\t"]


def test_a_ranker_is_measured_on_answers_alone(tmp_path):
    (path := tmp_path / "faq.csv").write_text("question,answer\nwhy,because\nwhen,at noon\n")
    scores = seqsmith.load(model("ranker-cnn")).evaluate(path)
    assert (scores["queries"], scores["candidates"], scores["top_3_accuracy"]) == (2, 2, 100)
