"""What `predict`, `score` and `evaluate` make of odd inputs, in Python and on the command line."""

import json
import math

import numpy as np
import pytest
import sacrebleu
from inference_kit import (
    CUTS_ARE_EXPECTED,
    IMAGE_SHAPES,
    SOURCES,
    random_file,
    random_images,
    random_model,
    side,
)

from seqsmith import Seq2SeqModel
from seqsmith.errors import DataError, SeqsmithWarning
from seqsmith.tasks.seq2seq.interface import Seq2SeqInterface
from seqsmith.tasks.seq2seq.metrics import character_ngrams, chrf, rates, tallies
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS
from seqsmith.tasks.seq2seq.spec import learn_side

pytestmark = pytest.mark.filterwarnings(CUTS_ARE_EXPECTED)


def test_empty_inputs_keep_their_places():
    model = random_model(biases={"\n": -3})
    found = model.predict(["", "cab", " \t", "bee", ""], n_best=2, alignments=True)
    assert [each.output for each in found[::2]] == ["", "", ""]
    assert found[1::2] == model.predict(["cab", "bee"], n_best=2, alignments=True)
    assert model.predict([]) == model.score([]) == []
    scores = model.score([("", ""), ("cab", "x"), ("", "x")])
    assert [score.logprob for score in scores] == [0, model.score("cab", "x").logprob, -math.inf]


def test_inputs_are_normalised_and_unseen_symbols_named():
    model = random_model()
    assert model.predict(" cafe\u0301\r\n") == model.predict("café")
    with pytest.warns(SeqsmithWarning, match="never seen 'q'"):
        model.predict("qa")
    with pytest.warns(SeqsmithWarning, match="never seen 'q' in a target"):
        model.score("a", "xq")


def test_an_output_that_meets_its_limit_is_flagged():
    model = random_model(biases={"\n": -50})
    with pytest.warns(SeqsmithWarning, match="cut 2 results"):
        found = model.predict(["a", "cabbage"])
    assert [(len(each.output), each.truncated) for each in found] == [(11, True), (14, True)]
    assert not random_model(biases={"\n": 50}).predict("a", prefix="xy", max_length=2).truncated


