"""No command loses a file that a user made, or a model that a run has finished."""

import errno
import json
import os
import shutil
import stat
import sys
import tomllib
from unittest import mock

import pytest
from training_kit import after_each_step, contents, crash_at, outcome, train, wait_for, weights

import seqsmith
from seqsmith import files
from seqsmith.errors import ModelError, RunError, SeqsmithWarning, SettingError, TrainingError
from seqsmith.modelfile import ModelFile, read_file, sealed
from seqsmith.server.registry import Registry
from seqsmith.training import session


def header(path):
    return read_file(path).header


def test_a_model_says_so_until_its_run_has_finished(data, out, tmp_path):
    model = out / "model.safetensors"
    for steps in (40, 200):
        crash_at(steps - 5, data, out, steps=steps)
        assert header(model)["unfinished"] is True
        seqsmith.export(model, tmp_path / "export")
        assert "unfinished" not in header(tmp_path / "export")
        assert "unfinished" not in train(data, out, steps=steps).file.header
        assert "unfinished" not in header(model)


@pytest.mark.parametrize("again", [{"restart": True, "seed": 1}, {"steps": 200}], ids=str)
def test_a_run_folder_means_its_finished_model_until_the_next_run_ends(
    data, out, tmp_path, command_line, again
):
    def bits(path):
        return weights(path).tobytes()

    model, export, tuned = out / "model.safetensors", tmp_path / "export", tmp_path / "tuned"
    train(data, out)
    finished, scores = bits(model), command_line("eval", out, data, "--json").stdout
    crash_at(again.get("steps", 20) - 5, data, out, **again)
    assert bits(model) != finished

    assert json.loads(command_line("eval", out, data, "--json").stdout) == json.loads(scores)
    said = command_line("export", out, "--out", export).stderr
    assert bits(export) == finished
    assert said.count(f"name {model} for the unfinished one") == 1
    with pytest.warns(SeqsmithWarning, match="has not finished"):
        train(data, tuned, from_=out, steps=0)
    assert bits(tuned / "model.safetensors") == finished
    seqsmith.export(model, export)
    assert bits(export) == bits(model)

    train(data, out, **again)
    seqsmith.export(out, export)
    assert bits(export) == bits(model) != finished


@pytest.mark.filterwarnings("error::seqsmith.SeqsmithWarning")
def test_a_folder_that_has_finished_nothing_gives_its_unfinished_model(data, out, twin):
    def hidden():
        return seqsmith.load(out).file.header["architecture"]["hidden"]

    train(data, twin, steps=2)
    crash_at(15, data, out, hidden=5)
    shutil.copy(twin / "model.safetensors", out / "previous.safetensors")  # the user's own
    assert hidden() == 5
    (out / "previous.safetensors").unlink()
    crash_at(15, data, out, hidden=6, restart=True)
    assert (hidden(), header(out / "previous.safetensors")["unfinished"]) == (6, True)


def test_a_server_starts_with_the_finished_model_and_takes_the_next(data, out):
    def served():
        return registry.find("run").interface.model.file.header["architecture"]["hidden"]

    train(data, out, steps=2)
    crash_at(15, data, out, hidden=5, restart=True)
    with pytest.warns(SeqsmithWarning, match="has not finished"):
        registry = Registry({"run": out}, mock.Mock(), 0.01)
    try:
        assert served() == 12
        train(data, out, hidden=5, restart=True)
        wait_for(lambda: served() == 5)
    finally:
        registry.stop_watching()


