import pytest
from browser_fixtures import chromium, visit  # noqa: F401
from embedding_kit import MODELS, make, write_tagger
from native_builds import ROOT


@pytest.fixture(scope="session")
def installed():
    """The folder of `make c`."""
    make("c")
    return ROOT / "build" / "c"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return [*MODELS, write_tagger(tmp_path_factory.mktemp("model") / "entities.safetensors")]
