"""Whole runs: learning, validation, resuming, processes and fine-tuning."""

import json
import math
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import sacrebleu
import torch
import training_kit
from pairs_kit import (
    ALL_SMOOTHING,
    IMAGES,
    NETWORKS,
    TRANSFORMER,
    crash_at,
    data_for,
    make_task,
    reversals,
    tiny,
    train,
    unseen_in,
    write_images,
    write_table,
)
from training_kit import checkpoints, final_progress, outcome, records, weights

import seqsmith
from seqsmith.errors import DataError, ModelError, SeqsmithWarning, SettingError
from seqsmith.settings import format_config
from seqsmith.tasks.seq2seq.images import read_image
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.task import AttentionTask
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.trainer import Validator

LEARNING = {
    "hidden": 32, "embedding": 16, "batch": 32, "optimizer": "muon", "rate": 0.02, "adam_rate": 0.01,
    "steps": 350, "valid_every": 500, "log_every": 100, "checkpoint_every": 500,
}  # fmt: skip


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"arch": "gru", "input_feeding": True, "steps": 1000}, marks=pytest.mark.slow),
        TRANSFORMER | {"embedding": 32, "feed_forward": 64, "steps": 400},
        pytest.param(
            ALL_SMOOTHING | {"sequence_temperature": 0.2, "token_temperature": 0.05}, marks=pytest.mark.slow
        ),
    ],
    ids=["gru, input feeding", "transformer", "lstm, all smoothing"],
)
def test_reversing_is_learnt(out, changes):
    pairs = reversals(600, longest=5)
    assert train(pairs[:500], out, **LEARNING | changes).evaluate(pairs[500:])["sequence_error"] <= 10


def test_reversing_is_learnt_through_the_command_line(tmp_path, command_line):
    pairs = reversals(600, longest=5)
    for name, side in zip(("from.txt", "to.txt"), zip(*pairs[:500], strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side))
    (tmp_path / "tiny.toml").write_text(format_config(tiny(**LEARNING, quiet=None)))
    done = command_line("train", "seq2seq", "from.txt", "to.txt", "--out", "run", "--config", "tiny.toml")
    assert "training on 451 pairs; validating on 49 pairs" in done.stderr
    unseen = write_table(tmp_path / "unseen.tsv", pairs[500:])
    assert json.loads(command_line("eval", "run", unseen, "--json").stdout)["sequence_error"] <= 10


def test_rendered_words_are_learnt(tmp_path, out):
    changes = IMAGES | LEARNING | {"channels": 4, "ctc": 0.3, "batch": 16, "steps": 250, "holdout": 0.2}
    metrics = train(write_images(tmp_path, 200), out, **changes).info()["metrics"]
    assert metrics["token_error"] <= 10


def validate(task):
    return Validator(task, Device(torch.device("cpu")), ProcessGroup()).run()


