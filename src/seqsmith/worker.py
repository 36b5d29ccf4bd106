"""One of the processes of `--processes N`. It reads its job as one line of standard input."""

import json
import os
import sys
import threading
from pathlib import Path

from seqsmith.errors import SeqsmithError
from seqsmith.job import Job, Place
from seqsmith.terminal import show_warnings_plainly


def _die_with_parent() -> None:
    # The pipe closes when the parent is gone, however it went. Whatever was saved is whole.
    os.read(0, 1)
    os._exit(1)


def main(folder: Path, rank: int, size: int) -> int:
    show_warnings_plainly()
    try:
        job = Job.from_json(sys.stdin.readline())
        threading.Thread(target=_die_with_parent, daemon=True).start()
        from seqsmith.tasks import run

        run(job, Place(rank, size, rank, size, (folder / "meeting").as_uri()))
    except SeqsmithError as error:
        (folder / f"error-{rank:04d}.json").write_text(json.dumps([type(error).__name__, str(error)]))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
