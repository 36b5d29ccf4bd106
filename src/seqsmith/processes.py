"""`--processes N`: starts the workers on this machine, and stops them all if one dies."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from seqsmith import errors
from seqsmith.errors import SeqsmithError, TrainingError
from seqsmith.interrupts import Interrupts
from seqsmith.job import Job
from seqsmith.working import REPORT_NAME

# Once one worker has left, the others get this long to leave by themselves.
_GRACE_SECONDS = 10


def run_in_processes(job: Job, count: int) -> None:
    def command(folder: str, rank: int) -> list[str]:
        # -P: a folder or file of the user's must not be taken for one of our modules.
        return [sys.executable, "-P", "-m", "seqsmith.worker", folder, str(rank), str(count)]

    run_workers(count, command, lambda folder, rank: job.to_json())


def run_workers(
    count: int,
    command: Callable[[str, int], list[str]],
    orders: Callable[[str, int], str],
    variables: Mapping[str, str] = {},
    directory: Path | None = None,
) -> None:
    """`command` and `orders` take the shared folder and a rank. Orders are one line of standard input."""
    workers: list[subprocess.Popen[bytes]] = []

    def forward(number: int) -> None:
        for worker in workers:
            worker.send_signal(number)

    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, **os.environ, **variables}
    with tempfile.TemporaryDirectory(prefix="seqsmith-") as folder, Interrupts(forward) as interrupts:
        try:
            for rank in range(count):
                workers.append(
                    subprocess.Popen(
                        command(folder, rank), stdin=subprocess.PIPE, env=environment, cwd=directory
                    )
                )
            for rank, worker in enumerate(workers):
                assert worker.stdin
                with suppress(BrokenPipeError):  # it has died, which is reported below
                    worker.stdin.write(orders(folder, rank).encode() + b"\n")
                    worker.stdin.flush()
            codes = _wait(workers)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
        report = Path(folder, REPORT_NAME)
        error = errors.rebuild(*json.loads(report.read_bytes())) if report.exists() else None

    if not any(codes.values()) and len(codes) == count:
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        if interrupts.received == number or 128 + number in codes.values():
            interrupts.leave(number)
    raise _failure(codes, count, error)


def _failure(codes: dict[int, int], count: int, reported: SeqsmithError | None) -> SeqsmithError:
    """The cause, rather than what the other workers made of it."""
    if killed := [rank for rank, code in codes.items() if code < 0]:
        cause = f"{killed[0]} was killed by signal {-codes[killed[0]]}"
    elif reported:
        return reported
    elif silent := [rank for rank in range(count) if rank not in codes]:
        cause = f"{silent[0]} stopped answering"
    else:
        cause = next(f"{rank} stopped with status {code}" for rank, code in codes.items() if code)
    return TrainingError(
        f"training process {cause}, so all have stopped. Give the same command again to resume"
    )


def _wait(workers: list[subprocess.Popen[bytes]]) -> dict[int, int]:
    """Exit statuses by rank, in the order of leaving."""
    codes: dict[int, int] = {}
    deadline = float("inf")
    while len(codes) < len(workers) and time.monotonic() < deadline:
        time.sleep(0.05)
        codes |= {rank: worker.returncode for rank, worker in enumerate(workers) if worker.poll() is not None}
        if codes:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    return codes
