"""However it is damaged, a model or a run gives results or a SeqsmithError. See model_fuzzer.py.

SEQSMITH_FUZZ_ROUNDS sets a longer run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROUNDS = int(os.environ.get("SEQSMITH_FUZZ_ROUNDS", "150"))


# Each gets rounds in keeping with its speed.
@pytest.mark.parametrize(("target", "share"), [("loading", 6), ("fine-tuning", 0.3), ("resuming", 0.6)])
def test_damage_ends_in_results_or_a_refusal(tmp_path, target, share):
    rounds, program = round(share * ROUNDS), Path(__file__).with_name("model_fuzzer.py")
    done = subprocess.run(
        [sys.executable, program, target, "0", str(rounds), tmp_path], capture_output=True, text=True
    )
    latest = tmp_path / "round"
    assert done.returncode == 0, f"{latest.exists() and latest.read_text()}\n{done.stderr[-6000:]}"
    *failures, outcomes = done.stdout.splitlines()
    assert not failures, "\n".join(failures[:20])
    # Damage that was always refused would try nothing behind the first check.
    assert min(json.loads(outcomes)[outcome] for outcome in ("used", "refused")) >= rounds // 10