@pytest.mark.parametrize("name", ["lstm", "transformer", "two bands"])
def test_validation_measures_the_model_as_it_ships(images, out, name):
    """Without dropout or smoothing, in several batches, and with the averaged weights."""
    data = pairs = data_for(NETWORKS[name], images)
    if data is images:
        rows = (line.split("\t") for line in images.read_text().splitlines()[1:])
        pairs = [(images.parent / source, target) for source, target in rows]
    pairs = pairs[: len(pairs) // 2]
    with mock.patch("seqsmith.tasks.seq2seq.task._VALIDATION_BATCH_SYMBOLS", 60):
        changes = NETWORKS[name] | {"dropout": 0.3, "label_smoothing": 0.2, "average": 0.5}
        model = train(data, out, valid=pairs, **changes)
    logprobs = [value for score in model.score(pairs) for value in score.per_symbol]
    metrics = model.info()["metrics"]
    assert (metrics["loss"], metrics["symbols"]) == pytest.approx(
        (-np.mean(logprobs), len(logprobs)), rel=1e-4
    )
    outputs = model.predict([source for source, _ in pairs], beam=1)
    wrong = [found.output != target for found, (_, target) in zip(outputs, pairs, strict=True)]
    assert metrics["sequence_error"] == pytest.approx(100 * np.mean(wrong))


def answering(answers):
    def predicted(model, sources, beam):
        return [SimpleNamespace(output=answers(source), probability=0.5) for source in sources]

    return mock.patch("seqsmith.tasks.seq2seq.task._predicted", predicted)


def test_any_target_of_a_source_is_right_and_the_source_counts_once():
    valid = [("ab", "A B C D"), ("c", "C C A B D"), ("ab", "B A C D A B"), ("d", "D A"), ("d", "D B")]
    answers = {"ab": "B A C D A B", "c": "C C A B", "d": "D A"}
    task, _ = make_task(
        [(source * 2, target) for source, target in valid], valid=valid, target_unit="symbols"
    )
    with answering(answers.get), mock.patch("seqsmith.tasks.seq2seq.task._VALIDATION_BATCH_SYMBOLS", 1):
        metrics = validate(task)
    references = [["A B C D", "C C A B D", "D A"], ["B A C D A B", None, "D B"]]
    assert metrics["bleu"] == pytest.approx(sacrebleu.corpus_bleu(list(answers.values()), references).score)
    assert (metrics["sequence_error"], metrics["token_error"]) == pytest.approx((100 / 3, 100 / 13))
    assert metrics["symbols"] == 19 + 5


def test_different_images_of_the_same_name_are_different_sources(images, tmp_path):
    tables = []
    for number, text in enumerate(["o", "x"]):
        (folder := tmp_path / text).mkdir()
        (folder / "line.png").write_bytes((images.parent / f"{number}.png").read_bytes())
        tables.append(write_table(folder / "list.tsv", [("line.png", text)]))
    task, _ = make_task(images, valid=tables, **IMAGES)
    with answering(lambda image: "o"):
        assert validate(task)["sequence_error"] == 50


@pytest.mark.parametrize(("best_by", "step"), [("loss", 40), ("bleu", 10), ("sequence-error", 30)])
def test_the_criterion_picks_the_best_model(out, best_by, step):
    """The loss falls throughout, and settles the tie in sequence error between steps 20 and 30."""
    valid = [("a", "A B C D E F A B"), ("b", "B")]
    scripts = iter(["A B C D E F A", "C", "F", "B", "F", "B", "F", "F"])
    with (
        answering(lambda _: next(scripts)),
        mock.patch.object(AttentionTask, "calibrated", lambda _, own: own),
    ):
        changes = {"target_unit": "symbols", "steps": 40, "best_by": best_by}
        model = train([(source * 2, target) for source, target in valid], out, valid=valid, **changes)
    losses = list(records(out, "valid_loss").values())
    assert losses == sorted(losses, reverse=True)
    assert model.info()["metrics"]["step"] == step


def test_export_averages_the_newest_checkpoints(out, tmp_path, command_line):
    train(reversals(), out, keep=4)
    command_line("export", out, "--out", "mean.safetensors", "--average", 3)
    newest = [weights(path) for path in checkpoints(out)[-3:]]
    assert not np.array_equal(newest[0], newest[2])
    np.testing.assert_allclose(weights(tmp_path / "mean.safetensors"), sum(newest) / 3, atol=1e-6)
    assert seqsmith.load(tmp_path / "mean.safetensors").score("ab", "BA").logprob < 0


def test_export_never_averages_the_untrained_weights(out, tmp_path):
    train(reversals(), out, steps=10)
    assert [path.stem[-2:] for path in checkpoints(out)] == ["00", "05", "10"]
    for model, held in ((out, 2), (out / "model.safetensors", 0)):
        with pytest.raises(SettingError, match=f"--average 3 .* holds {held}"):
            seqsmith.export(model, tmp_path / "mean.safetensors", average=3)


@pytest.mark.parametrize(
    "changes",
    [
        {"weight_dropout": 0.2, "optimizer": "muon", "average": 0.3},
        TRANSFORMER | {"lazy": True, "batch": None, "batch_tokens": 50},
        IMAGES | {"augment": 1.0, "ctc": 0.3, "input_feeding": True, "sequence_samples": 1},
    ],
    ids=["lstm", "transformer", "images"],
)
def test_resuming_is_exact_with_dropout_and_all_smoothing(images, out, twin, changes):
    data, changes = data_for(changes, images), ALL_SMOOTHING | {"dropout": 0.2} | changes
    train(data, twin, **changes)
    for step in (7, 16):
        crash_at(step, data, out, **changes)
    train(data, out, **changes)
    assert outcome(out) == outcome(twin)
    assert records(out, "sampling_probability") == records(twin, "sampling_probability")


@pytest.mark.parametrize("split", [{"processes": 2}, {"accumulate": 3}], ids=str)
def test_a_batch_in_parts_matches_a_whole_one(out, twin, split):
    # A source's two targets may fall to different processes.
    valid = [(source, target + extra) for source, target in reversals(9, seed=1) for extra in ("", "A")]
    changes = ALL_SMOOTHING | {"valid": valid, "sequence_samples": 1, "batch": 7, "best_by": "token-error"}
    whole, parts = train(reversals(), twin, **changes), train(reversals(), out, **changes | split)
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=1e-4)
    assert parts.info()["metrics"] == pytest.approx(whole.info()["metrics"], rel=1e-4)
    for name in ("loss", "cross_entropy", "token_weight"):
        assert records(out, name) == pytest.approx(records(twin, name), rel=1e-3)


