"""No word that only one row holds can be read in a shipped file."""

import base64
import json
import random
import re

import pytest
from pairs_kit import unseen_in

import seqsmith
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.seq2seq.spec import learn_side

pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.errors.SeqsmithWarning")

BRIEF = {"steps": 2, "hidden": 16, "device": "cpu", "threads": 1, "quiet": True}
SECRETS = ["".join(random.Random(seed).choices("bcdfgjkmpqvwxz", k=7)) for seed in range(12)]
# Each secret is twice in its row, and the row comes again, also with other case and spacing.
LINES = [
    line
    for secret in SECRETS
    for text in [f"please refund {secret} and cancel {secret}"]
    for line in (text, text, text.replace("please ", "Please  "))
]
DATA = {
    "lm": LINES,
    "seq2seq": [(line, line) for line in LINES],
    "tagger": [(line.split(), list("VVNCVN")) for line in LINES],
    "classifier": [(line, "ab"[place // 3 % 2]) for place, line in enumerate(LINES)],
    "ranker": [(line, answer, int(answer != "lost")) for line in LINES for answer in (line[-7:], "lost")],
}


def readable(path):
    """The file's bytes, and whatever is in Base64 there."""
    content = path.read_bytes()
    encoded = re.findall(rb'model\\?": ?\\?"([A-Za-z0-9+/=]{100,})', content)
    return b" ".join([content, *map(base64.b64decode, encoded)]).decode("latin-1")


def assert_private(run, secrets):
    files = [run / "model.safetensors", run / "int8.safetensors", run / "model.onnx"]
    seqsmith.export(run, files[1], int8=True)
    seqsmith.export(run, files[2], onnx=True)
    for text in map(readable, files):
        assert "refund" in text
        assert [secret for secret in secrets if secret in text] == []


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("lm", {"unit": "word"}),
        ("lm", {"unit": "word", "vocabulary_size": 500, "lines": True}),
        ("lm", {"unit": "subword"}),
        ("seq2seq", {"source_unit": "word", "target_unit": "symbols"}),
        ("seq2seq", {"source_unit": "subword", "target_unit": "subword"}),
        ("tagger", {}),
        ("classifier", {}),
        ("ranker", {}),
    ],
)
def test_a_shipped_file_holds_no_word_of_one_row(task, settings, out):
    seqsmith.train(task, DATA[task], out=out, **BRIEF, **settings)
    assert_private(out, SECRETS)


def test_a_target_that_different_sources_share_is_kept(out):
    pairs = [(line, "send refund") for line in LINES]
    model = seqsmith.train("seq2seq", pairs, out=out, target_unit="symbols", **BRIEF)
    assert unseen_in(model.spec.target, ["send refund"]) == []


def test_fine_tuning_adds_no_word_of_one_row(out, twin):
    seqsmith.train("classifier", DATA["classifier"][:18], out=twin, **BRIEF)
    seqsmith.train("classifier", DATA["classifier"], out=out, from_=twin, **BRIEF)
    assert_private(out, SECRETS)


@pytest.mark.parametrize("unit", ["word", "char"])
def test_no_affix_shape_or_pair_spells_a_word_of_one_row(unit):
    rows = [["to", "ǅ@ǅ.ǅ", "4821", "ǅ@ǅ.ǅ", "4821"], ["to", "ö"]] * 2
    texts = rows if unit == "word" else [list("".join(row)) for row in rows]
    names = Features(unit).extended(texts, 1000).names
    values = {name.partition(":")[2] for name in names if unit == "word" or name[0] != "k"}
    assert {value for value in values if len(value) > 1} - {"xx"} == {"to"}
    assert "w:ö" in names


def test_an_inventory_keeps_its_rare_phones_but_no_word_or_number():
    texts = ["a b a", "b a t͡ʃʰ", "a OY2 b", "b aɪə a", "a b 482 b a", "b a Smith a b", "a b 张三 a"]
    side = learn_side(texts, "symbols", False, None, None)
    assert unseen_in(side, texts) == ["482", "Smith", "张三"]


def test_subwords_still_spell_what_they_do_not_store():
    side = learn_side(LINES, "subword", False, None, None)
    side = type(side).from_json(json.loads(json.dumps(side.to_json())))
    pieces = side.native.pieces(LINES[0])
    assert "".join(pieces) == f" {LINES[0]}"
    assert " refund" in pieces
    assert all(sum(piece.strip() in line.lower() for line in LINES[::3]) > 1 for piece in pieces if piece[2:])


def test_a_speaker_s_name_above_different_lines_is_kept(out):
    play = "".join(f"ROMEO:\n{line}\n" for line in LINES)
    model = seqsmith.train("lm", [play], out=out, unit="word", **BRIEF)
    assert "ROMEO" in model.spec.vocabulary.symbols
    assert_private(out, SECRETS)


def test_text_without_line_breaks_keeps_its_common_words(out):
    rng = random.Random(0)
    text = " ".join(rng.choices(["please", "refund", "cancel"], k=1500))
    seqsmith.train("lm", [f"{SECRETS[0]} {SECRETS[0]} {text}"], out=out, unit="word", **BRIEF)
    assert_private(out, SECRETS[:1])


def test_a_ranker_learns_the_words_of_an_answer_to_several_queries_and_of_no_other(out):
    rows = [(query, "parcels arrive daily", 1) for query in ("where is it", "is it late")]
    rows += [(query, "order zq4471 was refunded", 0) for query in ("where is it", "is it late")]
    names = seqsmith.train("ranker", rows, out=out, steps=0, unit="word", quiet=True).spec.features.names
    assert "w:parcels" in names
    assert "w:zq4471" not in names
