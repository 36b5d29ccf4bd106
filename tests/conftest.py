"""What all tests share: instruction sets, threads, small models and the command line."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seqsmith import _core
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.lm.counting import count_ngrams
from seqsmith.tasks.lm.settings import GenerationSettings
from seqsmith.tasks.lm.spec import Architecture, LanguageModelSpec

pytest.register_assert_rewrite(*(path.stem for path in Path(__file__).with_name("kits").glob("*.py")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=_core.supported_kernels())
def instruction_set(request):
    """Runs the test once for each table of kernels that this processor supports."""
    from seqsmith.machine import select_kernels

    select_kernels()  # acts once, and would otherwise undo the choice below
    before = _core.active_kernels()
    _core.activate_kernels(request.param)
    yield request.param
    _core.activate_kernels(before)


@pytest.fixture
def torch_threads():
    """Starts the test on one PyTorch thread, and gives it the function that sets more."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def random_model_file():
    """Makes a language model whose random weights are large enough for every one of them to matter."""
    from ngram_kit import sample_of

    def make(symbols="\n abcdefgé", *, lines=False, **changes):
        vocabulary = symbols if isinstance(symbols, Vocabulary) else Vocabulary.from_symbols("char", symbols)
        usual = {"arch": "lstm", "hidden": 19, "layers": 1, "embedding": 7, "tie": False, "ngrams": 3}
        architecture = Architecture(**usual | changes)
        generator = np.random.default_rng(0)
        tensors = {
            name: generator.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
            for name, shape in architecture.shapes(len(vocabulary)).items()
        }
        if architecture.ngrams:
            # Each symbol's chance depends on the one before, so that the counts differ widely.
            text = generator.geometric(0.35, 20_000).cumsum() % len(vocabulary)
            tensors |= count_ngrams(sample_of(text), architecture.ngrams, len(vocabulary)).to_tensors()
        spec = LanguageModelSpec(architecture, vocabulary, lines, vocabulary.newline, GenerationSettings())
        return ModelFile(spec.to_header(), tensors)

    return make


@pytest.fixture
def command_line(tmp_path):
    """Runs `seqsmith` in the test's folder, and checks its exit status."""

    def run(*arguments, stdin=b"", status=0, environment=None):
        done = subprocess.run(
            [sys.executable, "-m", "seqsmith", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | (environment or {}),
            timeout=300,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def twin(tmp_path):
    """A second run folder, for the run to compare with."""
    return tmp_path / "twin"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A language model's toy corpus."""
    from training_kit import prose

    path = tmp_path_factory.mktemp("data") / "prose.txt"
    path.write_text(prose())
    return path
