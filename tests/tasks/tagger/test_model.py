"""What a tagger predicts."""

import json
import re
from itertools import accumulate, product

import numpy as np
import pytest
from random_labellers import (
    ODD_TEXTS,
    SCHEMES,
    best_path,
    clusters_of,
    model_of,
    random_file,
    random_model,
    random_texts,
    reference,
)

from seqsmith.errors import DataError
from seqsmith.modelfile import ModelFile

pytestmark = pytest.mark.usefixtures("torch_threads")
# Each matches the legal sequences, written with a space after each tag.
GRAMMARS = {
    "plain": r"(\w+ )*",
    "iob1": r"(O |I-(.) ([BI]-\2 )*)*",
    "bio": r"(O |B-(.) (I-\2 )*)*",
    "bioes": r"(O |S-. |B-(.) (I-\2 )*E-\2 )*",
}


def is_legal(scheme, tags):
    return bool(re.fullmatch(GRAMMARS[scheme], "".join(f"{tag} " for tag in tags)))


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
    for text, result in zip(ODD_TEXTS, model.predict(ODD_TEXTS, tokenized=True), strict=True):
        unmarked = re.sub("^\ufeff", " ", text)
        assert result.tokens == (unmarked.split() if unit == "word" else clusters_of(unmarked))
        places = [place for place, letter in enumerate(unmarked) if not letter.isspace()]
        edges = [0, *accumulate(map(len, result.tokens))]
        wanted = []
        for match in re.finditer("S|BI*E", "".join(tag[0] for tag in result.output)):
            first, last = match.span()
            start, end = places[edges[first]], places[edges[last] - 1] + 1
            confidence = min(result.confidences[first:last])
            wanted.append((result.output[first][2:], text[start:end], start, end, confidence))
            longest = max(longest, last - first)
        assert [entity[:5] for entity in result.entities] == wanted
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
            "probability": pytest.approx(1, abs=1e-3),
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


def test_a_tagger_is_scored_by_entities_and_by_tokens():
    model = random_model("tagger", biases={"B-A": 30})
    scores = model.evaluate([(["a", "cat", "sat", "on"], ["B-A", "B-A", "I-A", "O"])])
    assert (scores["accuracy"], scores["precision"], scores["recall"]) == (50, 25, 50)