def put(path, text="mine\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def steps_taken(data, out, **changes):
    steps = []
    with after_each_step(lambda stepper, step: steps.append(step)):
        train(data, out, **changes)
    return len(steps)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("restart", [False, True])
def test_another_programs_run_is_left_alone(data, out, restart):
    put(out / "run.json", '{"task": "mine"}')
    for name in ("checkpoints/a.pt", "tensorboard/a", "config.toml", "model.safetensors", "metrics.jsonl"):
        put(out / name)
    before = contents(out)
    with pytest.raises(RunError) as raised:
        train(data, out, restart=restart)
    assert "--restart" not in str(raised.value)
    assert contents(out) == before


def test_a_restart_spares_a_users_files_in_the_run(data, out, tmp_path):
    train(data, out, steps=2)
    (out / "checkpoints").rename(tmp_path / "scratch")
    (out / "checkpoints").symlink_to(tmp_path / "scratch")
    names = [
        ".draft.partial",
        "checkpoints/.a.1.partial",
        "checkpoints/step-1.safetensors",
        "checkpoints/a/b",
    ]
    mine = [put(out / name) for name in (*names, "tensorboard/events.out.tfevents.1700000000.host.7.0")]
    mine.append(put(out / "report.html", "<h1>My notes on the Seqsmith training report</h1>"))
    before = [path.read_text() for path in mine]
    train(data, out, restart=True)
    assert [path.read_text() for path in mine] == before
    assert (out / "checkpoints").is_symlink()
    assert len(list((out / "tensorboard").iterdir())) == 2


@pytest.mark.parametrize(
    "name", ["model.safetensors", "metrics.jsonl", "checkpoints/before-decay.safetensors"]
)
def test_a_users_file_under_a_runs_name_stops_a_restart_and_outlives_a_resume(data, out, name):
    crash_at(15, data, out)
    put(out / name, '{"step": 1, "mine": 2}\n')
    before = contents(out)
    with pytest.raises(RunError, match=name):
        train(data, out, restart=True)
    assert contents(out) == before
    with pytest.warns(SeqsmithWarning):
        train(data, out)
    assert before[out / name] in contents(out).values()


def test_a_users_config_is_never_replaced(data, out):
    config = put(out / "config.toml", "# mine\nseed = 3\n")
    for changes in ({"steps": 2}, {"steps": 4}, {"steps": 2, "restart": True}):
        with pytest.warns(SeqsmithWarning, match="config.toml"):
            train(data, out, config=config, **changes)
        assert config.read_text() == "# mine\nseed = 3\n"


def test_an_automatic_precision_stays_out_of_the_config(data, out):
    with mock.patch.object(session, "precisions", return_value=["fp32", "tf32"]):
        train(data, out, steps=2, precision=None)
    assert "precision" not in tomllib.loads((out / "config.toml").read_text())


def test_a_finished_model_outlives_restarts_that_fail(data, out):
    def diverge(stepper, step):
        if step == 15:
            raise TrainingError("diverged")

    model, previous = out / "model.safetensors", out / "previous.safetensors"
    train(data, out)
    finished = model.read_bytes()
    put(previous)
    crash_at(5, data, out, restart=True, hidden=5)
    assert model.read_bytes() == finished
    crash_at(15, data, out, hidden=5)  # worse than the old model, and yet this run's best
    assert header(model)["architecture"]["hidden"] == 5
    with after_each_step(diverge), pytest.raises(TrainingError):
        train(data, out, restart=True, hidden=6)
    assert previous.read_bytes() == finished
    assert b"mine\n" in contents(out).values()
    with pytest.raises(SettingError, match="a run that has not finished"):
        seqsmith.export(out, out / "mean.safetensors", average=1)


def test_only_the_interrupted_restart_itself_resumes(data, out, twin):
    train(data, twin)
    crash_at(25, data, out)
    crash_at(15, data, out, restart=True)  # reaches step 15, so it started over
    assert steps_taken(data, out, restart=True) == 30
    assert outcome(out) == outcome(twin)
    assert steps_taken(data, out, restart=True) == 40
    crash_at(15, data, out, restart=True, seed=1)
    assert steps_taken(data, out, restart=True) == 40


def test_a_restart_reads_by_the_default_rules(data, out, twin):
    train(data, twin, steps=2)
    record = json.loads((shutil.copytree(twin, out) / "run.json").read_text())
    older = {key: record[key] for key in record.keys() - {"rules", "checksum"}}
    put(out / "run.json", json.dumps(sealed(older, 1)))
    train(data, out, steps=2, restart=True)
    assert json.loads((out / "run.json").read_text())["rules"] == record["rules"]


def test_an_export_never_replaces_a_runs_own(data, out, twin, tmp_path):
    train(data, out, steps=2)
    shutil.copytree(out, twin)
    checkpoint = next((twin / "checkpoints").iterdir())
    (tmp_path / "link").symlink_to(twin / "model.safetensors")
    copy = shutil.copy(checkpoint, tmp_path / "copy")
    before = contents(twin)
    for target in (twin / "model.safetensors", checkpoint, tmp_path / "link", copy):
        with pytest.raises(SettingError, match="run's own"):
            seqsmith.export(out, target, int8=True)
    assert contents(twin) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no modes")
def test_an_export_keeps_modes_owners_and_links(data, out, tmp_path):
    train(data, out, steps=2)
    (out / "model.safetensors").chmod(0o600)
    target, link = tmp_path / "export", tmp_path / "link"
    seqsmith.export(out, target)
    assert mode(target) == 0o600
    target.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (target.stat().st_uid, target.stat().st_gid)
    os.chown(target, *owner)
    link.symlink_to(target)
    modes = []
    with mock.patch("os.fsync", side_effect=lambda _: modes.extend(map(mode, tmp_path.glob(".*.partial")))):
        seqsmith.export(out, link, int8=True)
    assert (link.is_symlink(), read_file(target).is_int8) == (True, True)
    assert (modes, mode(target), (target.stat().st_uid, target.stat().st_gid)) == ([0o640], 0o640, owner)


def test_a_header_too_large_for_safetensors_is_refused(tmp_path):
    with pytest.raises(ModelError, match="100 MB"):
        ModelFile({"details": "a" * 10**8}, {}).write(tmp_path / "model")
    index = json.dumps({"__metadata__": {"seqsmith": "a" * 10**8}}).encode()
    (tmp_path / "model").write_bytes(len(index).to_bytes(8, "little") + index)
    with pytest.raises(ModelError):
        seqsmith.load(tmp_path / "model")


@pytest.mark.skipif(sys.platform == "win32", reason="it always has locks")
def test_with_no_flock_a_lock_from_a_dead_host_expires(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr("socket.gethostname", lambda: "first")
    monkeypatch.setattr(files, "_LEASE_SECONDS", 1.0)
    with files.take_lock(tmp_path / ".lock", 1):
        left = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(TimeoutError):
            files.take_lock(tmp_path / ".lock", 0)
    assert b"first" in b"".join(left.values())
    for path, content in left.items():
        path.write_bytes(content.replace(b"first", b"other"))
    with files.take_lock(tmp_path / ".lock", 30):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fcntl")
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path):
    with (
        mock.patch("sys.platform", "darwin"),
        mock.patch("fcntl.F_FULLFSYNC", 51, create=True),
        mock.patch("fcntl.fcntl") as call,
    ):
        files.write_atomically(tmp_path / "file", b"")
    assert [each.args[1] for each in call.call_args_list] == [51, 51]  # the file, then its folder
