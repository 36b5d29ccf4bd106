import pytest


@pytest.fixture(autouse=True)
def _one_thread(torch_threads):
    pass