def test_a_step_that_is_not_finite_is_skipped(out):
    real, seen = AttentionTask.batch, {}

    def batch(self, step):
        seen[step] = torch.cat([weight.detach().flatten() for weight in self.network.parameters()])
        made = real(self, step)
        return made | {"weights": made["weights"] * math.nan} if step == 6 else made

    with mock.patch.object(AttentionTask, "batch", batch), pytest.warns(SeqsmithWarning, match="not finite"):
        train(reversals(), out, **ALL_SMOOTHING)
    assert torch.equal(seen[6], seen[7])
    assert not torch.equal(seen[7], seen[8])
    assert final_progress(out).skipped_steps == 1
    assert all(np.isfinite(list(records(out, name).values())).all() for name in AttentionTask.extras)


@pytest.mark.parametrize("network", [{}, TRANSFORMER], ids=["lstm", "transformer"])
@pytest.mark.parametrize("value", [math.nan, 3e38])
def test_ruined_weights_give_a_loss_that_tells_the_trainer(network, value):
    task, _ = make_task(reversals(), **network | ALL_SMOOTHING)
    task.network.target.weight.data.fill_(value)
    assert not task.loss(task.batch(19), {}).total.isfinite()
    assert not math.isfinite(validate(task)["loss"])


FROM_THE_BASE = dict.fromkeys(
    ["source_unit", "target_unit", "decompose", "arch", "hidden", "embedding", "layers", "encoder_layers"]
)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    train(reversals(), folder := tmp_path_factory.mktemp("base"))
    return folder


@pytest.mark.parametrize("name", ["input feeding", "transformer", "two bands"])
def test_fine_tuning_starts_with_the_old_logits_and_gains_new_symbols(images, tmp_path, out, name):
    old = train(data_for(NETWORKS[name], images), out, steps=5, **NETWORKS[name])
    sources = [images.parent / f"{number}.png" for number in range(3)] if old.spec.source is None else None
    new_data = list(zip(sources or ["zab", "1b", "a"], ["!", "AZ", "x!"], strict=True))
    tuned = train(
        new_data, tmp_path / "tuned", from_=out, steps=0, holdout=0, input_feeding=None, **FROM_THE_BASE
    )
    assert tuned.spec.architecture == old.spec.architecture
    assert not unseen_in(tuned.spec.target, ["!Z"])
    assert sources or not unseen_in(tuned.spec.source, ["z1"])

    source, target = (sources[0], "ox4") if sources else ("fab", "BAF")
    before, after = (logits(model, source, target) for model in (old, tuned))
    assert after.shape[1] > before.shape[1]
    torch.testing.assert_close(after[:, : before.shape[1]], before, rtol=0, atol=1e-6)


@torch.no_grad()
def logits(model, source, target):
    spec = model.spec
    network = Seq2SeqNetwork(spec)
    network.load_state_dict({name: torch.tensor(array) for name, array in model.file.tensors.items()})
    values = (
        spec.source.encode([source])[0]
        if spec.source
        else read_image(source, spec.architecture.image_height, "")
    )
    sources, targets = (torch.tensor(ids)[None].long() for ids in (values, spec.target.encode([target])[0]))
    memory = network.encode(sources, torch.tensor([len(values)]))
    return network.target(network.decode(network.shifted(targets), network.ragged(targets), memory))


def test_fine_tuning_learns_new_symbols(base, out):
    pairs = [("z", "Z"), ("y", "Y"), ("zy", "YZ")]
    model = train(pairs, out, from_=base, holdout=0, steps=80, rate=0.03, **FROM_THE_BASE)
    assert model.evaluate(pairs)["sequence_error"] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": 16}, "--hidden is 12 in the model of --from"),
        ({"target_unit": "word"}, "--target-unit is char"),
        ({"input_feeding": True}, "--input-feeding is off"),
        ({"decompose": True}, "--decompose is off"),
    ],
)
def test_fine_tuning_cannot_change_the_network(base, out, changes, message):
    with pytest.raises(SettingError, match=message):
        train(reversals(), out, from_=base, **changes)


def test_fine_tuning_refuses_a_model_of_another_kind(base, images, tmp_path, out, random_model_file):
    random_model_file().write(tmp_path / "lm.safetensors")
    with pytest.raises(ModelError, match="the task lm"):
        train(reversals(), out, from_=tmp_path / "lm.safetensors")
    with pytest.raises(ModelError, match="the task seq2seq"):
        training_kit.train(["some", "text"], out, from_=base)
    seqsmith.export(base, tmp_path / "int8.safetensors", int8=True)
    with pytest.raises(ModelError, match="int8"):
        train(reversals(), out, from_=tmp_path / "int8.safetensors")
    with pytest.raises(DataError, match="the sources are images, but the model of --from reads text"):
        train(images, out, from_=base, **FROM_THE_BASE)
    assert not out.exists()


def test_eval_remembers_the_columns_of_training(tmp_path, out):
    pairs, wide = reversals(), tmp_path / "wide.csv"
    wide.write_text("id,back,forth\n" + "".join(f"7,{target},{source}\n" for source, target in pairs))
    train(wide, out, source_column="forth", target_column="back", steps=3)
    model = seqsmith.load(out)
    assert model.evaluate(wide) == model.evaluate(pairs)
