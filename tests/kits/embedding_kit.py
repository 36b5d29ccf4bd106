"""The same questions for every language, and Python's answers to them."""

import base64
import json
import math
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from native_builds import ROOT, run
from PIL import Image

import seqsmith

RELEASED = ROOT / "tests" / "fixtures" / "release-0.1.0" / "models"
# All six tasks and every unit, in fp32 and int8, and every format version.
MODELS = [
    *sorted(path for path in RELEASED.glob("*.safetensors") if path.stem != "custom"),
    *sorted((ROOT / "tests" / "fixtures").glob("format-[2-9]/*.safetensors")),
]
_ODD = [*"İΣς😀中ก한 ", "e\u0301", "🇫🇷", "👩\u200d👧", "\u3000", "\ufeff", "\0", '"', "\\", "\u2581"]
_FURTHER_SETTINGS = {
    "tagger": [{"tokenized": True}, {"redact": True}],
    "segmenter": [],
    "classifier": [{"explain": True, "min_probability": 0.4}],
    "ranker": [],
}
_WIDTHS = {"bytes": lambda text: len(text.encode()), "utf16": lambda text: len(text.encode("utf-16-le")) // 2}


def make(target):
    """One at a time, since the tests run in several processes."""
    (ROOT / "build").mkdir(exist_ok=True)
    with FileLock(ROOT / "build" / "tests.lock"):
        run("make", "-C", ROOT, target)


def example_in(language, name="deploying.md"):
    page = (ROOT / "docs" / name).read_text("utf-8")
    return re.search(rf"^```{language}\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)[1]


def texts_for(model, count=12):
    """Of words that the model knows, between characters that tell the units of offsets apart."""
    header, generator = model.file.header, random.Random(0)
    known = [name[2:] for name in header.get("features", {}).get("names", ()) if name.startswith("w:")]
    known = known or [
        own
        for own in header.get("vocabulary", header.get("source", {})).get("symbols", "the cat")
        if own != "\n"
    ]
    gap = " " if header.get("features", {}).get("unit") == "word" else ""

    def piece():
        word = generator.choice(known)
        return generator.choice([word, word, word.title(), generator.choice(_ODD)])

    return ["", *(gap.join(piece() for _ in range(generator.randint(1, 12))) for _ in range(count))]


def _plain(result):
    return result.to_json() if hasattr(result, "to_json") else result._asdict()


def _with_offsets(result, text, unit):
    def moved(offset):
        return _WIDTHS[unit](text[:offset])

    if "offsets" in result:
        result["offsets"] = [list(map(moved, span)) for span in result["offsets"]]
    for entity in result.get("entities", result.get("words", ())):
        entity |= {"start": moved(entity["start"]), "end": moved(entity["end"])}
    return result


def _language_cases(model, texts):
    yield "score", texts, {}, list(map(_plain, model.score(texts)))
    yield "embed", texts, {}, model.embed(texts).tolist()
    guided = {"stop": ["e ", "an"], "repetition_penalty": 1.2, "novel": texts[1:4], "novel_span": 4}
    for prompt, more in [("", {"top_p": 0.9}), (texts[1], guided)]:
        settings = {"count": 3, "length": 40, "seed": 2**64 - 1} | more
        yield "generate", prompt, settings, model.generate(prompt, **settings)


def _transducer_cases(model, texts, unit):
    sources = given = [text + "\tV;PST" * bool(model.spec.conditions) for text in (*texts, "Ada, 42 bed")]
    if model.spec.source:
        found = map(_plain, model.predict(sources, words=True))
        yield (
            "predict",
            given,
            {"words": True},
            [_with_offsets(*own, unit) for own in zip(found, sources, strict=True)],
        )
    if not model.spec.source:
        greys = [np.random.default_rng(width).integers(0, 256, (21, width), np.uint8) for width in (5, 90)]
        sources = list(map(Image.fromarray, greys))
        given = [
            {"width": own.shape[1], "height": 21, "pixels": base64.b64encode(own).decode()} for own in greys
        ]
    for settings in ({}, {"n_best": 2, "alignments": True}, {"sample": True, "seed": 7, "n_best": 2}):
        found = model.predict(sources, **settings)
        yield "predict", given, settings, list(map(_plain, found))
    outputs = [result.output or "" for result in found]  # a stored threshold withholds some
    scores = model.score(list(zip(sources, outputs, strict=True)))
    yield "score", list(zip(given, outputs, strict=True)), {}, list(map(_plain, scores))


def _labelling_cases(model, texts, unit):
    is_ranker = model.task == "ranker"
    inputs = list(zip(texts, texts[::-1], strict=True)) if is_ranker else texts
    settings = {"n_best": 2} if model.task == "classifier" else {}
    found = model.predict(inputs, **settings)
    yield (
        "predict",
        inputs,
        settings,
        [_with_offsets(_plain(own), text, unit) for own, text in zip(found, texts, strict=True)],
    )
    pairs = [
        (own, is_ranker or result.output)
        for own, result in zip(inputs, found, strict=True)
        if is_ranker or result.output
    ]
    yield "score", pairs, {}, list(map(_plain, model.score(pairs)))
    for more in _FURTHER_SETTINGS[model.task] if model.info().get("scheme") != "plain" else ():
        results = zip(model.predict(texts, **more), texts, strict=True)
        yield "predict", texts, more, [_with_offsets(_plain(own), text, unit) for own, text in results]
    for candidates in (texts, inputs) if is_ranker else ():
        yield (
            "predict",
            texts,
            {"candidates": candidates},
            list(map(_plain, model.index(candidates).search(texts))),
        )
    if is_ranker and model.candidates:
        yield (
            "predict",
            texts,
            {"min_probability": 0.1},
            list(map(_plain, model.predict(texts, min_probability=0.1))),
        )


def cases(path, unit):
    """Each has a method, its inputs or prompt, its settings, and the results with offsets in `unit`."""
    model = seqsmith.load(path, threads=1)
    texts, task = texts_for(model), model.info()["task"]
    with warnings.catch_warnings(action="ignore"):
        own = _transducer_cases if task == "seq2seq" else _labelling_cases
        found = list(_language_cases(model, texts) if task == "lm" else own(model, texts, unit))
    keys = ("method", "inputs", "settings", "results")
    return json.loads(json.dumps([dict(zip(keys, case, strict=True)) for case in found]))


def assert_same(found, wanted, tolerance=0.0):
    """JSON has null for minus infinity."""
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        found, wanted = list(found.values()), list(wanted.values())
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(wanted, float) and math.isfinite(wanted):
        assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance)
    else:
        assert found == (None if wanted == -math.inf else wanted)


def write_tagger(path: Path):
    """One that finds many entities, which the released ones do not in such texts."""
    from random_labellers import random_file

    random_file("tagger", biases={"B-A": 3, "B-Z": 3}).write(path)
    return path
