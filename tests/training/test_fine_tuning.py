"""--from: going on from a model, on new data."""

import numpy as np
import pytest
import torch
from training_kit import crash_at, outcome, prose, records, train

import seqsmith
from seqsmith.errors import ModelError, RunError, SettingError
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm.network import LanguageNetwork

INHERITED = dict.fromkeys(("arch", "hidden", "layers", "embedding", "tie", "ngrams"))


@pytest.fixture
def new_data(tmp_path):
    """Lacks some old symbols, and has new ones that sort before and between the old."""
    path = tmp_path / "new.txt"
    path.write_text(prose(seed=1, letters="!Abcdxyé"))
    return path


def logits(model, text):
    vocabulary = model.spec.vocabulary
    network = LanguageNetwork(model.spec.architecture, len(vocabulary), model.ngrams)
    network.load_state_dict({name: torch.tensor(model.file.tensors[name]) for name in network.state_dict()})
    ids = torch.tensor(vocabulary.encode(text).astype(np.int64))
    with torch.no_grad():
        outputs, *_ = network(ids[None], Layout(1, len(ids), None, native=True), network.zero_state(1))
        return network.plain_logits(outputs)


@pytest.mark.parametrize(
    "base_settings",
    [
        {},
        {"embedding": 0},
        {"tie": True},
        {"tie": True, "embedding": 12},
        {"unit": "word"},
        {"lines": True, "window": 64},
    ],
    ids=str,
)
def test_old_symbols_keep_their_logits_and_new_ones_get_rows(data, new_data, out, twin, base_settings):
    base = train(data, twin, **base_settings)
    tuned = train(new_data, out, from_=twin, steps=0, window=64, **INHERITED)
    old, text = len(base.spec.vocabulary), data.read_text()[:200]
    assert tuned.spec.architecture == base.spec.architecture
    assert tuned.spec.lines == base.spec.lines
    new_text = "".join(new_data.read_text().splitlines(keepends=True)[:20])
    assert base.spec.vocabulary.unseen(new_text)
    assert not tuned.spec.vocabulary.unseen(new_text)
    assert list(tuned.spec.vocabulary.encode(text)) == list(base.spec.vocabulary.encode(text))
    torch.testing.assert_close(logits(tuned, text)[:, :old], logits(base, text), rtol=0, atol=1e-6)


def write_tail(path, folder):
    (folder / "tail.txt").write_text(path.read_text()[-300:])
    return folder / "tail.txt"


def test_fine_tuning_learns_the_new_data_and_resumes_exactly(data, new_data, out, twin, tmp_path):
    train(data, tmp_path / "base")
    settings = {
        "from_": tmp_path / "base",
        "dropout": 0.1,
        "valid": write_tail(new_data, tmp_path),
        "rate": 0.03,
        **INHERITED,
    }
    train(new_data, twin, **settings)
    losses = records(twin, "valid_loss")
    assert losses[40] < losses[0] - 0.3
    for step in (1, 25):
        crash_at(step, new_data, out, **settings)
    train(new_data, out, **settings)
    assert outcome(out) == outcome(twin)


def test_fine_tuning_that_only_harms_ships_the_model_it_began_with(data, out, twin, tmp_path):
    base = train(data, twin)
    harmful = tmp_path / "harmful.txt"
    harmful.write_text("ab" * 500)
    tuned = train(harmful, out, valid=data, from_=twin, **INHERITED)
    assert tuned.info()["metrics"]["step"] == 0
    assert tuned.score("abc def") == base.score("abc def")


def test_what_cannot_be_fine_tuned_is_refused(data, out, twin, tmp_path):
    train(data, twin)
    small = tmp_path / "int8.safetensors"
    seqsmith.load(twin).file.to_int8().write(small)
    with pytest.raises(ModelError, match="int8"):
        train(data, out, from_=small)
    with pytest.raises(SettingError, match="--hidden is 12 in the model of --from"):
        train(data, out, from_=twin, hidden=13)
    with pytest.raises(SettingError, match="--unit is char"):
        train(data, out, from_=twin, unit="word")
    with pytest.raises(SettingError, match="lies in the run folder"):
        train(data, twin, from_=twin, restart=True)
    assert not out.exists()


def test_a_changed_base_model_is_refused_on_resuming(data, out, twin):
    train(data, twin)
    crash_at(15, data, out, from_=twin)
    train(data, twin, seed=1, restart=True)
    with pytest.raises(RunError, match="the --from model was"):
        train(data, out, from_=twin)
