"""Model files of each format still open and answer the same. test_release_0_1_0.py resumes runs."""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from release_kit import holds, roughly

import seqsmith
from seqsmith.modelfile import read_file

FIXTURES = Path(__file__).parent / "fixtures"
NGRAMS = runpy.run_path(str(FIXTURES / "format-2" / "write.py"))
EDITS = runpy.run_path(str(FIXTURES / "format-3" / "write.py"))
LABELLING = runpy.run_path(str(FIXTURES / "format-4" / "write.py"))


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")


def expected(release):
    return json.loads((release / "expected.json").read_bytes())


@pytest.mark.parametrize(("model", "tolerance"), [("run", 1e-5), ("int8.safetensors", 1e-2)])
def test_a_released_model_scores_as_it_did(release, model, tolerance):
    score = seqsmith.load(release / model).score(expected(release)["text"])
    assert score.per_symbol == pytest.approx(expected(release)["per_symbol"][model], abs=tolerance)


@pytest.mark.parametrize("name", ["recurrent", "transformer", "image"])
def test_a_released_seq2seq_model_predicts_and_scores_as_it_did(release, monkeypatch, name):
    monkeypatch.chdir(release / "seq2seq")  # the image's path is relative
    model, then = seqsmith.load(f"{name}.safetensors"), expected(Path())[name]
    found = model.predict(then["source"], n_best=3).n_best
    assert [candidate.output for candidate in found] == then["outputs"]
    assert [candidate.logprob for candidate in found] == pytest.approx(then["logprobs"], abs=1e-4)
    per_symbol = model.score(then["source"], then["target"]).per_symbol
    assert per_symbol == pytest.approx(then["per_symbol"], abs=1e-4)


@pytest.mark.parametrize("task", ["tagger", "segmenter", "classifier", "ranker"])
def test_a_released_labelling_model_predicts_as_it_did(release, task):
    then = expected(release / "labelling")[task]
    model = seqsmith.load(release / "labelling" / f"{task}.safetensors")
    found = model.predict(then["input"], **{"tokenized": True} if task == "tagger" else {}).to_json()
    assert holds(found, roughly(then["result"], 1e-4)), found


@pytest.mark.parametrize("unit", ["byte", "word", "subword"])
def test_a_released_language_model_of_each_unit_scores_and_writes_as_it_did(release, unit):
    model, then = seqsmith.load(release / "lm" / f"{unit}.safetensors"), expected(release / "lm")[unit]
    assert model.score(then["text"]).per_symbol == pytest.approx(then["per_symbol"], abs=1e-4)
    assert model.generate(greedy=True, length=6) == then["greedy"]


def test_a_released_custom_model_computes_as_it_did(release):
    import torch
    from released_task import Parity

    from seqsmith.custom import load_weights

    network, then = Parity.new_network().eval(), expected(release / "custom")
    assert load_weights(network, release / "custom") == then["details"]
    outputs = network(torch.tensor(then["inputs"])).flatten().tolist()
    assert outputs == pytest.approx(then["outputs"], abs=1e-5)


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize(("name", "tolerance"), [("text", 1e-4), ("lines", 2e-2)])
def test_models_with_ngrams_answer_and_resume_as_they_did(name, tolerance, out):
    folder, then = FIXTURES / "format-2", expected(FIXTURES / "format-2")
    scores, *texts = NGRAMS["answers"](seqsmith.load(folder / f"{name}.safetensors"), "lm")
    old_scores, *old_texts = then[f"{name}.safetensors"]
    assert (scores, texts) == ([pytest.approx(own, abs=tolerance) for own in old_scores], old_texts)
    before = (shutil.copytree(folder / name / "run", out) / "metrics.jsonl").read_text()
    assert NGRAMS["train"](name, out) == pytest.approx(then[name], rel=1e-3)
    assert (out / "metrics.jsonl").read_text().startswith(before)


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize(("name", "tolerance"), [("sounds", 1e-4), ("forms", 2e-2)])
def test_transducers_answer_and_resume_as_they_did(name, tolerance, out):
    folder, then = FIXTURES / "format-3", expected(FIXTURES / "format-3")
    outputs, probabilities = then[f"{name}.safetensors"]
    assert EDITS["answers"](name) == (outputs, pytest.approx(probabilities, abs=tolerance))
    before = (shutil.copytree(folder / name / "run", out) / "metrics.jsonl").read_text()
    assert EDITS["train"](name, out) == pytest.approx(then[name], rel=1e-2)
    assert (out / "metrics.jsonl").read_text().startswith(before)


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize("name", LABELLING["DATA"])
def test_models_of_raw_text_ngrams_and_faqs_answer_and_resume_as_they_did(name, out):
    folder, then = FIXTURES / "format-4", expected(FIXTURES / "format-4")
    found = LABELLING["answers"](name)
    assert holds(found, roughly(then[f"{name}.safetensors"], 2e-2 if name == "classifier" else 1e-4)), found
    before = (shutil.copytree(folder / name / "run", out) / "metrics.jsonl").read_text()
    assert LABELLING["train"](name, out) == pytest.approx(then[name], rel=1e-2)
    assert (out / "metrics.jsonl").read_text().startswith(before)


@pytest.mark.parametrize("task", ["tagger", "classifier", "ranker"])
def test_models_with_a_pretrained_encoder_answer_as_they_did(task):
    found, then = LABELLING["answers"](f"bert-{task}"), expected(FIXTURES / "format-4")
    assert holds(found, roughly(then[f"bert-{task}.safetensors"], 1e-4 if task == "tagger" else 5e-2)), found


def names_in(release):
    """The keys of every header and record, and the parts of the built-in networks' tensor names."""
    for path in release.rglob("*.safetensors"):
        file = read_file(path)
        parts = [file.header, *file.header.get("training", {}).values()]
        parts += [
            value for key, value in file.header.items() if key not in ("metrics", "details", "label_counts")
        ]
        yield from (key for part in parts if isinstance(part, dict) for key in part)
        if file.header["task"] != "custom":
            yield from re.findall("[a-z_]+", " ".join(file.tensors))
    for folder in release.rglob("run"):
        yield from json.loads((folder / "run.json").read_bytes())
        for line in (folder / "metrics.jsonl").read_text().splitlines():
            yield from json.loads(line)


@pytest.mark.parametrize("release", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_the_specification_names_all_that_the_files_hold(release):
    page = Path(__file__).parents[1] / "docs" / "formats.md"
    if not page.exists():
        pytest.skip("a wheel's tests run without the docs")
    quoted = " ".join(re.findall("`([^`\n]+)`", page.read_text(encoding="utf-8")))
    optimisers = {"adam", "nesterov", "rmsprop"}  # the page's RULE
    assert set(names_in(release)) - set(re.findall(r"\w+", quoted)) <= optimisers
