import pytest
from serving_kit import MODELS, serving

import seqsmith


@pytest.fixture(scope="session")
def server(tmp_path_factory, random_model_file):
    """A real server with a model of every kind, and the usual limits."""
    folder = tmp_path_factory.mktemp("server")
    random_model_file("\nab", lines=True).write(folder / "lines.safetensors")
    (folder / "corpus.txt").write_text("a\nb\nab\nba\n")
    named = (f"{name}={path}" for name, path in MODELS.items())
    with serving(folder, *named, "lines.safetensors", "--novel", "lines=corpus.txt") as running:
        yield running


@pytest.fixture(scope="session")
def models():
    return {name: seqsmith.load(path) for name, path in MODELS.items()}
