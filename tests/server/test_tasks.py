"""/v1/predict and /v1/score, for every task."""

import io
import itertools
import json
import math
from pathlib import Path

import pytest
from PIL import Image
from serving_kit import IMAGE, as_image, refusal, serving

import seqsmith

TEXTS = ["we saw Ann Lee", "", "我喜欢北京", "abc"]


def as_json(results):
    return json.loads(json.dumps([result.to_json() for result in results]))


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("tagger", [*TEXTS, ["Ann", "Lee"]] * 120, {}),
        ("tagger", [*TEXTS, "Ann, Lee."], {"redact": True}),
        ("tagger", ["Ann, Lee."], {"tokenized": True}),
        ("segmenter", TEXTS, {}),
        ("classifier", TEXTS, {"explain": True, "min_probability": 0.5}),
        ("classifier", TEXTS, {"n_best": 2}),
        ("recurrent", TEXTS * 10, {"beam": 4, "n_best": 3, "alignments": True}),
        ("transformer", ["abc", "cab"], {"prefix": ["B", ""], "max_length": 2}),
        ("transformer", ["abc", "cab"] * 30, {"temperature": 2, "n_best": 3, "seed": 1}),
        ("tagger", [], {}),
    ],
)
def test_predictions_are_pythons(server, models, name, inputs, options):
    answer = server.ask("predict", name, inputs=inputs, **options)
    assert (answer["model"], answer["results"]) == (name, as_json(models[name].predict(inputs, **options)))


def test_pairs_and_images(server, models):
    ranked = server.ask("predict", "ranker", inputs=[{"query": "rain\t17?", "candidate": "the rain"}])
    assert ranked["results"] == as_json(models["ranker"].predict([("rain\t17?", "the rain")]))
    image = as_image(IMAGE.read_bytes())
    read = server.ask(
        "predict", "image", inputs=[image, {"image": f"data:image/png;base64,{image['image']}"}]
    )
    assert read["results"] == as_json(models["image"].predict([IMAGE, IMAGE]))
    (score,) = server.ask("score", "image", inputs=[image | {"target": "TT"}])["results"]
    assert score == models["image"].score(IMAGE, "TT")._asdict()


@pytest.mark.parametrize("path", [str(IMAGE), f"file://{IMAGE}", "server.log", "missing.png"])
def test_a_request_cannot_name_a_file(server, path):
    for item in (path, [path], {"image": path}, as_image(path.encode()), {"query": path}):
        assert path not in refusal(server.post("predict", "image", inputs=[item]), code="invalid_input")
    for item in ({"source": path, "target": "T"}, {"image": path, "target": "T"}, path):
        assert path not in refusal(server.post("score", "image", inputs=[item]), code="invalid_input")
    refusal(server.post("predict", path, inputs=["a"]), 404)
    for route in (f"/static/{path}", "/static/%2e%2e/app.py", f"/v1/models/{path}"):
        refusal(server.http.get(route), 404)


def test_damaged_and_huge_images(server):
    cut = as_image(IMAGE.read_bytes()[:200])
    assert "input 1: cannot read the image" in refusal(server.post("predict", "image", inputs=[cut]))
    for side, count in ((2100, 2), (10_000, 1)):  # the sum of two; one at which Pillow itself warns
        Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
        response = server.post("predict", "image", inputs=[as_image(file.getvalue())] * count)
        assert "--max-pixels" in refusal(response, code="limit_exceeded")
    assert "Bomb" not in server.log


def test_scores_of_texts_and_pairs(server, models):
    texts = ["the cat", "", "a\nt"] * 300
    assert server.ask("score", "lm", inputs=texts)["results"] == [
        s._asdict() for s in models["lm"].score(texts)
    ]
    pairs = [
        {"source": "abc", "target": "CBA"},
        {"source": "", "target": "A"},
        {"source": "a€", "target": "A"},
    ]
    answer = server.ask("score", "recurrent", inputs=pairs)
    assert answer["results"][:2] == [
        models["recurrent"].score("abc", "CBA")._asdict(),
        {"logprob": None, "per_symbol": []},
    ]
    assert "never seen '€'" in answer["warnings"][0]


