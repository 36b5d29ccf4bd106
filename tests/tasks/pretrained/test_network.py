"""The native tokenizer against `tokenizers`, and the native network against `transformers` in float64."""

import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx_kit import Exported
from pretrained_kit import Reference, write_encoder

import seqsmith
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.network import engine
from seqsmith.tasks.encoder.pretrained.hub import load_encoder
from seqsmith.tasks.encoder.spec import Architecture, ChainSpec, PooledSpec
from seqsmith.tasks.ranker.model import RankerSpec

TEXTS = ["We saw Zoé, racings—near 北京!", "", "rain", "ΟΔΟΣ İs 😀 ☃ a\u200db", "x" * 101]
KINDS = {
    "bert": {},
    "cased": {"lowercase": False, "first_pools": True},
    "distilbert": {"family": "distilbert"},
}
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
]


@pytest.fixture(scope="module", params=[*KINDS, *(pytest.param(own, marks=pytest.mark.slow) for own in REAL)])
def loaded(request, tmp_path_factory):
    if request.param in KINDS:
        folder = write_encoder(tmp_path_factory.mktemp("encoder"), **KINDS[request.param])
        return *load_encoder(str(folder), 64), Reference(folder)
    from huggingface_hub import hf_hub_download

    spec, tensors = load_encoder(request.param, 64)
    assert (spec.licence, len(spec.revision)) == ("apache-2.0", 40)
    return spec, tensors, Reference(Path(hf_hub_download(request.param, "config.json")).parent)


def model_of(loaded, task):
    encoder, tensors, _ = loaded
    kind = {"tagger": ChainSpec, "classifier": PooledSpec, "ranker": RankerSpec}[task]
    labels = () if task == "ranker" else ("a", "b", "c")
    spec = kind(task, Architecture("pretrained"), Features("word", ["w:rain"]), labels, pretrained=encoder)
    generator = np.random.default_rng(0)
    own = {
        name: generator.normal(size=shape).astype("f")
        for name, shape in spec.shapes().items()
        if name not in tensors
    }
    if task == "ranker":
        own["rarity"] = np.abs(own["rarity"])
    return getattr(seqsmith, task.title())(ModelFile(spec.to_header(), {**tensors, **own}), threads=2)


def test_pieces_are_those_of_tokenizers(loaded):
    spec, _, reference = loaded
    generator = random.Random(0)
    # Its Unicode tables are older than ours, so these are characters that Unicode 3.2 had, and still alike.
    old = [
        own
        for own in map(chr, [*range(0xD800), *range(0xF900, 0x10000), *range(0x20000, 0x20100)])
        if unicodedata.ucd_3_2_0.category(own) == unicodedata.category(own) != "Cn"
    ]
    parts = [
        *" \t\n.'#",
        "##",
        "Ann",
        "rain",
        "ing",
        "É",
        "e\u0301",
        "Σ",
        "İ",
        "ß",
        "北",
        "한",
        "\u00a0",
        "\0",
        "\ufffd",
    ]
    texts = [*TEXTS[:-1], *(f"a{own}b {own}" for own in old), "x" * 101 + " y"]
    texts += ["".join(generator.choices(parts, k=generator.randint(1, 12))) for _ in range(3000)]
    wanted = reference.tokenizer.encode_batch([unicodedata.normalize("NFC", own) for own in texts])
    found = spec.of_texts(texts).parts()
    assert [
        text for text, own, other in zip(texts, found, wanted, strict=True) if own.tolist() != other.ids
    ] == []


def test_each_token_is_read_at_the_piece_that_begins_at_its_offset(loaded):
    spec, _, reference = loaded
    tokens = ["Ann's", "racings", "☃", "e-mail", "北京", "3.5"]
    wanted = reference.tokenizer.encode(text := " ".join(tokens))
    ids, _, places = spec.of_tokens([tokens])
    assert ids.tolist() == wanted.ids
    assert [wanted.offsets[own][0] for own in places] == [text.index(own) for own in tokens]


