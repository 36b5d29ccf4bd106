"""The same command again resumes, to the bit; another command is refused."""

import json
import os
import random
import signal
import time
from unittest import mock

import pytest
from training_kit import (
    TIMEOUT,
    after_each_step,
    arguments,
    checkpoints,
    command,
    contents,
    crash_at,
    final_progress,
    fork,
    outcome,
    prose,
    records,
    status,
    train,
    wait_for,
)

import seqsmith
from seqsmith.errors import DataError, DeviceError, RunError, SeqsmithWarning, SettingError, TrainingError
from seqsmith.tasks.lm.training import LanguageDataset
from seqsmith.training import runfolder
from seqsmith.training.trainer import Validator

NOISY = {"dropout": 0.3, "weight_dropout": 0.1, "layers": 2}


@pytest.mark.parametrize(
    "variant",
    [
        {"windows": "carried", "optimizer": "muon"},
        {"windows": "chunks", "batch": 32},
        {"windows": "offsets", "optimizer": "nesterov"},
        {"lines": True, "window": 64, "batch": 16},
        {"average": 0.3, "tie": True, "arch": "gru"},
        {"holdout": 0, "accumulate": 2},
        {"native": False},
        {"schedule": "plateau", "rate": 0.5, "rate_factor": 0.5, "rate_period": 1, "valid_every": 2},
    ],
    ids=str,
)
def test_a_broken_run_ends_with_the_same_bits(data, out, twin, variant):
    settings = NOISY | variant | {"checkpoint_every": 7}
    train(data, twin, **settings)
    for step in (3, 9, 21, 23, 40):
        crash_at(step, data, out, **settings)
    train(data, out, **settings)
    assert outcome(out) == outcome(twin)


def test_a_run_with_no_budget_resumes_in_its_closing_decay(data, out, twin):
    settings = NOISY | {"steps": None, "patience": 2}
    with mock.patch.object(Validator, "run", return_value={"loss": 2.0}):
        train(data, twin, **settings)
        for step in (30, 31, 35):
            crash_at(step, data, out, **settings)
        train(data, out, **settings)
    assert final_progress(out).step == 39
    assert outcome(out) == outcome(twin)


def test_sigkill_at_random_moments(data, out, twin):
    settings = NOISY | {"steps": 400, "checkpoint_every": 3}
    train(data, twin, **settings)
    generator, kills = random.Random(0), 0
    for _ in range(8):
        before = checkpoints(out)[-1:]
        child = fork(train, data, out, **settings)
        wait_for(lambda: checkpoints(out)[-1:] != before or not child.is_alive())  # noqa: B023
        time.sleep(generator.uniform(0, 0.02))
        child.kill()
        kills += status(child) == -signal.SIGKILL
    train(data, out, **settings)
    assert kills
    assert outcome(out) == outcome(twin)
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_then_stops(data, out, twin, number, error):
    handler = signal.getsignal(number)
    with after_each_step(lambda _, step: step == 13 and signal.raise_signal(number)), pytest.raises(error):
        train(data, out, **NOISY)
    assert final_progress(out).step == 13
    assert signal.getsignal(number) is handler
    train(data, out, **NOISY)
    train(data, twin, **NOISY)
    assert outcome(out) == outcome(twin)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_line_after_a_signal(data, out, number):
    with command(arguments(data, out, steps=10**7, quiet=False)) as process:
        wait_for(lambda: len(checkpoints(out)) > 1 or process.poll())
        process.send_signal(number)
        shown = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 128 + number
    assert shown.endswith(f"saved at step {final_progress(out).step:,}; the same command resumes\n")


def test_a_finished_run_says_so_and_changes_nothing(data, out):
    train(data, out)
    before = contents(out)
    with command(arguments(data, out, quiet=False)) as process:
        assert "already finished" in process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 0
    assert contents(out) == before


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant"])
@pytest.mark.parametrize("crash", [None, 15, 35])
def test_a_larger_budget_ends_as_if_given_at_first(data, out, twin, schedule, crash):
    settings = NOISY | {"schedule": schedule, "keep": 1, "rate": 0.02}
    train(data, twin, steps=80, **settings)
    if crash:
        crash_at(crash, data, out, **settings)
    else:
        train(data, out, **settings)
    train(data, out, steps=80, **settings)
    assert outcome(out) == outcome(twin)


def test_a_larger_budget_after_an_early_stop_goes_on_from_before_the_decay(data, out, capsys):
    with mock.patch.object(Validator, "run", return_value={"loss": 2.0}):
        train(data, out, steps=500, patience=4, keep=1)
        assert final_progress(out).step == 65
        train(data, out, steps=600, patience=4, keep=1, quiet=False)
    assert "resuming from step 50\n" in capsys.readouterr().err
    assert records(out, "rate")[65] == 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": 13, "seed": 4}, "--seed was 0, now 4; --hidden was 12, now 13"),
        ({"steps": 30}, r"--steps was 40, now 30 \(a budget can only grow\)"),
        ({"steps": None, "epochs": 2}, "--steps was 40, now not given; --epochs was not given, now 2"),
        ({"rate": None}, "--rate was 0.01, now not given"),
    ],
)
def test_other_settings_are_refused_by_name(data, out, changes, message):
    train(data, out)
    before = contents(out)
    with pytest.raises(RunError, match=message):
        train(data, out, **changes)
    assert contents(out) == before


