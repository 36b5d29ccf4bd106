"""Several processes: the same result as one, and no hanging when one is lost."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import psutil
import pytest
from training_kit import (
    TIMEOUT,
    Crash,
    after_each_step,
    arguments,
    checkpoints,
    command,
    final_progress,
    outcome,
    prose,
    records,
    tiny,
    train,
    train_in_ranks,
    wait_for,
    weights,
)

from seqsmith.errors import RunError, SeqsmithWarning
from seqsmith.training import distributed
from seqsmith.training.step import Stepper

ENDLESS = {"steps": 10**7, "processes": 2}


def assert_same_to_rounding(out, twin):
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=2e-5)
    for name in ("loss", "gradient_norm", "valid_loss"):
        assert records(out, name) == pytest.approx(records(twin, name), rel=1e-4)
    assert records(out, "valid_symbols") == records(twin, "valid_symbols")
    assert final_progress(out).count == final_progress(twin).count


@pytest.mark.parametrize(
    ("size", "variant"),
    [
        (2, {"optimizer": "muon", "average": 0.3}),
        (2, {"batch": 5, "holdout": 0.7}),
        (2, {"batch": 1}),
        (3, {"batch": 2, "windows": "chunks"}),
        (2, {"lines": True, "window": 64, "batch": 3}),
        (2, {"batch": 7, "accumulate": 3}),
    ],
    ids=str,
)
def test_processes_match_one_to_rounding(data, out, twin, size, variant):
    train(data, twin, **variant | {"accumulate": 1})
    assert train_in_ranks(size, data, out, **variant) == [{"error": None, "warnings": []}] * size
    assert_same_to_rounding(out, twin)


def test_sharded_validation_counts_each_example_once(out, tmp_path):
    text = tmp_path / "lines.txt"
    text.write_text(prose(70))
    train_in_ranks(3, text, out, lines=True, window=64, steps=1)
    alone = train(text, tmp_path / "whole", lines=True, window=64, steps=1).info()["metrics"]
    assert records(out, "valid_symbols") == {1: alone["symbols"]}
    assert records(out, "valid_loss") == {1: pytest.approx(alone["loss"], rel=1e-5)}


def all_crash(rank):
    def crash(stepper, step):
        if step == 27:
            raise Crash

    return after_each_step(crash)


def second_rank_crashes(rank):
    return all_crash(rank) if rank else contextlib.nullcontext()


def test_a_failing_rank_stops_the_rest_and_the_run_resumes_exactly(data, out, twin):
    train_in_ranks(2, data, twin, dropout=0.3, batch=5)
    first, _ = train_in_ranks(2, data, out, second_rank_crashes, dropout=0.3, batch=5)
    assert first["error"].startswith("TrainingError: another training process has died")
    assert train_in_ranks(2, data, out, dropout=0.3, batch=5)[0] == {"error": None, "warnings": []}
    assert outcome(out) == outcome(twin)


def test_another_number_of_processes_resumes_with_a_notice(data, out, twin):
    train(data, twin)
    train_in_ranks(2, data, out, all_crash)
    with pytest.warns(SeqsmithWarning, match="resuming with processes 1 instead of 2"):
        train(data, out)
    assert_same_to_rounding(out, twin)


def test_rank_0s_error_is_raised_in_every_rank(data, out):
    train(data, out)
    first, other = train_in_ranks(2, data, out, hidden=13)
    assert first == other
    assert first["error"].startswith("RunError: the run folder holds another run: --hidden was 12")


def first_is_stuck_when_the_other_fails(rank):
    """As in a sum over GPUs, which never returns if a peer has left it."""
    distributed._GRACE_SECONDS = 0.1
    if rank:
        return mock.patch.object(Stepper, "step", side_effect=Crash)
    return mock.patch.object(Stepper, "step", side_effect=lambda *_: threading.Event().wait())


def test_a_rank_that_is_stuck_is_ended_when_another_fails(data, out):
    train_in_ranks(2, data, out, first_is_stuck_when_the_other_fails, statuses=[1, 0])


def test_the_command_line_reports_once(data, out, twin):
    train(data, twin)
    with command(arguments(data, out, processes=2, quiet=False)) as process:
        shown = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 0
    assert [shown.count(text) for text in ("2 processes of 1 thread", "step 40  valid", "finished")] == [
        1,
        1,
        1,
    ]
    assert len(list((out / "tensorboard").iterdir())) == 1
    assert_same_to_rounding(out, twin)


def test_a_workers_error_reaches_the_caller(data, out):
    train(data, out)
    with pytest.raises(RunError, match="--hidden was 12"):
        train(data, out, hidden=13, processes=2)


@contextlib.contextmanager
def running(data, out, **changes):
    """The command and its workers, once they have made progress."""
    with command(arguments(data, out, **ENDLESS | changes)) as process:
        wait_for(lambda: len(checkpoints(out)) > 1 or process.poll())
        children = sorted(psutil.Process(process.pid).children(), key=lambda child: child.pid)
        workers = [child for child in children if "--multiprocessing-fork" in child.cmdline()]
        assert len(workers) == 2
        try:
            yield process, workers
        finally:
            for worker in filter(is_alive, workers):
                worker.kill()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("rank", "number", "message"),
    [
        (1, signal.SIGKILL, "training process 1 was killed by signal 9"),
        pytest.param(0, signal.SIGKILL, "training process 0 was killed by signal 9", marks=pytest.mark.slow),
        pytest.param(1, signal.SIGSTOP, "training process 1 stopped answering", marks=pytest.mark.slow),
    ],
)
def test_a_lost_worker_stops_all_within_a_minute(data, out, rank, number, message):
    with running(data, out) as (process, workers):
        workers[rank].send_signal(number)
        shown = process.communicate(timeout=60)[1]
        assert not any(map(is_alive, workers))
    assert process.returncode == 1
    assert shown.endswith(f"error: {message}, so all have stopped. Give the same command again to resume\n")
    assert "Traceback" not in shown


def test_a_killed_parent_leaves_no_orphans(data, out, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with running(data, out) as (process, workers):
        process.kill()
        wait_for(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_saves_then_stops_all(data, out, number):
    with running(data, out, quiet=False) as (process, workers):
        for target in [*workers, process] if number == signal.SIGINT else [process]:  # as a terminal does
            target.send_signal(number)
        shown = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 128 + number
    assert shown.endswith(f"saved at step {final_progress(out).step:,}; the same command resumes\n")


def test_workers_start_from_a_plain_script_whatever_the_folders_hold(data, out, tmp_path, monkeypatch):
    for name in ("tëmp files", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tëmp files"))
    (tmp_path / "here" / "pickle.py").write_text("raise SystemExit('taken for a module')")
    (tmp_path / "plain.py").write_text(
        f"import seqsmith; print('once'); seqsmith.train('lm', {str(data)!r}, out={str(out)!r}, "
        f"**{tiny(processes=2)!r})"
    )
    program = [sys.executable, tmp_path / "plain.py"]
    assert subprocess.check_output(program, cwd=tmp_path / "here", timeout=TIMEOUT) == b"once\n"
    assert final_progress(out).finished


def test_workers_start_from_the_worker_of_a_pool(data, out, tmp_path):
    (tmp_path / "sweep.py").write_text(
        "import multiprocessing, seqsmith\n"
        f"def trial(): seqsmith.train('lm', {str(data)!r}, out={str(out)!r}, **{tiny(processes=2)!r})\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.Pool(1) as pool: pool.apply(trial)"
    )
    subprocess.check_call([sys.executable, tmp_path / "sweep.py"], timeout=TIMEOUT)
    assert final_progress(out).finished


def test_workers_listen_on_loopback_alone_and_keep_the_job_private(data, out, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "of-a-cluster")
    with running(data, out) as (process, workers):
        sockets = [each for worker in workers for each in worker.net_connections()]
        assert {each.laddr.ip for each in sockets} in ({"127.0.0.1"}, {"::1"})
        assert not any(str(data) in str(worker.cmdline()) for worker in workers)
        process.kill()


def test_torchrun_restarts_a_run_whose_process_died(data, out, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (tmp_path / "dying.py").write_text(f"""
import os, time, seqsmith
from seqsmith.training.step import Stepper
attempt, real = (os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"]), Stepper.step
Stepper.step = lambda self, step, factor: (
    os._exit(1) if (*attempt, step) == ("0", "1", 27) else real(self, step, factor)
)
time.sleep(2 * (attempt == ("1", "1")))  # so that rank 0 looks for its address before it is renewed
seqsmith.train("lm", {str(data)!r}, out={str(out)!r}, **{tiny()!r})
""")
    launcher = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    program = [sys.executable, *launcher.split(), "--max-restarts=1", tmp_path / "dying.py"]
    subprocess.run(program, check=True, timeout=3 * TIMEOUT)
    assert final_progress(out).finished


@pytest.mark.slow
def test_two_torchrun_nodes_match_one_process(data, out, twin, tmp_path, monkeypatch):
    train(data, twin)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def node(rank, folder):
        launcher = f"-m torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 127.0.0.1"
        return command([*launcher.split(), f"--master-port={port}", *arguments(data, folder, quiet=False)])

    with node(0, out) as first, node(1, tmp_path / "elsewhere") as second:
        shown = [process.communicate(timeout=TIMEOUT)[1] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), shown
    assert [text.count("finished after 40 steps") for text in shown] == [1, 0]
    assert not (tmp_path / "elsewhere").exists()
    assert_same_to_rounding(out, twin)
