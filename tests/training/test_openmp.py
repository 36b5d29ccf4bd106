"""Workers stop spinning while the machine is busy, and leave no thread behind."""

import math
import os
import queue
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import torch
from training_kit import outcome, train

from seqsmith.nn import openmp, ops

pytestmark = pytest.mark.skipif(not openmp._queued_seconds(), reason="the system does not tell who waits")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_threads_outnumber_the_cores_only_while_the_machine_is_busy(monkeypatch):
    looks, count = queue.Queue(), psutil.Process().num_threads
    monkeypatch.setattr(openmp, "_looks", lambda ended: iter(looks.get, None))
    before, team = count(), max(len(os.sched_getaffinity(0)), 2)
    with openmp.sharing_cores(2):
        try:
            for is_busy in (True, False, True):
                looks.put(is_busy)
                eventually(lambda is_busy=is_busy: count() == before + 1 + team * is_busy)
                eventually(lambda is_busy=is_busy: openmp.crowded.is_set() == is_busy)
        finally:
            looks.put(None)
    eventually(lambda: count() == before)


def test_a_program_on_the_same_core_is_noticed():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            working = SimpleNamespace(wait=lambda seconds: not sum(range(3_000_000)))
            looks = openmp._looks(working)
            assert any(next(looks) for _ in range(200))
        finally:
            other.kill()
            os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("size", [2049, 70_001, 99_999])
@pytest.mark.parametrize("operation", [ops.tanh, lambda values: values.lerp(values.flip(0) * 3, 0.013)])
def test_what_may_run_alone_rounds_alike_on_any_threads(torch_threads, operation, size):
    values, results = torch.randn(size, generator=torch.Generator().manual_seed(0)), []
    for threads in range(1, 9):
        torch_threads(threads)
        results.append(operation(values))
    assert all(torch.equal(own, results[0]) for own in results)


def test_sleeping_changes_no_result(data, out, twin, monkeypatch):
    for folder, most_queued in ((out, -1), (twin, math.inf)):
        monkeypatch.setattr(openmp, "_MOST_QUEUED", most_queued)
        train(data, folder, threads=2, batch=24, hidden=64, window=48, optimizer="muon")
    assert outcome(out) == outcome(twin)