def test_a_texts_vector_is_that_of_transformers_over_all_windows(loaded):
    spec, _, reference = loaded
    model, texts = model_of(loaded, "classifier"), [*TEXTS, "we saw the rain , and then the sun . " * 20]
    windows, wanted = spec.of_texts(texts), np.zeros((len(texts), spec.hidden))
    for ids, text in zip(windows.parts(), windows.places, strict=True):
        wanted[text] += reference.states(ids)[: 1 if spec.pool == "first" else None].sum(axis=0)
    wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    inner = np.concatenate([own[1:-1] for own in windows.parts()[len(TEXTS) :]])
    assert inner.tolist() == reference.tokenizer.encode(texts[-1]).ids[1:-1]
    assert 32 < windows.lengths.max() <= 64
    found = model.native.embed(texts, 2)
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert np.array_equal(found, np.concatenate([model.native.embed([own], 1) for own in texts]))
    small = seqsmith.Classifier(model.file.to_int8()).native.embed(texts, 2)
    assert np.median((small * wanted).sum(axis=1)) > (0.95 if "multilingual" in spec.name else 0.98)


def test_a_tokens_scores_are_from_a_window_with_context_on_both_sides(loaded):
    spec, _, reference = loaded
    model, tokens = (
        model_of(loaded, "tagger"),
        random.Random(0).choices(["rain", "sun", "we", "it", "and"], k=150),
    )
    windows, tensors = spec.of_tokens([tokens]), model.file.tensors
    assert windows.ids[windows.places].tolist() == list(map(reference.tokenizer.token_to_id, tokens))
    ends = windows.lengths.cumsum()
    to_an_end = np.abs(windows.places[10:-10, None] - ends).min(axis=1)
    assert (len(ends), to_an_end.min()) == (4, 8)
    states = np.concatenate(list(map(reference.states, windows.parts())))[windows.places]
    features = tensors["embedding"][model.spec.features.encode([tokens])[0]].sum(axis=1)
    wanted = states @ tensors["output.weight"].T + tensors["output.bias"] + features
    np.testing.assert_allclose(model.native.scores([tokens], 2), wanted, atol=2e-3)


def test_a_token_of_no_piece_or_of_very_many_gets_its_tag(loaded):
    tokens = ["\u200b", "a.b.c.d.e.f.g.h", "rain"]
    assert np.diff(loaded[0].of_tokens([tokens]).places).tolist() == [1, 6]
    assert len(model_of(loaded, "tagger").predict([tokens])[0].output) == 3


@pytest.mark.parametrize("task", ["tagger", "classifier", "ranker"])
def test_pytorch_and_onnx_give_the_native_results(loaded, task):
    model, texts = model_of(loaded, task), [*TEXTS, "we saw the rain and then the sun " * 20]
    inputs = list(zip(texts, texts[::-1], strict=True)) if task == "ranker" else texts

    def numbers(own):
        if task == "ranker":
            return own._ask(own.native.logits, inputs, None)
        if task == "tagger":
            return [number for result in own.predict(texts) for number in result.confidences]
        return own.native.network_logits(texts, 1)

    wanted = numbers(model)
    np.testing.assert_allclose(
        numbers(model.with_engine(engine(model, torch.device("cpu")))), wanted, atol=2e-3
    )
    exported = Exported(model.file)
    found = exported.run(arrays := exported.codec.inputs(inputs))
    if task == "tagger":
        found = np.concatenate(
            [own[:size] for own, size in zip(found["confidences"], arrays["lengths"], strict=True)]
        )
    elif task == "classifier":
        found, wanted = found["probabilities"], torch.tensor(wanted).softmax(dim=1)
    np.testing.assert_allclose(found["logits"] if task == "ranker" else found, wanted, atol=2e-3)