def probabilities(server, name, inputs):
    results = server.ask("score", name, inputs=inputs)["results"]
    return [0 if each["logprob"] is None else math.exp(each["logprob"]) for each in results]


def test_a_taggers_scores_add_up_to_its_marginals(server, models):
    text, tagger = "saw Paris Lee", models["tagger"]
    paths = list(itertools.product(tagger.spec.labels, repeat=3))
    found = probabilities(server, "tagger", [{"source": text, "target": path} for path in paths])
    best = tagger.predict(text)
    assert sum(found) == pytest.approx(1)
    assert list(paths[found.index(max(found))]) == best.output
    for place, (tag, confidence) in enumerate(zip(best.output, best.confidences, strict=True)):
        marginal = sum(own for path, own in zip(paths, found, strict=True) if path[place] == tag)
        assert marginal == pytest.approx(confidence, abs=1e-5)
    assert found[paths.index(("O", "I-PER", "O"))] == 0
    assert probabilities(server, "tagger", [{"source": "", "target": []}]) == [1]


def test_a_segmenters_scores_add_up(server, models):
    text = "我喜欢 AB"
    cuts = [f"我{a}喜{b}欢{c}A{d}B".split() for a, b, c, d in itertools.product(["", " "], repeat=4)]
    found = probabilities(server, "segmenter", [{"source": text, "target": words} for words in cuts])
    assert sum(found) == pytest.approx(1)
    assert cuts[found.index(max(found))] == models["segmenter"].predict(text).output
    assert found[cuts.index(["我喜欢AB"])] == 0  # no word spans a space


def test_scores_of_labels_and_of_relevance(server, models):
    choices = models["classifier"].predict("rice", n_best=9).n_best
    found = probabilities(
        server, "classifier", [{"source": "rice", "target": each.output} for each in choices]
    )
    assert found == pytest.approx([each.probability for each in choices], abs=1e-6)
    pair, relevance = (
        {"query": "rain", "candidate": "rain"},
        models["ranker"].predict(("rain", "rain")).output,
    )
    found = probabilities(server, "ranker", [pair, pair | {"target": False}, pair | {"query": ""}])
    assert found == pytest.approx([relevance, 1 - relevance, 0])


@pytest.mark.parametrize(
    ("route", "name", "fields", "cause"),
    [
        ("predict", "lm", {"inputs": ["a"]}, "/v1/completions"),
        ("predict", "tagger", {"inputs": ["a"], "beam": 2}, "beam does not apply"),
        ("predict", "tagger", {"inputs": ["a" * 900] * 5 + [["a", ""]]}, "input 6 "),
        ("predict", "ranker", {"inputs": ["a"]}, '"query": text'),
        ("predict", "classifier", {"inputs": ["a", ["b"]]}, "input 2 does not suit"),
        (
            "predict",
            "ranker",
            {"inputs": [{"query": "a", "candidat": "b"}]},
            "inputs[0].candidat: there is no",
        ),
        ("predict", "recurrent", {"inputs": ["a"], "beam": 2, "n_best": 3}, "n_best 3 needs a beam"),
        ("predict", "recurrent", {"inputs": ["a"], "prefix": ["A", "B"]}, "a string for each input"),
        ("score", "lm", {"inputs": [{"source": "a", "target": "b"}]}, "give text"),
        ("score", "lines", {"inputs": ["a" * 3000, "a\nb"]}, "split input 2"),
        ("score", "recurrent", {"inputs": [{"source": "a"}]}, '"target": text'),
        ("score", "tagger", {"inputs": [{"source": "a b", "target": ["O"]}]}, "has 2 tokens"),
        ("score", "classifier", {"inputs": [{"source": "a", "target": "?"}]}, "no label '?'"),
        ("score", "segmenter", {"inputs": [{"source": "ab", "target": ["a", "c"]}]}, "spell it"),
    ],
)
def test_mistakes_are_named(server, route, name, fields, cause):
    assert cause in refusal(server.post(route, name, **fields))


