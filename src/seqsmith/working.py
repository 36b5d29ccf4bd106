"""A worker's side of `processes`: taking its orders, ending with its parent, and reporting an error."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seqsmith.errors import SeqsmithError
from seqsmith.job import Place
from seqsmith.terminal import show_warnings_plainly, tell

# The first error of any worker, in the folder that they share.
REPORT_NAME = "error.json"


def take_orders() -> str:
    show_warnings_plainly()
    signal.signal(signal.SIGINT, _interrupt_once)
    line = sys.stdin.readline()
    if not line.endswith("\n"):  # the parent is gone already
        sys.exit(1)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    return line


def work(folder: Path, rank: int, size: int, train: Callable[[Place], object]) -> int:
    """Returns the exit status."""
    try:
        train(Place(rank, size, rank, size, (folder / "meeting").as_uri()))
    except SeqsmithError as error:
        try:
            _report(error, folder)
        except OSError:  # the disk that is full may be this folder's too
            tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return 130
    return 0


def _die_with_parent() -> None:
    # The pipe closes when the parent is gone, however it went. Whatever was saved is whole.
    os.read(0, 1)
    os._exit(1)


def _interrupt_once(*_: object) -> None:
    # Ctrl-C comes twice: from the terminal, and forwarded by the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _report(error: SeqsmithError, folder: Path) -> None:
    own = folder / f"{os.getpid()}.json"
    own.write_text(json.dumps([type(error).__name__, str(error)]))
    with suppress(FileExistsError):  # the first error is the cause of the others
        (folder / REPORT_NAME).hardlink_to(own)