def test_an_overlong_source_is_read_as_its_beginning_and_flagged():
    model, most = random_model(biases={"\n": 5}), "ab" * (MOST_SYMBOLS // 2)
    whole, cut = model.predict([most, most + "cde"], prefix="x", alignments=True)
    assert (whole.truncated, cut.truncated) == (False, True)
    assert cut.n_best == [whole.n_best[0]._replace(truncated=True, probability=0)]


def test_a_source_that_any_member_of_an_ensemble_cuts_is_flagged():
    words, letters = random_model(side("word", [" ab"]), biases={"\n": 5}), random_model(biases={"\n": 5})
    assert not words.predict("ab " * 2000).truncated
    assert words.ensemble(letters).predict("ab " * 2000).truncated


def test_prefixes():
    model = random_model(target=side("char", " xy"), biases={"\n": -50, " ": -50})
    found = model.predict(["a", "b", "c"], prefix=["x ", "yyx", ""], max_length=3)
    assert found[0].output[:2] == "x "
    assert found[1].output == "yyx"
    assert found[2] == model.predict("c", max_length=3)
    assert model.predict("a", prefix="xyxy", max_length=1).output == "xyxy"
    with pytest.raises(DataError, match="never seen 'q'"):
        model.predict("a", prefix="q")


def test_symbols_that_spell_the_same_text_are_one_candidate():
    model = random_model(target=side("char", " x"))
    outputs = [each.output for each in model.predict("a", n_best=50, max_length=2).n_best]
    assert sorted(outputs) == ["", "x", "xx"]


def test_unknown_words_are_copied_from_where_they_attend():
    model = random_model(side("word", [" the", " cat"]), side("word", [" le"]), biases={"<unk>": 50})
    words, settings = ["the", "Zürich", "cat"], {"prefix": "le", "max_length": 4}
    plain = model.predict(" ".join(words), copy_unknown=False, alignments=True, **settings)
    assert plain.output == "le <unk> <unk> <unk>"
    copied = [words[link] for link in plain.alignment.links[1:]]
    assert model.predict(" ".join(words), **settings).output.split() == ["le", *copied]


@pytest.mark.parametrize(
    ("unit", "pieces", "words"),
    [
        ("subword", [" Zü", "rich", ",", " ", "B"], ["Zürich", "Zürich", ",", "B", "B"]),
        ("char", ["a", " ", " ", " ", "b"], ["a", "b", "b", "b", "b"]),
        ("subword", [" ", "(", "", "Ż", "o"], ["(", "(", "Żo", "Żo", "Żo"]),
    ],
    ids=["subwords", "spaces", "bytes"],
)
def test_a_link_to_part_of_a_word_copies_all_of_it(unit, pieces, words):
    source = learn_side(["Zü rich", "rich Zü", "Zü 1rich 2rich", "3rich Zü"], unit, False, None, None)
    line, count = "".join(pieces).strip(), len(pieces)
    assert source.native.pieces(line) == pieces
    codec = Seq2SeqInterface.codec(random_file(source, side("word", [" x"])).header)
    copied = codec.decode([0] * count, line, np.eye(count))
    assert copied == " ".join(words)


def test_metrics_with_several_references():
    outputs = ["the cat sat on the mat", "a dog barks at night", "it rains"]
    first = ["the cat lay on the mat", "the dog barks at night .", "it pours down"]
    second = ["the cat sat on the mat", None, "it rains a lot today"]
    references = [list(filter(None, pair)) for pair in zip(first, second, strict=True)]
    sums = tallies(outputs, references, str.split)
    assert rates(sums) == pytest.approx(
        {
            "bleu": sacrebleu.corpus_bleu(outputs, [first, second]).score,
            "sequence_error": 100 * 2 / 3,
            "token_error": 100 * (0 + 2 + 2) / (6 + 6 + 3),
        }
    )
    assert (
        chrf([character_ngrams(outputs, references)]) == sacrebleu.corpus_chrf(outputs, [first, second]).score
    )
    parts = [tallies(outputs[part], references[part], str.split) for part in (slice(1), slice(1, 3))]
    assert {name: parts[0][name] + parts[1][name] for name in sums} == sums


@pytest.fixture
def saved(tmp_path):
    file = random_file(target=side("symbols", [" x", " yy", " z"]), biases={"\n": -4})
    file.write(tmp_path / "model")
    return Seq2SeqModel(file)


@pytest.fixture
def without_torch(command_line):
    def run(*arguments, **options):
        done = command_line(*arguments, environment={"PYTHONPROFILEIMPORTTIME": "1"}, **options)
        modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "numpy" in modules
        assert "torch" not in modules
        return done.stdout.splitlines()

    return run


def test_an_input_in_the_place_of_the_file_names_the_remedy(saved, command_line):
    assert "pipe it in" in command_line("predict", "model", "bonjour", status=2).stderr


def test_the_predict_command(saved, without_torch, tmp_path):
    lines, stdin = ["café", "", "bee"], "\ufeffcafé\r\n\r\nbee".encode()
    assert without_torch("predict", "model", stdin=stdin) == [each.output for each in saved.predict(lines)]
    rows = [row.split("\t") for row in without_torch("predict", "model", "--n-best", 2, stdin=stdin)]
    assert rows.pop(1) == [""]
    for row, wanted in zip(rows, saved.predict(lines[::2], n_best=2), strict=True):
        assert row[::2] == [each.output for each in wanted.n_best]
        assert list(map(float, row[1::2])) == pytest.approx([each.score for each in wanted.n_best], abs=1e-4)
    other = random_file(target=saved.spec.target, seed=1)
    other.write(tmp_path / "other")
    rows = without_torch(
        "predict", "model", "--alignments", "--ensemble", "other", "--prefix", "yy", stdin=stdin
    )
    wanted = saved.ensemble(Seq2SeqModel(other)).predict(lines, prefix="yy", alignments=True)
    assert list(map(json.loads, rows)) == [each.to_json() for each in wanted]


def test_the_score_command(saved, without_torch, command_line):
    rows = without_torch("score", "model", "--json", stdin=b"cab\tx yy\n\n\tx\n")
    assert [json.loads(row)["logprob"] for row in rows] == [saved.score("cab", "x yy").logprob, 0, None]
    assert "line 2" in command_line("score", "model", stdin=b"a\tx\nno tab\n", status=2).stderr
    # More than one read of the pipe brings.
    stdin = (b" " * 500 + b"\n") * 3000 + b"a" * (MOST_SYMBOLS + 1) + b"\tx\n"
    assert "pair 3,001 " in command_line("score", "model", stdin=stdin, status=2).stderr


def test_the_eval_command_takes_any_target_of_a_source(saved, without_torch, tmp_path):
    sources = SOURCES[:4]
    outputs = [each.output for each in saved.predict(sources, length_penalty=1)]
    first, second = ["z x z yy z"] * 4, [*outputs[:3], None]
    pairs = [*zip(sources, first, strict=True), *zip(sources[:3], outputs, strict=False)]
    (tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs), encoding="utf-8")
    found = json.loads("".join(without_torch("eval", "model", "pairs.tsv", "--json", "--length-penalty", 1)))
    assert (found["sequence_error"], found["sources"]) == (25, 4)
    assert found["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [first, second]).score)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [first, second]).score)


def test_images_are_found_beside_their_list(without_torch, command_line, tmp_path):
    file, image, folder = random_file(**IMAGE_SHAPES["one-band"]), random_images(32)[1], tmp_path / "scans"
    file.write(tmp_path / "model")
    folder.mkdir()
    image.save(folder / "a.png")
    (folder / "list").write_text("a.png\n\n")
    model = Seq2SeqModel(file)
    wanted = model.predict([image, ""])
    assert model.predict(folder / "a.png") == wanted[0]
    rows = without_torch("predict", "model", "scans/list", "--json")
    assert list(map(json.loads, rows)) == [each.to_json() for each in wanted]
    message = command_line("predict", "model", stdin=b"\nmissing.png\n", status=2).stderr
    assert "line 2: cannot read the image missing.png" in message