@pytest.mark.parametrize(
    ("route", "name", "fields", "limit"),
    [
        ("completions", "lm", {"prompt": "a" * 8193}, "prompt"),
        ("completions", "lm", {"max_tokens": 4097}, "tokens"),
        ("completions", "lm", {"prompt": ["a"] * 33, "n": 32}, "inputs"),
        ("completions", "lm", {"prompt": ["a"] * 8, "n": 8, "max_tokens": 4000}, "work"),
        ("completions", "lm", {"prompt": "a" * 8000, "n": 100, "echo": True, "stream": True}, "work"),
        ("completions", "lm", {"n": 4, "max_tokens": 4000, "logprobs": 20}, "numbers"),
        ("score", "lm", {"inputs": [""] * 1025}, "inputs"),
        ("score", "lm", {"inputs": ["a" * 8000] * 32}, "work"),
        ("score", "recurrent", {"inputs": [{"source": "a", "target": "A" * 8193}]}, "prompt"),
        ("predict", "tagger", {"inputs": [["a"] * 5000]}, "prompt"),
        ("predict", "ranker", {"inputs": [{"query": "a", "candidate": "a" * 8193}]}, "prompt"),
        ("predict", "recurrent", {"inputs": ["a"], "beam": 33}, "beam"),
        ("predict", "recurrent", {"inputs": ["a"], "n_best": 33, "sample": True}, "beam"),
        ("predict", "recurrent", {"inputs": ["a"], "beam": 32, "max_length": 600}, "search"),
        ("predict", "recurrent", {"inputs": ["a" * 4000], "beam": 32}, "search"),
        ("predict", "recurrent", {"inputs": ["a"] * 100, "beam": 32, "max_length": 100}, "work"),
        ("predict", "recurrent", {"inputs": ["a" * 600], "beam": 1, "alignments": True}, "numbers"),
    ],
)
def test_limits(server, route, name, fields, limit):
    assert f"(--max-{limit})" in refusal(server.post(route, name, **fields), code="limit_exceeded")


def test_the_limits_themselves_are_allowed(server):
    usage = server.ask("completions", "lm", prompt="a" * 8192, max_tokens=4096)["usage"]
    assert usage["total_tokens"] == 8192 + 4096
    assert server.ask("predict", "recurrent", inputs=["abc"], beam=32, max_length=512)["results"]


def test_label_sets_and_a_stored_faq(tmp_path):
    paths = {
        name: Path(__file__).parents[1] / "fixtures" / "format-4" / f"{name}.safetensors"
        for name in ("labels", "ranker")
    }
    labels, ranker = map(seqsmith.load, paths.values())
    texts = ["Ann paid tea", "Bob saw fog", "who won", ""]
    with serving(tmp_path, *map(str, paths.values())) as own:
        assert own.ask("predict", "labels", inputs=texts)["results"] == as_json(labels.predict(texts))
        sets = [{"source": "tea", "target": each} for each in ([], ["paid"], ["tea"], ["tea", "paid"])]
        assert sum(probabilities(own, "labels", sets)) == pytest.approx(1)
        options = {"n_best": 2, "min_probability": 0.4}
        for inputs in (texts, [{"query": text} for text in texts]):
            found = own.ask("predict", "ranker", inputs=inputs, **options)["results"]
            assert found == as_json(ranker.predict(texts, **options))
        mixed = own.post("predict", "ranker", inputs=["a", {"query": "a", "candidate": "b"}])
        assert "give one kind" in refusal(mixed, code="invalid_input")
