from pathlib import Path

import pytest
from pairs_kit import write_images


@pytest.fixture(scope="session")
def images(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_images(tmp_path_factory.mktemp("images"), 40)


@pytest.fixture(autouse=True)
def _one_thread(torch_threads):
    pass