def test_data_is_known_by_its_content(data, out, tmp_path):
    train(data, out)
    moved = tmp_path / "moved.txt"
    moved.write_text(data.read_text())
    train(moved, out)
    moved.write_text(data.read_text().replace("a", "b", 1))
    with pytest.raises(RunError, match="the data has changed"):
        train(moved, out)


def test_spelling_out_an_automatic_choice_does_not_bind_later_commands(data, out):
    crash_at(12, data, out, momentum=None)
    chosen = json.loads((out / "run.json").read_text())["settings"]["momentum"]
    crash_at(22, data, out, momentum=chosen)
    train(data, out, momentum=None)
    assert final_progress(out).finished


@pytest.mark.parametrize("change", [{"threads": 2}, {"accumulate": 2}, {"native": False}], ids=str)
def test_a_resume_that_is_not_exact_says_so(data, out, change):
    crash_at(35, data, out)
    ((name, value),) = change.items()
    with pytest.warns(SeqsmithWarning, match=f"resuming with {name} {value} instead of"):
        train(data, out, **change)


def test_restart_starts_over_and_spares_other_files(data, out, twin):
    train(data, out, steps=60, hidden=20)
    (out / "notes.txt").write_text("mine")
    train(data, out, restart=True)
    train(data, twin)
    assert outcome(out) == outcome(twin)
    assert (out / "notes.txt").read_text() == "mine"


def test_a_restart_that_cannot_begin_leaves_the_old_run(data, out, tmp_path):
    train(data, out)
    before = contents(out)
    with pytest.raises(DataError):
        train(tmp_path / "missing.txt", out, restart=True)
    with pytest.raises(SettingError):
        train(data, out, restart=True, hidden=0)
    with pytest.raises(DeviceError):
        train(data, out, restart=True, device="cuda:99")
    with (
        mock.patch.object(LanguageDataset, "task", side_effect=MemoryError),
        pytest.raises(TrainingError, match="does not fit in the memory of cpu"),
    ):
        train(data, out, restart=True)
    assert contents(out) == before


def test_a_folder_that_is_not_a_run_is_not_overwritten(data, out):
    out.mkdir()
    (out / "model.safetensors").write_text("precious")
    with pytest.raises(RunError, match=r"not a run folder, but holds model\.safetensors"):
        train(data, out, restart=True)
    with pytest.raises(RunError, match="is a file"):
        train(data, out / "model.safetensors")
    assert contents(out) == {out / "model.safetensors": b"precious"}


def test_a_second_process_is_refused_and_a_dead_ones_lock_is_free(data, out, monkeypatch):
    monkeypatch.setattr(runfolder, "_LOCK_WAIT_SECONDS", 0.05)
    child = fork(train, data, out, steps=10**7)
    try:
        wait_for(lambda: checkpoints(out))
        with pytest.raises(RunError, match="another process is training"):
            train(data, out, restart=True)
    finally:
        child.kill()
        child.join()
    assert (out / ".lock").exists()
    train(data, out, restart=True)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda path: os.truncate(path, 900), lambda path: path.write_text("")]
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(data, out, twin, damage):
    train(data, twin, **NOISY)
    crash_at(35, data, out, **NOISY)
    damage(checkpoints(out)[-1])
    with pytest.warns(SeqsmithWarning, match="step-000000030.safetensors is damaged"):
        train(data, out, **NOISY)
    assert outcome(out) == outcome(twin)


@pytest.mark.filterwarnings("ignore:the checkpoint")
@pytest.mark.parametrize(
    ("pattern", "message"), [("checkpoints/*", "every checkpoint"), ("run.json", "run.json")]
)
def test_a_run_that_cannot_resume_keeps_its_model(data, out, pattern, message):
    crash_at(35, data, out)
    for path in out.glob(pattern):
        os.truncate(path, 100)
    before = contents(out)
    with pytest.raises(RunError, match=f"{message}.* is damaged.*--restart"):
        train(data, out)
    assert contents(out) == before


def test_a_damaged_model_is_mended(data, out, twin):
    train(data, twin)
    crash_at(35, data, out)
    for _ in ("unfinished", "finished"):
        flip_a_bit(out / "model.safetensors")
        with pytest.warns(SeqsmithWarning, match="missing or damaged"):
            train(data, out)
        assert outcome(out) == outcome(twin)


def test_data_in_memory_resumes_too(out, twin):
    lines = prose().splitlines()
    train(lines, twin, lines=True, window=64)
    crash_at(25, lines, out, lines=True, window=64)
    assert train(lines, out, lines=True, window=64).score("ab") == seqsmith.load(twin).score("ab")
