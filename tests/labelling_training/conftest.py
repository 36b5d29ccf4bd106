import sys
from pathlib import Path

import pytest

# The trainer's own tests have the tools that look into a run folder and imitate a GPU.
sys.path.append(str(Path(__file__).parents[1] / "training"))
pytest.register_assert_rewrite("training_kit", "labels_kit")

from labels_kit import LEARNING, examples, run, write_data  # noqa: E402


@pytest.fixture(scope="session")
def learnt(tmp_path_factory):
    """Gives the run folder of a task that has learnt its toy rule from the command line."""
    folder = tmp_path_factory.mktemp("learnt")

    def get(task: str) -> Path:
        if not (folder / task).exists():
            data = write_data(folder / f"{task}.txt", task, examples(task, 300))
            run("train", task, data, "--out", folder / task, **LEARNING)
        return folder / task

    return get


@pytest.fixture(autouse=True)
def _one_thread(torch_threads):
    pass
