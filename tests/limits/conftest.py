import os
import subprocess
import sys

import pytest


@pytest.fixture
def capped(tmp_path):
    """Runs `seqsmith` on one thread with so many megabytes, and checks its exit status."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")

    def run(*arguments, stdin="", status=0, megabytes=500, kind="DATA"):
        program = (
            f"import resource; resource.setrlimit(resource.RLIMIT_{kind}, ({megabytes * 10**6},) * 2)\n"
            "from seqsmith.cli import main; main()"
        )
        done = subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            timeout=300,
        )
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run
