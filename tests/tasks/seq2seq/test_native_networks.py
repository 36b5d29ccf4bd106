"""The native networks, and the ones that train, against stock PyTorch in float64."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from inference_kit import (
    CUTS_ARE_EXPECTED,
    IMAGE_SHAPES,
    SHAPES,
    SOURCES,
    Reference,
    ids_of,
    random_file,
    random_images,
    random_model,
)
from torch.nn.utils.rnn import pad_sequence

from seqsmith import Seq2SeqModel
from seqsmith.nn.ops import IGNORE, kernels
from seqsmith.tasks.seq2seq.engine import Seq2SeqEngine
from seqsmith.tasks.seq2seq.images import normalise_image
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork

pytestmark = [pytest.mark.usefixtures("torch_threads"), pytest.mark.filterwarnings(CUTS_ARE_EXPECTED)]

TARGETS = ["xyzzyxxyzyzxzyxyzzx", "", "zy"]


@pytest.fixture(scope="module", params=[*SHAPES, *IMAGE_SHAPES])
def file(request):
    return random_file(**(SHAPES | IMAGE_SHAPES)[request.param])


def sources_for(file):
    height = file.header["architecture"].get("image_height")
    return random_images(height) if height else SOURCES[:3]


def as_read(source):
    return source if isinstance(source, str) else normalise_image(source, source.height)


@pytest.fixture(scope="module")
def wanted(file):
    model = Seq2SeqModel(file)
    pairs = zip(sources_for(file), TARGETS, strict=True)
    return np.concatenate(
        [Reference(model, as_read(a)).along(ids_of(model.spec.target, b)) for a, b in pairs]
    )


def per_symbol(model):
    scores = model.score(zip(sources_for(model.file), TARGETS, strict=True))
    assert all(score.logprob == pytest.approx(sum(score.per_symbol)) for score in scores)
    return np.concatenate([score.per_symbol for score in scores])


def test_log_probabilities(file, wanted, instruction_set):
    np.testing.assert_allclose(per_symbol(Seq2SeqModel(file)), wanted, rtol=0, atol=3e-5)


def test_int8_is_close(file, wanted, instruction_set):
    errors = np.abs(per_symbol(Seq2SeqModel(file.to_int8())) - wanted)
    assert 0 < errors.mean() < 0.06
    assert errors.max() < 0.25


@pytest.mark.parametrize("native", [True, False])
def test_the_network_that_trains_agrees(file, wanted, native):
    spec = Seq2SeqModel(file).spec
    network = Seq2SeqNetwork(spec).eval()
    network.load_state_dict({name: torch.tensor(array) for name, array in file.tensors.items()})
    sources = [
        torch.tensor(ids_of(spec.source, each) if spec.source else as_read(each))
        for each in sources_for(file)
    ]
    targets = pad_sequence([torch.tensor(ids_of(spec.target, text)) for text in TARGETS], True, IGNORE)
    with kernels(native=native), torch.no_grad():
        memory = network.encode(pad_sequence(sources, True), torch.tensor(list(map(len, sources))))
        ragged = network.ragged(targets)
        logits = network.target(network.decode(network.shifted(targets), ragged, memory))
        right = ragged.flatten(targets)
    found = logits[right != IGNORE].log_softmax(1).gather(1, right[right != IGNORE, None])[:, 0]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=3e-5)


@pytest.mark.parametrize("int8", [False, True])
def test_no_bit_depends_on_the_batch_the_neighbours_or_the_threads(file, int8, instruction_set):
    file = file.to_int8() if int8 else file
    model, threaded = Seq2SeqModel(file, threads=1), Seq2SeqModel(file, threads=3)
    sources, picks = sources_for(file), np.random.default_rng(0).integers(0, 3, 13)
    for settings in [{}, {"n_best": 3, "length_penalty": 1, "alignments": True}, {"sample": True, "seed": 1}]:
        alone = [model.predict(source, **settings) for source in sources]
        for own, batch in [(model, None), (threaded, 2)]:
            assert own.predict([sources[i] for i in picks], batch=batch, **settings) == [
                alone[i] for i in picks
            ]
    pairs = list(zip(sources, TARGETS, strict=True))
    alone = [model.score(*pair) for pair in pairs]
    assert threaded.score([pairs[i] for i in picks]) == [alone[i] for i in picks]


def test_a_group_that_is_encoded_in_parts_gives_the_same():
    model = Seq2SeqModel(random_file(**SHAPES["transformer"]), threads=1)
    pairs = [("bad café " * count + "a", "xyz") for count in (30, 1, 10, 0, 11, 4, 4, 4)]
    assert model.score(pairs) == [model.score(*pair) for pair in pairs]


@pytest.mark.parametrize("shape", ["lstm", "transformer"])
def test_threads_may_share_a_model(shape):
    model = random_model(**SHAPES[shape])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict, SOURCES * 5)) == model.predict(SOURCES) * 5


@pytest.mark.parametrize("place", ["native", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_pytorch_engine_gives_the_same(file, wanted, place):
    model, sources = Seq2SeqModel(file, threads=1), sources_for(file)
    with kernels(native=place == "native"):
        twin = model.with_engine(Seq2SeqEngine(model, torch.device("cuda" if place == "cuda" else "cpu")))
        np.testing.assert_allclose(per_symbol(twin), wanted, rtol=0, atol=3e-5)
        for settings in [{}, {"n_best": 3, "length_penalty": 1, "batch": 2}, {"sample": True, "seed": 1}]:
            both = (own.predict(sources, max_length=5, alignments=True, **settings) for own in (twin, model))
            for found, native in zip(*both, strict=True):
                assert [each.output for each in found.n_best] == [each.output for each in native.n_best]
                assert found.score == pytest.approx(native.score, abs=1e-4)
                assert found.alignment == native.alignment


def test_an_ensemble_averages_probabilities():
    members = [
        random_model(seed=seed, **SHAPES[name]) for seed, name in enumerate(["lstm", "gru", "transformer"])
    ]
    ensemble = members[0].ensemble(*members[1:])

    def mean(text):
        ids = ids_of(ensemble.spec.target, text)
        return np.log(np.exp([Reference(member, "cab").along(ids) for member in members]).mean(axis=0))

    np.testing.assert_allclose(ensemble.score("cab", "xyzzy").per_symbol, mean("xyzzy"), rtol=0, atol=3e-5)
    candidates = ensemble.predict("cab", n_best=3).n_best
    assert len(candidates) == 3
    for candidate in candidates:
        logprobs = mean(candidate.output)[: -1 if candidate.truncated else None]
        assert candidate.logprob == pytest.approx(logprobs.sum(), abs=1e-4)
    assert members[0].score("cab", "xyzzy") != ensemble.score("cab", "xyzzy")


@pytest.mark.parametrize("shape", SHAPES)
def test_alignments_are_the_mean_attention_of_all_layers_and_heads(shape, monkeypatch):
    model, source, seen = random_model(**SHAPES[shape]), "bad café", []
    found = model.predict(source, prefix="xyzx", max_length=4, alignments=True).alignment
    reference, stock = Reference(model, source), torch.nn.functional.scaled_dot_product_attention

    def watched(queries, keys, *others):
        if any(keys is kept for kept in reference.memory):
            seen.append((queries @ keys.mT / keys.shape[3] ** 0.5).softmax(3).mean((0, 1, 2)))
        return stock(queries, keys, *others)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    reference.along(ids_of(model.spec.target, "xyzx")[:-1])
    attention = torch.stack(seen).view(4, -1, len(source) + 1).mean(1)
    np.testing.assert_allclose(found.attention, attention, rtol=0, atol=1e-5)
    assert (found.source, found.target) == (list(source), list("xyzx"))
    assert found.links == attention[:, :-1].argmax(1).tolist()
