"""One of the processes of `--processes N`. It reads its job as one line of standard input."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from seqsmith.errors import SeqsmithError
from seqsmith.job import Job, Place
from seqsmith.processes import REPORT_NAME
from seqsmith.terminal import show_warnings_plainly, tell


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


def main(folder: Path, rank: int, size: int) -> int:
    show_warnings_plainly()
    try:
        signal.signal(signal.SIGINT, _interrupt_once)
        line = sys.stdin.readline()
        if not line.endswith("\n"):  # the parent is gone already
            return 1
        job = Job.from_json(line)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        from seqsmith.tasks import run

        run(job, Place(rank, size, rank, size, (folder / "meeting").as_uri()))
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


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
