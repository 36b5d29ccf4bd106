"""A kill or a full disk at each and every write of a run."""

import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
from training_kit import fork, outcome, status, train

import seqsmith
from seqsmith.errors import StorageError
from seqsmith.files import write_atomically

# The last step has a checkpoint before it is logged and validated, which a resumed run does again.
SETTINGS = {"dropout": 0.3, "steps": 6, "valid_every": 4, "log_every": 4, "checkpoint_every": 3, "keep": 1}
REPORTED, SURVIVED = 7, 8


def train_with_fault(fault: str, number: int, data: Path, out: Path, settings: dict) -> None:
    """In a child process: the fault strikes at the run's `number`th change to the file system."""
    changes, struck = itertools.count(), []

    def watch(event: str, args: tuple) -> None:
        appends = event == "open" and args[1] is not None and "a" in args[1]
        creates = event in ("os.rename", "os.mkdir") or (event == "open" and args[2] & os.O_CREAT)
        ours = (
            creates
            and str(args[0]).startswith(str(out))
            and not (event == "os.mkdir" and Path(args[0]).exists())
        )
        removes = (
            fault == "kill" and event in ("os.remove", "os.rmdir") and not str(args[0]).endswith(".partial")
        )
        if not (ours or removes) or next(changes) != number:
            return
        struck.append(str(args[0]))
        if appends:
            with Path(args[0]).open("ab") as file:
                file.write(b'{"step": 1')
        if event == "os.rename":
            os.truncate(args[0], Path(args[0]).stat().st_size // 2)
        if fault == "kill":
            signal.raise_signal(signal.SIGKILL)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
    try:
        train(data, out, **settings)
    except StorageError as error:
        sys.exit(REPORTED if os.strerror(errno.ENOSPC) in str(error) and str(out) in str(error) else 1)
    if struck:
        sys.exit(SURVIVED if "report.html" in struck[0] else 1)


@pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")
@pytest.mark.parametrize(
    ("fault", "earlier", "changes"),
    [
        pytest.param("kill", None, {}, id="kill"),
        pytest.param("full", None, {}, id="full disk"),
        pytest.param("kill", {}, {"steps": 9}, id="kill under a larger budget"),
        pytest.param("kill", {"hidden": 5}, {"restart": True}, id="kill in a restart"),
        pytest.param("full", {}, {"steps": 9}, id="full disk under a larger budget", marks=pytest.mark.slow),
    ],
)
def test_no_write_loses_anything(data, out, twin, tmp_path, fault, earlier, changes):
    start, settings = tmp_path / "start", SETTINGS | changes
    start.mkdir()
    if earlier is not None:
        train(data, start, **SETTINGS | earlier)
    shutil.copytree(start, twin)
    train(data, twin, **settings)
    for number in itertools.count():
        shutil.copytree(start, out)
        code = status(fork(train_with_fault, fault, number, data, out, settings))
        if code == 0:
            break
        assert code in ([-signal.SIGKILL] if fault == "kill" else [REPORTED, SURVIVED]), number
        for path in out.rglob("*.safetensors"):
            seqsmith.load(path)
        train(data, out, **settings)
        assert outcome(out) == outcome(twin), number
        assert not list(out.rglob("*.partial"))
        assert 'data-state="finished"' in (out / "report.html").read_text(), number
        shutil.rmtree(out)
    assert number > 20


def test_a_write_that_fails_as_it_syncs_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with (
        mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left")),
        pytest.raises(StorageError, match="No space left"),
    ):
        write_atomically(path, b"new")
    assert [item.read_bytes() for item in tmp_path.iterdir()] == [b"old"]
