import sys
from pathlib import Path

import pytest

# The trainer's own tests have the tools that look into a run folder and imitate a GPU.
sys.path.append(str(Path(__file__).parents[1] / "training"))
pytest.register_assert_rewrite("training_kit", "pairs_kit")

from pairs_kit import write_images  # noqa: E402


@pytest.fixture(scope="session")
def images(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_images(tmp_path_factory.mktemp("images"), 40)


@pytest.fixture(autouse=True)
def _one_thread(torch_threads):
    pass
