"""Situations that have tripped the users of similar tools, from the data to the exported file."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import seqsmith
from seqsmith.modelfile import ModelFile

TINY = {"steps": 2, "hidden": 8, "embedding": 8, "holdout": 0, "device": "cpu", "threads": 1, "quiet": True}

pytestmark = pytest.mark.usefixtures("torch_threads")

TREEBANK = (
    "# sent_id = 1\n# text = Al #5\n1-2\tAl\t_\t_\t_\t_\t_\t_\t_\t_\n1\tA\ta\tADP\t_\t_\t3\tcase\t_\t_\n"
    "2\tel\tel\tDET\t_\t_\t3\tdet\t_\t_\n2.1\tes\tser\tAUX\t_\t_\t_\t_\t_\t_\n3\t#5\t#5\tSYM\t_\t_\t0\troot\t_\t_\n\n"
)


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        (TREEBANK * 2, "CoNLL-U"),
        ("-DOCSTART- O\nA ADP\nel DET\n#5 SYM\n" * 2, "CoNLL columns"),
        ("-DOCSTART-\tO\r\n\r\nA\tADP\r\nel\tDET\r\n#5\tSYM\r\n\r\n" * 2, "CoNLL columns"),
    ],
    ids=["CoNLL-U", "no blank line beside -DOCSTART-", "CRLF"],
)
def test_the_dialect_is_named_and_a_parsed_sentence_shown(tmp_path, text, dialect):
    (tmp_path / "train.txt").write_bytes(text.encode())
    lines = seqsmith.check("tagger", tmp_path / "train.txt").understood
    assert lines[0].startswith(dialect)
    assert lines[1].startswith("training on 2 sentences of 6 words")
    assert lines[-1] == "example: A/ADP el/DET #5/SYM"


@pytest.mark.parametrize("search", [{"top_k": 1}, {"top_p": 0.01}, {"beam": 1}, {"beam": 3}], ids=str)
def test_blocked_repeats_give_way_to_the_next_best_and_at_last_to_the_end(out, search):
    """The model would loop on its likeliest letter, and the end is its least likely symbol."""
    trained = seqsmith.train("seq2seq", [("a", "xyz")], out=out, arch="lstm", **TINY)
    file, symbols = trained.file, trained.spec.target.vocabulary.symbols
    bias = file.tensors["target.bias"].copy()
    for symbol, added in {"x": 30, "y": 20, "z": 10, "\n": -30}.items():
        bias[symbols.index(symbol)] += added
    model = seqsmith.Seq2SeqModel(ModelFile(file.header, dict(file.tensors) | {"target.bias": bias}))
    settings = search | {"max_length": 9} | ({"length_penalty": 1} if "beam" in search else {})
    with pytest.warns(seqsmith.SeqsmithWarning, match="--max-length"):
        assert model.predict("a", **settings).output == "x" * 9
    found = model.predict("a", no_repeat_ngram=1, **settings)
    assert (sorted(found.output), found.truncated) == (list("xyz"), False)


_USE = """
import sys
sys.modules["torch"] = None
import seqsmith

for path in sys.argv[1:]:
    model = seqsmith.load(path)
    if path.startswith("lm"):
        print(ascii(model.generate("the", length=30, seed=1)))
    else:
        inputs = [("the cat", "the dog")] if path.startswith("ranker") else ["the unseen cat", "猫狗 cat"]
        print(ascii(model.predict(inputs)))
"""


def results_without_pytorch(models):
    command = [sys.executable, "-", *models]
    return subprocess.run(
        command, input=_USE.encode(), stdout=subprocess.PIPE, check=True
    ).stdout.splitlines()


@pytest.mark.filterwarnings("ignore:vectors.txt has no vector")
def test_an_exported_file_needs_nothing_that_training_read(tmp_path, monkeypatch):
    """Subwords, vectors, a dictionary, stop words and the search's defaults all travel in it."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    Path("vectors.txt").write_text("cat 1 2\nunseen 3 4\n")
    Path("words.txt").write_text("猫狗\nthe\n", encoding="utf-8")
    pairs = [("the cat sat", "die Katze saß"), ("a dog ran", "ein Hund lief")]
    runs = {
        "lm": (["the cat sat", "a dog ran"], {"unit": "subword"}),
        "seq2seq": (pairs, {"source_unit": "subword", "target_unit": "subword"}),
        "tagger": ([("the cat sat", "O B-X O")], {"vectors": "vectors.txt"}),
        "segmenter": (["猫 狗 鱼", "鱼 猫"], {"dictionary": "words.txt"}),
        "classifier": ([("the cat sat", "a"), ("a dog ran", "b")], {"stop_words": "words.txt"}),
        "ranker": ([("a cat", "the cat sat", 1), ("a cat", "a dog ran", 0)], {"stop_words": "words.txt"}),
    }
    for task, (data, settings) in runs.items():
        seqsmith.train(task, data, out=task, **TINY | settings)
        seqsmith.export(task, tmp_path / f"{task}.safetensors")
    wanted = results_without_pytorch(runs)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    assert results_without_pytorch(f"{task}.safetensors" for task in runs) == wanted
    assert len(wanted) == 6
