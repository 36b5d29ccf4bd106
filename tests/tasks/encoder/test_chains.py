"""What taggers and segmenters predict."""

import json
import re
import unicodedata
from itertools import accumulate, product

import numpy as np
import pytest
import regex
from random_labellers import SCHEMES, best_path, model_of, random_file, random_model, random_texts, reference

from seqsmith.errors import DataError
from seqsmith.modelfile import ModelFile

# Each matches the legal sequences, written with a space after each tag.
GRAMMARS = {
    "plain": r"(\w+ )*",
    "iob1": r"(O |I-(.) ([BI]-\2 )*)*",
    "bio": r"(O |B-(.) (I-\2 )*)*",
    "bioes": r"(O |S-. |B-(.) (I-\2 )*E-\2 )*",
}
CLUSTERS = [
    *'我爱北京a1,#"İ\0\ud800',
    "e\u0301",
    "🇫🇷",
    "👩\u200d👩\u200d👧",
    "👍🏽",
    "\u1112\u1161\u11ab",
    "น้ำ",
]
SPACES = [" ", "  ", "\t", "\u3000", "\u00a0", "\r\n", "\u2028"]
ODD_TEXTS = random_texts([*CLUSTERS, *SPACES, "\u0301", "\ufeff"], 150, 12)


def is_legal(scheme, tags):
    return bool(re.fullmatch(GRAMMARS[scheme], "".join(f"{tag} " for tag in tags)))


def clusters_of(text):
    return [cluster for run in text.split() for cluster in regex.findall(r"\X", run)]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_exactly_the_legal_sequences_are_open(scheme):
    spec = random_model("tagger", scheme=scheme).spec
    legal = spec.legal_transitions()
    for length in (1, 2, 3):
        for path in product(range(len(spec.labels)), repeat=length):
            states = np.pad(np.add(path, 1), 1)
            assert legal[states[:-1], states[1:]].all() == is_legal(
                scheme, [spec.labels[tag] for tag in path]
            )


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("scheme", ["iob1", "bio", "bioes"])
def test_no_weights_give_an_illegal_sequence(scheme, int8):
    texts, seen = random_texts(["the ", "cat ", "12 ", "Café "], 20, 9), set()
    for seed, (label, scale) in enumerate(product(SCHEMES[scheme], [1, 1e4, 1e15])):
        file = random_file("tagger", scheme=scheme, seed=seed, biases={label: 1 + seed % 2 * 50})
        tensors = {name: array * np.float32(scale) for name, array in file.tensors.items()}
        tensors["transitions"][~model_of(file).spec.legal_transitions()] = 10 * scale
        file = ModelFile(file.header, tensors)
        for result in model_of(file.to_int8() if int8 else file).predict(texts):
            assert is_legal(scheme, result.output)
            assert all(0 <= confidence <= 1 for confidence in result.confidences)
            seen.update(result.output)
    assert seen == set(SCHEMES[scheme])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_tags_and_confidences_are_those_of_enumeration(scheme):
    model = random_model("tagger", scheme=scheme)
    transitions = np.where(model.spec.legal_transitions(), model.file.tensors["transitions"], -np.inf)
    for text in ["cat", "the cat sat on", '# " 12']:
        path, confidences = best_path(reference(model, text.split()), transitions)
        result = model.predict(text)
        assert (result.tokens, result.output) == (text.split(), [SCHEMES[scheme][tag] for tag in path])
        assert result.confidences == pytest.approx(confidences, abs=1e-5)


@pytest.mark.parametrize("unit", ["word", "char"])
def test_entities_lie_in_the_text_as_given(unit):
    model, longest = (
        random_model("tagger", scheme="bioes", unit=unit, biases={"B-A": 2, "I-A": 2, "E-A": 2}),
        0,
    )
    for text, result in zip(ODD_TEXTS, model.predict(ODD_TEXTS), strict=True):
        assert result.tokens == (text.split() if unit == "word" else clusters_of(text))
        places = [place for place, letter in enumerate(text) if not letter.isspace()]
        edges = [0, *accumulate(map(len, result.tokens))]
        wanted = []
        for match in re.finditer("S|BI*E", "".join(tag[0] for tag in result.output)):
            first, last = match.span()
            start, end = places[edges[first]], places[edges[last] - 1] + 1
            confidence = min(result.confidences[first:last])
            wanted.append((result.output[first][2:], text[start:end], start, end, confidence))
            longest = max(longest, last - first)
        assert result.entities == wanted
    assert longest > 2


def test_lists_of_tokens():
    words = random_model("tagger", biases={"I-A": 30, "B-A": 10})
    [result] = words.predict([["New York", "a", "a"]])
    assert result.tokens == ["New York", "a", "a"]
    assert json.loads(json.dumps(result.to_json()))["entities"] == [
        {
            "label": "A",
            "text": "New York a a",
            "start": 0,
            "end": 12,
            "confidence": pytest.approx(1, abs=1e-3),
        }
    ]
    assert words.predict([("the", "cat"), []]) == words.predict(["the cat", ""])
    letters = random_model("tagger", unit="char")
    wanted = letters.predict(["e\u0301 12 cm"])
    assert letters.predict([["e\u0301", " 1", "2", " c", "m"]]) == wanted


def test_a_tagger_of_characters_takes_no_list_of_words():
    with pytest.raises(DataError, match=r"input 2 .*'180'.* characters"):
        random_model("tagger", unit="char").predict([["a"], ["180", "cm"]])


