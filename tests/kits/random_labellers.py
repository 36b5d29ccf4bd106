"""Encoder models with random weights, and a reference for their encoder in stock PyTorch."""

from dataclasses import replace

import numpy as np
import regex
import torch
import torch.nn.functional as F

from seqsmith.data.tokens import characters, words
from seqsmith.modelfile import ModelFile
from seqsmith.tasks import find_task
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.spec import Architecture
from seqsmith.tasks.segmenter.data import TAGS

TEXTS = [
    "the cat sat on the mat",
    "",
    "Café",
    "a dog , a cat and 12 unseen Zebras",
    "我爱北京 天安门",
    " ",
    "the dog",
]
SCHEMES = {
    "plain": ("DET", "NOUN", "VERB"),
    "iob1": ("B-A", "B-Z", "I-A", "I-Z", "O"),
    "bio": ("B-A", "B-Z", "I-A", "I-Z", "O"),
    "bioes": ("B-A", "B-Z", "E-A", "E-Z", "I-A", "I-Z", "O", "S-A", "S-Z"),
}
_KNOWN = ["the cat sat on the mat", "a dog , a cat and 12 dogs", "Café the café", "我爱北京 北京天安门"]


def random_file(
    task,
    *,
    seed=0,
    unit=None,
    scheme="bio",
    labels=(),
    vector_width=0,
    phrases=(),
    biases=None,
    affixes=None,
    **changes,
):
    """`changes` are to the architecture, and `biases` are added to the labels' scores."""
    pooled = task in ("classifier", "ranker")
    usual = {"arch": "lstm", "embedding": 11, "hidden": 18, "pool": "max" if pooled else None}
    body = {"arch": "cnn"} if "widths" in changes else {"layers": 1}
    unit = unit or ("char" if task == "segmenter" else "word")
    features = Features(unit, spacing=unit == "char", vector_words=("cat", "the") if vector_width else ())
    features = replace(features, prefixes=affixes, suffixes=affixes) if affixes else features
    texts = [words(text) if unit == "word" else characters(text) for text in _KNOWN]
    usual_labels, scheme = {
        "tagger": (SCHEMES[scheme], scheme),
        "segmenter": (TAGS, "bioes"),
        "classifier": (("ham", "news", "spam", "体育"), "plain"),
        "ranker": ((), "plain"),
    }[task]
    labels, shape = labels or usual_labels, Architecture(**usual | body | changes)
    spec = find_task(task).model_type.spec_type(
        task, shape, features.extended(texts, 1000, 1), labels, vector_width, scheme, "upos", phrases, 4.5
    )
    generator = np.random.default_rng(seed)
    tensors = {
        name: generator.normal(0, 1.5 * sizes[-1] ** -0.5 if len(sizes) == 2 else 0.2, sizes).astype("f")
        for name, sizes in spec.shapes().items()
    }
    if task == "ranker":
        tensors["rarity"] = generator.uniform(0.1, 5, len(spec.features)).astype("f")
    for label, bias in (biases or {}).items():
        tensors["output.bias"][labels.index(label)] += bias
    return ModelFile(spec.to_header(), tensors)


def model_of(file, threads=1):
    return find_task(file.header["task"]).model_type(file, threads=threads)


def random_model(task, **changes):
    return model_of(random_file(task, **changes))


def random_texts(pieces, count, longest, seed=0):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(longest + 1, size=count)
    return ["".join(pieces[each] for each in generator.integers(len(pieces), size=size)) for size in sizes]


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


def clusters_of(text):
    return [cluster for run in text.split() for cluster in regex.findall(r"\X", run)]


def reference(model, tokens, head="output"):
    """One text's outputs in float64: a row for each token or, with a pool, one in all."""
    spec, shape = model.spec, model.spec.architecture
    weights = {name: torch.tensor(model.file.in_fp32(name), dtype=torch.float64) for name in spec.shapes()}
    ids = torch.tensor(spec.features.encode([tokens])[0], dtype=torch.int64)
    values = weights["embedding"][ids[:, : spec.features.slots]].sum(dim=1)
    if spec.vector_width:
        values = torch.cat([values, weights["vectors"][ids[:, -1]]], dim=1)
    if not tokens:
        values = values.new_zeros(int(bool(shape.pool)), shape.outputs)
    elif shape.widths:
        parts = []
        for number, width in enumerate(shape.widths):
            weight, bias = (weights[f"convolutions.{number}.{name}"] for name in ("weight", "bias"))
            padded = F.pad(values.T, ((width - 1) // 2, width // 2))
            parts.append(F.conv1d(padded, weight.view(len(weight), width, -1).transpose(1, 2), bias).T)
        values = torch.cat(parts, dim=1).relu()
    else:
        values = _stock_layers(shape, values.shape[1], weights)(values)[0]
    if shape.pool:
        values = (values.amax if shape.pool == "max" else values.mean)(dim=0, keepdim=True)
    return F.linear(values, weights[f"{head}.weight"], weights[f"{head}.bias"]).numpy()


def _stock_layers(shape, inputs, weights):
    kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[shape.arch]
    layers = kind(inputs, shape.hidden // 2, shape.layers, bidirectional=True).double().requires_grad_(False)
    for name, parameter in layers.named_parameters():
        part, side, depth, *reverse = name.split("_")
        own = (
            f"layers.{depth[1:]}.{'back' if reverse else 'ahead'}.{'input' if side == 'ih' else 'recurrent'}"
        )
        parameter[...] = weights.get(f"{own}_{part}", 0)
    return layers


def all_paths(scores, transitions):
    """Every sequence of tags [paths, steps], and each one's log-probability. Takes tensors."""
    steps, tags = scores.shape
    paths = torch.tensor(np.indices((tags,) * steps).reshape(steps, -1).T)
    states = F.pad(paths + 1, (1, 1))
    totals = scores[torch.arange(steps), paths].sum(1) + transitions[states[:, :-1], states[:, 1:]].sum(1)
    return paths, totals.log_softmax(0)


def best_path(scores, transitions):
    """By enumeration: its tags, and the marginal probability of each."""
    paths, logprobs = all_paths(*(torch.as_tensor(each).double() for each in (scores, transitions)))
    best = paths[logprobs.argmax()]
    return best.tolist(), (logprobs.exp() @ (paths == best).double()).tolist()
