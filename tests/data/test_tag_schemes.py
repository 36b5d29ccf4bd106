import random
from itertools import pairwise, product

import numpy as np
import pytest

from seqsmith import _core
from seqsmith.data.tags import Chunk, Speller, chunks, detect_scheme, misfits
from seqsmith.errors import SeqsmithWarning

pytestmark = pytest.mark.filterwarnings("error")

LETTERS = {"iob1": "BI", "bio": "BI", "bioes": "BIES"}


def tags_of(scheme):
    return ["O", *(f"{letter}-{label}" for letter in LETTERS[scheme] for label in "XY")]


def annotations(length, start=0):
    """Every way to place entities of two kinds."""
    if start == length:
        yield []
        return
    yield from annotations(length, start + 1)
    for end, label in product(range(start + 1, length + 1), "XY"):
        yield from ([Chunk(label, start, end), *rest] for rest in annotations(length, end))


def spelt(scheme, entities, length):
    """By the schemes' definitions."""
    tags, ends = ["O"] * length, {(label, end) for label, _, end in entities}
    for label, start, end in entities:
        tags[start:end] = [f"I-{label}"] * (end - start)
        if scheme != "iob1" or (label, start) in ends:
            tags[start] = f"B-{label}"
        if scheme == "bioes":
            tags[end - 1] = f"{'E' if end - start > 1 else 'S'}-{label}"
    return tags


@pytest.mark.parametrize("length", [1, 2, 3, 4])
@pytest.mark.parametrize("scheme", LETTERS)
def test_the_legal_sequences_are_exactly_those_that_spell_entities(scheme, length):
    names = tags_of(scheme)
    moves = np.zeros((len(names) + 1,) * 2, np.float32)
    _core.forbid_transitions(scheme, names, moves)
    legal = {
        tags
        for tags in product(tags_of(scheme), repeat=length)
        if all(moves[pair] == 0 for pair in pairwise([0, *(names.index(tag) + 1 for tag in tags), 0]))
    }
    assert legal == {tuple(spelt(scheme, entities, length)) for entities in annotations(length)}


@pytest.mark.parametrize("scheme", LETTERS)
def test_entities_are_spelt_and_read_back(scheme):
    speller = Speller(scheme, tags_of(scheme))
    for entities in annotations(5):
        tags = speller.tags(entities, 5)
        assert (tags, chunks(tags)) == (spelt(scheme, entities, 5), entities)


@pytest.mark.parametrize("scheme", LETTERS)
def test_the_scheme_of_random_sentences_is_found(scheme):
    generator, choices = random.Random(1), list(annotations(5))
    for _ in range(30):
        assert detect_scheme([spelt(scheme, each, 5) for each in generator.sample(choices, 10)]) == scheme


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("I-NP B-NP B-NP B-NP O", "iob1"),
        ("I-PER O I-LOC", "iob1"),
        ("B-PER O B-LOC", "bio"),
        ("B_PER I_PER O", "bio"),
        ("B I O", "bio"),
        ("BH IH O BW", "bio"),
        ("B-PER L-PER U-LOC", "bioes"),
        ("B M E S", "bioes"),
        ("NOUN INTJ SYM SCONJ", "plain"),
        ("IN MD EX LS UH SYM -LRB-", "plain"),
        ("PER LOC O MISC", "plain"),
        ("H E C", "plain"),
        ("0 1 2", "plain"),
        ("O", "plain"),
    ],
)
def test_schemes_by_example(tags, scheme):
    assert detect_scheme([tags.split()]) == scheme
    assert not misfits(scheme, tags.split())


@pytest.mark.parametrize("stray", ["E-PER", "S-LOC", "PER", "MISC", "0", "o", "B-"])
def test_a_stray_tag_is_a_misfit_and_changes_nothing_else(stray):
    sentences = [["B-PER", "I-PER", "O", "B-LOC"]] * 20 + [[stray]]
    tags = {tag for sentence in sentences for tag in sentence}
    assert (detect_scheme(sentences), misfits("bio", tags)) == ("bio", {stray})
    speller = Speller("bio", tags)
    assert speller.tags(chunks(sentences[0]), 4) == sentences[0]
    assert speller.tags(chunks([stray]), 1) != ["O"]


@pytest.mark.parametrize("tags", ["b-per i-per o", "PER-B PER-I O"])
def test_entities_in_another_spelling_are_pointed_out(tags):
    with pytest.warns(SeqsmithWarning, match="taken as plain"):
        assert detect_scheme([tags.split()]) == "plain"


@pytest.mark.parametrize("tags", ["B-X I-X L-X U-X", "B M E S", "B_X M_X E_X S_X", "B-a-b I-a-b E-a-b S-a-b"])
def test_the_letters_of_the_data_are_kept(tags):
    tags = tags.split()
    assert [chunk[1:] for chunk in chunks(tags)] == [(0, 3), (3, 4)]
    assert Speller("bioes", tags).tags(chunks(tags), 4) == tags
