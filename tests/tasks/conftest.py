from pathlib import Path

import pytest
from labels_kit import LEARNING, examples, run, write_data


@pytest.fixture(scope="session")
def learnt(tmp_path_factory):
    """Gives the run folder of an encoder's task that has learnt its toy rule from the command line."""
    folder = tmp_path_factory.mktemp("learnt")

    def get(task: str) -> Path:
        if not (folder / task).exists():
            data = write_data(folder / f"{task}.txt", task, examples(task, 300))
            run("train", task, data, "--out", folder / task, **LEARNING)
        return folder / task

    return get
