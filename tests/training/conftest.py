from pathlib import Path

import pytest

pytest.register_assert_rewrite("training_kit")

from training_kit import prose  # noqa: E402


@pytest.fixture(scope="session")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("data") / "prose.txt"
    path.write_text(prose())
    return path


@pytest.fixture(autouse=True)
def _one_thread(torch_threads):
    pass