def test_plain_tags_mark_no_entities():
    assert random_model("tagger", scheme="plain").predict("the cat").entities == []


@pytest.mark.parametrize(("task", "unit"), [("tagger", "word"), ("tagger", "char"), ("segmenter", "char")])
def test_decomposed_accents_change_nothing(task, unit):
    model = random_model(task, unit=unit)
    composed, decomposed = (model.predict(unicodedata.normalize(form, "Café 한")) for form in ("NFC", "NFD"))
    assert composed.confidences == decomposed.confidences


def test_a_tagger_is_scored_by_entities_and_by_tokens():
    model = random_model("tagger", biases={"B-A": 30})
    scores = model.evaluate([(["a", "cat", "sat", "on"], ["B-A", "B-A", "I-A", "O"])])
    assert (scores["accuracy"], scores["precision"], scores["recall"]) == (50, 25, 50)


@pytest.mark.parametrize("biases", [{}, {"M": 1e6}, {"B": 1e6}, {"E": 50}, {"S": 50}], ids=str)
@pytest.mark.parametrize("phrases", [(), ("北京", "爱", "e\u0301我", "e", "👍", "🇫", "1,")], ids=len)
def test_words_give_back_the_text_and_cut_no_cluster(biases, phrases):
    model = random_model("segmenter", biases=biases, phrases=phrases)
    for text, (words, offsets, confidences) in zip(ODD_TEXTS, model.predict(ODD_TEXTS), strict=True):
        assert "".join(words) == "".join(text.split())
        assert [text[start:end] for start, end in offsets] == words
        assert sorted(edge for span in offsets for edge in span) == [
            edge for span in offsets for edge in span
        ]
        assert [cluster for word in words for cluster in clusters_of(word)] == clusters_of(text)
        assert len(confidences) == len(words)
        assert all(0 < confidence <= 1 for confidence in confidences)


def test_a_segmenter_takes_the_best_cuts_that_keep_the_spaces():
    model = random_model("segmenter", biases={"M": 1})
    scores = reference(model, ["我", "爱", " 北", "京", "天"])
    scores[2, [1, 2]] = -np.inf
    transitions = np.where(model.spec.legal_transitions(), model.file.tensors["transitions"], -np.inf)
    path, confidences = best_path(scores, transitions)
    result = model.predict("我爱 北京天")
    assert list(accumulate(map(len, result.output))) == [end for end, tag in enumerate(path, 1) if tag > 1]
    assert min(result.confidences) == pytest.approx(min(confidences), abs=1e-5)


@pytest.mark.parametrize(
    ("dictionary", "text", "cut"),
    [
        (["北京"], "我爱北京天安门", "我爱 北京 天安门"),
        (["北京"], "我爱 北京天安门 北京人", "我爱 北京 天安门 北京 人"),
        (["北京"], "我爱北 京天安门", "我爱北 京天安门"),
        (["北京", "北京天", "天安门"], "爱北京天安门", "爱 北京天 安门"),
        (["北京", "北京天"], "爱北京 天安", "爱 北京 天安"),
        (["爱", " 京 ", ""], "我爱爱北京天", "我 爱 爱 北 京 天"),
        (["t恤"], "买T恤了", "买 T恤 了"),
        (["café"], "去cafe\u0301了", "去 cafe\u0301 了"),
        (["art", "12"], "我start了3124个art", "我start了3124个 art"),
        (["caf", "мир", "１２"], "café了cafe\u0301了мира了１２３", "café了cafe\u0301了мира了１２３"),
    ],
)
def test_a_dictionary_keeps_its_words_whole(dictionary, text, cut):
    """Left to itself, this model cuts only at spaces."""
    model = random_model("segmenter", biases={"S": -50, "B": -50})
    assert model.with_dictionary(dictionary).predict(text).output == cut.split()
    assert model.predict(text).output == text.split()


def test_dictionaries_add_up(tmp_path):
    (tmp_path / "words.txt").write_text("天安门 3 ns\n", encoding="utf-8")
    model = random_model("segmenter", biases={"S": 50}, phrases=("北京",))
    fuller = model.with_dictionary(tmp_path / "words.txt").with_dictionary(iter(["我爱"]))
    assert model.predict("我爱北京天安门").output == ["我", "爱", "北京", "天", "安", "门"]
    assert fuller.predict("我爱北京天安门").output == ["我爱", "北京", "天安门"]
    assert fuller.evaluate(["我 爱 北京 天安门"])["recall"] == 50


@pytest.mark.parametrize("words", [["北京", "New York"], ["北京", 3], 3], ids=str)
def test_what_cannot_be_a_word_is_refused(words):
    with pytest.raises(DataError, match=r"space|of type int"):
        random_model("segmenter").with_dictionary(words)


@pytest.mark.parametrize("task", ["tagger", "segmenter"])
def test_empty_input(task):
    model = random_model(task)
    assert model.predict([]) == []
    for result in [model.predict(""), *model.predict(["", " \t\u3000"])]:
        assert all(field == [] for field in result)


def test_a_line_of_100_000_characters():
    text = "我爱北京a天安门 1" * 10_000
    assert "".join(random_model("segmenter").predict(text).output) == text.replace(" ", "")
    assert len(random_model("tagger").predict(text).output) == 10_001
