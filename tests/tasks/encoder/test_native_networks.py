"""The native encoder, the network that trains and the PyTorch engine, against stock PyTorch in float64."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from random_labellers import TEXTS, model_of, random_file, random_model, random_texts, reference

from seqsmith.data.tags import Sentence
from seqsmith.nn.ops import kernels
from seqsmith.tasks.classifier.training import ClassifierNetwork
from seqsmith.tasks.encoder import network as engine
from seqsmith.tasks.encoder.network import ChainNetwork, EncoderEngine
from seqsmith.tasks.ranker.training import RankerNetwork
from seqsmith.tasks.training import loaded_network

# No size is a whole number of vectors, and some span several.
MODELS = {
    "lstm": ("tagger", {"hidden": 70, "layers": 2}),
    "gru-vectors": ("tagger", {"arch": "gru", "layers": 2, "vector_width": 5, "scheme": "bioes"}),
    "characters": ("segmenter", {"embedding": 35}),
    "lstm-max": ("classifier", {}),
    "gru-average": ("classifier", {"arch": "gru", "pool": "average", "unit": "char"}),
    "cnn-max": ("classifier", {"widths": (1, 2, 5), "hidden": 19}),
    "cnn-average": ("classifier", {"widths": (6, 3), "pool": "average", "hidden": 37, "vector_width": 3}),
    "ranker": ("ranker", {"widths": (4,), "hidden": 19}),
}
# The last is longer than the pieces in which the core convolves.
TOKENS = [text.split() for text in [*TEXTS, "the cat and a dog sat " * 64 + "on 12 Café"]]
CPU = torch.device("cpu")


@pytest.fixture(scope="module", params=MODELS)
def file(request):
    task, changes = MODELS[request.param]
    return random_file(task, **changes)


@pytest.fixture(scope="module")
def wanted(file):
    model = model_of(file)
    return np.concatenate([reference(model, tokens, head) for head in model.spec.heads for tokens in TOKENS])


def outputs(model, texts=TOKENS, own_engine=None):
    ids, lengths = model.spec.features.encode(texts)
    rows = len(lengths if model.spec.architecture.pool else ids)
    found = [np.full((rows, columns), np.nan, np.float32) for columns in model.spec.heads.values()]
    for head, out in enumerate(found):
        (own_engine or model.native).encode(ids, lengths, head, out, model.threads)
    return np.concatenate(found)


def inputs_for(model, texts):
    return list(zip(texts, texts[::-1], strict=True)) if model.task == "ranker" else texts


def test_fp32(file, wanted, instruction_set):
    np.testing.assert_allclose(outputs(model_of(file)), wanted, rtol=0, atol=2e-5)


def test_int8_is_close(file, wanted, instruction_set):
    errors = np.abs(outputs(model_of(file.to_int8())) - wanted) / wanted.std()
    assert 1e-4 < errors.mean() < 0.04
    assert errors.max() < 0.25


@pytest.mark.parametrize("pool", ["max", "average"])
@pytest.mark.parametrize("length", [1, 2, 383, 384, 385, 769])
def test_convolutions_at_the_seams_of_a_long_text(length, pool):
    model = random_model("classifier", widths=(2, 7), pool=pool)
    tokens = ["a"] * length
    for place, token in zip((0, 381, 383, 384, 767, -1), TEXTS[3].split()[1:], strict=False):
        tokens[min(place, length - 1)] = token
    np.testing.assert_allclose(outputs(model, [tokens]), reference(model, tokens), rtol=0, atol=2e-5)


@pytest.mark.parametrize("int8", [False, True])
def test_no_bit_depends_on_the_batch_or_the_neighbours(file, int8, instruction_set):
    model = model_of(file.to_int8() if int8 else file)
    inputs = inputs_for(model, TEXTS * 2 + [" ".join(TOKENS[-1][:100])])
    alone = [model.predict(each) for each in inputs]
    assert model.predict(inputs) == alone
    assert model.predict(iter(inputs[::-1]), batch=4) == alone[::-1]


@pytest.mark.parametrize("name", ["lstm", "cnn-average", "ranker"])
def test_no_bit_depends_on_the_threads(name):
    """Wide enough for the core to start some."""
    task, changes = MODELS[name]
    file = random_file(task, **changes | {"hidden": 130, "embedding": 70})
    one, three = model_of(file), model_of(file, threads=3)
    inputs = inputs_for(one, random_texts([f"{word} " for word in TEXTS[3].split()], 100, 40))
    wanted = one.predict(inputs)
    assert three.predict(inputs) == wanted
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(one.predict, inputs)) == wanted


@pytest.mark.parametrize("place", ["native", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_pytorch_engine_gives_the_same(file, wanted, place, monkeypatch):
    monkeypatch.setattr(engine, "_POSITIONS_AT_ONCE", 400)
    model = model_of(file)
    with kernels(native=place == "native"):
        pytorch = EncoderEngine(model, torch.device("cuda") if place == "cuda" else CPU)
        twin = model.with_engine(pytorch)
        np.testing.assert_allclose(outputs(model, own_engine=pytorch), wanted, rtol=0, atol=2e-5)
        for texts in (TEXTS, ["", " "], []):
            inputs = inputs_for(model, texts)
            found, native = ([each.output for each in own.predict(inputs)] for own in (twin, model))
            assert found == (pytest.approx(native, abs=1e-5) if model.task == "ranker" else native)


def test_the_pytorch_engine_expands_int8(file):
    model = model_of(file.to_int8())
    own = EncoderEngine(model, CPU)
    wanted = np.concatenate([reference(model, TOKENS[0], head) for head in model.spec.heads])
    np.testing.assert_allclose(outputs(model, TOKENS[:1], own), wanted, rtol=0, atol=2e-5)


def test_texts_too_long_for_a_device_are_left_to_the_core(file, wanted, monkeypatch):
    monkeypatch.setattr(engine, "_POSITIONS_AT_ONCE", 5)
    model, steps = model_of(file), []
    own = EncoderEngine(model, CPU)
    own._network.register_forward_pre_hook(lambda _, arguments: steps.append(arguments[0].shape[1]))
    np.testing.assert_allclose(outputs(model, own_engine=own), wanted, rtol=0, atol=2e-5)
    assert max(steps) == 2


def batch_for(model, padding, seed):
    """`seed` draws what the padding holds."""
    spec, generator, texts = model.spec, np.random.default_rng(0), TOKENS[:-1]
    batch = {"weight": torch.tensor([1, 1, 0.5, 2, 0, 1, 1])}
    sides = {"query": texts, "candidate": texts[::-1]} if model.task == "ranker" else {"ids": texts}
    for side, own in sides.items():
        ids, lengths = (torch.tensor(each, dtype=torch.int64) for each in spec.features.encode(own))
        real = torch.arange(lengths.max() + padding) < lengths[:, None]
        padded = torch.tensor(np.random.default_rng(seed).integers(3, size=(*real.shape, ids.shape[1])))
        batch |= {side: padded.index_put((real,), ids), f"{side}_lengths": lengths}
    if spec.architecture.pool:
        return batch | {
            "label": torch.tensor(generator.integers(len(spec.labels) or 2, size=len(texts))),
            "overlaps": torch.tensor(generator.random((len(texts), 6), "f")),
        }
    other = random_model(model.task, seed=1, scheme=spec.scheme)
    paths = other.best_paths(Sentence(text, [], "") for text in texts)
    tags = torch.tensor([spec.labels.index(tag) for path in paths for tag in path])
    return batch | {"tags": torch.full(real.shape, seed).index_put((real,), tags)}


def loss_and_gradients(model, batch, dtype):
    kind = {"classifier": ClassifierNetwork, "ranker": RankerNetwork}.get(model.task, ChainNetwork)
    network = loaded_network(lambda: kind(model.spec), model.file, CPU)
    loss, count = network.to(dtype).train().requires_grad_().loss(batch)
    loss.backward()
    return {"loss": loss.detach(), "count": count} | {
        name: parameter.grad for name, parameter in network.named_parameters()
    }


def test_native_gradients_whatever_the_padding(file, instruction_set):
    model = model_of(file)
    wanted = loss_and_gradients(model, batch_for(model, 0, seed=0), torch.float64)
    assert all(value.any() for value in wanted.values())
    for dtype in (torch.float32, torch.float64):
        found = loss_and_gradients(model, batch_for(model, 3, seed=1), dtype)
        for name, value in wanted.items():
            np.testing.assert_allclose(
                found[name], value, rtol=0, atol=2e-5 * value.abs().max(), err_msg=name
            )
