"""The files that release 0.1.0 wrote give the same answers, and its stopped runs end as unbroken ones did."""

import json
import runpy
import shutil
from functools import partial
from pathlib import Path

import pytest
from release_kit import holds, roughly

import seqsmith

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"
PROGRAM = runpy.run_path(str(RELEASE / "write.py"))
MODELS = [f"{name}{suffix}.safetensors" for name in PROGRAM["MODELS"] for suffix in ("", ".int8")]
EXPECTED = json.loads((RELEASE / "expected.json").read_bytes())


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_it_did(name, monkeypatch):
    monkeypatch.chdir(RELEASE / "data")
    model = seqsmith.load(RELEASE / "models" / name)
    if name.startswith("tagger"):
        model.predict = partial(model.predict, tokenized=True)  # the changelog's upgrade step
    found = PROGRAM["answers"](model, name)
    assert holds(found, roughly(EXPECTED["models"][name], 2e-2 if "int8" in name else 1e-4)), found


def test_a_custom_model_computes_as_it_did():
    from released_task import BITS, Parity

    from seqsmith.custom import load_weights

    network = Parity.new_network().eval()
    load_weights(network, RELEASE / "models" / "custom.safetensors")
    assert network(BITS).flatten().tolist() == roughly(EXPECTED["models"]["custom.safetensors"], 1e-5)


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
@pytest.mark.parametrize("name", PROGRAM["RUNS"])
def test_a_stopped_run_ends_as_an_unbroken_one_did(name, out, monkeypatch):
    monkeypatch.chdir(RELEASE / "data")
    before = (shutil.copytree(RELEASE / "runs" / name, out) / "metrics.jsonl").read_text()
    assert PROGRAM["resume"](name, out) == pytest.approx(EXPECTED["runs"][name], rel=1e-3)
    assert (out / "metrics.jsonl").read_text().startswith(before)  # with its times, so it did not start over


@pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")
def test_a_stopped_run_has_0_ngrams_as_the_example_recipes_now_say(out, monkeypatch):
    monkeypatch.chdir(RELEASE / "data")
    shutil.copytree(RELEASE / "runs" / "lm", out)
    resume = partial(seqsmith.train, "lm", "text.txt", out=out, config=RELEASE / "runs/lm/config.toml")
    with pytest.raises(seqsmith.RunError, match="--ngrams was 0, now 3"):
        resume(ngrams=3)
    model = resume(ngrams=0, threads=1, device="cpu")
    assert model.info()["metrics"]["loss"] == pytest.approx(min(EXPECTED["runs"]["lm"]), rel=1e-3)
    assert "ngrams = 0\n" in (out / "config.toml").read_text()
