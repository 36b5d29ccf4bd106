"""From files as they are really saved to weights and results, through the command line."""

import pytest
from labels_kit import classified, examples, flags, run, sentences, train, write
from safetensors.numpy import load_file
from savings import written
from workbooks import workbook

import seqsmith
from seqsmith.errors import SeqsmithWarning

ASCII_LOCALE = {"LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SMALL = ["--steps", "3", "--hidden", "8", "--threads", "1", "--device", "cpu"]
WORDS = ["café", "Zoë", "1,5", 'a"b', "naïve", "soup", "rice"]


def weights(out):
    return {name: array.tobytes() for name, array in load_file(out / "model.safetensors").items()}


def sloppy(label, number):
    return {3: f" {label.swapcase()} ", 7: f"{label.title()} "}.get(number, label)


def tables(task):
    """The clean rows, and the same as they are typed."""
    if task == "tagger":
        rows = [(" ".join(tokens), " ".join(tags)) for tokens, tags in sentences(40)]
    elif task in ("classifier", "ranker"):
        numbered = enumerate(examples(task))
        rows = [(*query, f"{text} {WORDS[number % 7]}", label) for number, (*query, text, label) in numbered]
    else:
        rows = [
            (f"{first} {second}", second)[: 1 + (task == "seq2seq")] for first in WORDS for second in WORDS
        ]
    if task in ("tagger", "classifier"):
        return rows, [(text, sloppy(label, number)) for number, (text, label) in enumerate(rows)]
    return rows, rows


def run_training(task, data, out, *options):
    if task not in ("lm", "seq2seq"):
        return run("train", task, data, "--out", out, *options, steps=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("labels_kit.flags", lambda task: SMALL + ["--lines"] * (task == "lm"))
        return run("train", task, data, "--out", out, *options)


@pytest.mark.parametrize("task", ["lm", "seq2seq", "tagger", "segmenter", "classifier", "ranker"])
def test_saved_files_train_to_the_weights_of_the_clean_one(tmp_path, task):
    clean, typed = tables(task)
    plain = "".join("\t".join(map(str, row)) + " \r\n" for row in typed)
    forms = {
        "Données (1).xlsx": workbook([*typed[:5], (), *typed[5:]]),
        "windows.txt": plain.encode("utf-16"),
    }
    if task == "lm":
        forms["old.txt"] = plain.rstrip().encode("cp1252")
    else:
        rows = [(*row, "") for row in typed]
        forms["excel.csv"] = ("sep=;\n" + written(rows, delimiter=";")).replace("\n", "\r\n").encode("cp1252")
    text = "".join("\t".join(map(str, row)) + "\n" for row in clean)
    run_training(task, write(tmp_path / "clean.txt", text), tmp_path / "clean")
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        run_training(task, tmp_path / name, tmp_path / f"run {name}")
        assert weights(tmp_path / f"run {name}") == weights(tmp_path / "clean"), name


def test_accents_in_paths_columns_and_labels_in_an_ascii_locale(tmp_path, command_line):
    rows = [(text, "x", label.replace("sky", "météo")) for text, label in classified(40)]
    (folder := tmp_path / "mes données").mkdir()
    write(folder / "été.csv", written([("Phrasé", "label", "Qualité"), *rows]))
    write(folder / "vidés.txt", "the\n")
    write(folder / "réglages.toml", 'stop_words = "mes données/vidés.txt"\ntext_column = "phrasé"\n')
    data, options = "mes données/été.csv", ["--config", "mes données/réglages.toml", "--out", "modèle"]
    options += ["--label-column", "Qualité", *flags("classifier", class_weights="météo=2")]
    command_line("train", "classifier", data, *options, environment=ASCII_LOCALE)
    changes = {"stop_words": folder / "vidés.txt", "class_weights": "météo=2"}
    train("classifier", [row[::2] for row in rows], tmp_path / "clean", **changes)
    assert weights(tmp_path / "modèle") == weights(tmp_path / "clean")
    assert 'label_column = "Qualité"' in (tmp_path / "modèle/config.toml").read_text(encoding="utf-8")
    assert "météo" in command_line("eval", "modèle", data, environment=ASCII_LOCALE).stdout


@pytest.mark.parametrize("task", ["tagger", "classifier"])
def test_validation_and_eval_spell_labels_as_training_does(tmp_path, out, twin, task):
    clean, _ = tables(task)
    loud = [(text, label.swapcase()) for text, label in clean]
    expected = train(task, clean, twin, valid=clean[:10])
    with pytest.warns(SeqsmithWarning, match="respelt"):
        model = train(task, clean, out, valid=loud[:10])
    assert model.info()["metrics"]["loss"] == expected.info()["metrics"]["loss"]
    with pytest.warns(SeqsmithWarning, match="respelt"):
        assert model.evaluate(loud) == expected.evaluate(clean)


def test_spellings_that_training_keeps_apart_stay_apart_in_eval(out):
    model = train(
        "classifier", [("a b c", "good"), ("d e f", "Good"), ("g", "bad")], out, label_spellings="keep"
    )
    assert model.info()["labels"] == ["Good", "bad", "good"]
    with pytest.warns(SeqsmithWarning, match="never saw"):
        assert model.evaluate([("g", "BAD")])["unknown_labels"] == ["BAD"]


@pytest.mark.parametrize(
    ("task", "header", "options"),
    [
        ("classifier", ("text", "label", "Satz", "gold"), "--text-column Satz --label-column gold"),
        ("tagger", ("tokens", "tags", "a", "b"), "--token-column 3 --tag-column 4"),
        (
            "ranker",
            ("query", "label", "q", "c", "y"),
            "--query-column q --candidate-column c --label-column 5",
        ),
    ],
)
def test_eval_remembers_the_columns_of_training(tmp_path, out, task, header, options):
    clean, _ = tables(task)
    wide = write(tmp_path / "wide.csv", written([header, *(("x", 0, *row) for row in clean)]))
    run_training(task, wide, out, *options.split())
    expected = seqsmith.load(out).evaluate(clean)
    seqsmith.export(out, tmp_path / "int8.safetensors", int8=True)
    assert run("eval", out, wide, "--json").json == [expected]
    assert run("eval", out, write(tmp_path / "plain.csv", written(clean)), "--json").json == [expected]
    assert run("eval", tmp_path / "int8.safetensors", wide, "--json").json[0].keys() == expected.keys()


def test_inputs_and_candidates_from_a_spreadsheet(tmp_path, learnt):
    texts = ["hot soup, then rice", "", 'the "goal"']
    clean = write(tmp_path / "clean.txt", "\n".join(texts))
    write(tmp_path / "a.csv", written([text] for text in texts))
    (tmp_path / "a.xlsx").write_bytes(workbook([text] for text in texts))

    def results(path):
        found = run("predict", learnt("ranker"), "--candidates", path, "--json", stdin="soup 7?").json
        return found, run("predict", learnt("classifier"), path, "--json").json

    assert results(tmp_path / "a.csv") == results(tmp_path / "a.xlsx") == results(clean)
    assert sorted(hit["line"] for hit in results(clean)[0][0]["output"]) == [1, 3]
    padded, plain = (
        run("predict", learnt("ranker"), stdin=f"soup\thot soup{end}").lines for end in ("\t\t\0", "")
    )
    assert padded == plain


def test_sources_and_pairs_from_a_spreadsheet(tmp_path, out):
    rows, _ = tables("seq2seq")
    run_training("seq2seq", write(tmp_path / "data.csv", written(rows)), out)
    clean = write(tmp_path / "clean.txt", '1,5 a"b\n\n\nsoup\n')
    saved = write(tmp_path / "saved.csv", '"1,5 a""b";;\n;;\n\u200b\nsoup\n')
    expected, found = (run("predict", out, path, "--json") for path in (clean, saved))
    assert found.json == expected.json
    padded, plain = (run("score", out, stdin=f"soup rice\trice{end}").lines for end in ("\t\t", ""))
    assert padded == plain
