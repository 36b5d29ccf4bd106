"""The native core under Clang's sanitizers: alone, fuzzed, and as the Python module under other tests."""

import functools
import os
import platform
import re
import subprocess
import sys

import nanobind
import pytest
from embedding_kit import MODELS, RELEASED
from native_builds import ROOT, compile_in, need, programs_in, run
from random_labellers import ODD_TEXTS

from seqsmith import _core

pytestmark = pytest.mark.slow

# The assertions check the indexes of vectors and spans, which may go wrong within an allocation.
MEMORY = (
    "-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -DSEQSMITH_POISON_BUFFERS"
)
FUZZING = f"{MEMORY} -fsanitize=fuzzer-no-link"
THREADS = "-fsanitize=thread"
FUZZ_RUNS = int(os.environ.get("SEQSMITH_FUZZ_ROUNDS", 3000))

_INFERENCE = [
    f"lm/test_{name}" for name in ("generation", "novelty", "patterns", "pieces", "scores", "state")
]
_INFERENCE += [f"seq2seq/test_{name}" for name in ("native_networks", "predictions", "refusals", "search")]
_INFERENCE += [f"encoder/test_{name}" for name in ("chains", "crf", "native_networks", "pooled", "refusals")]
_INFERENCE += ["tagger/test_raw_text", "classifier/test_ngrams", "ranker/test_faq", "pretrained/test_network"]
SUITES = ["native", *(f"tasks/{name}.py" for name in _INFERENCE), "fuzz/test_fuzz_models.py"]
# The sanitizer ends a process that asks for too much memory, and holds on to memory that was freed.
UNSUITED = ["test_impossible_sizes_raise", "test_memory_stays_level_over_ten_million_characters"]
# Python imports this at its start, so the Pythons that tests start get the same module. Other programs get
# no sanitizer: it cannot run under a limit on their address space.
SITE = """
import importlib.util
import os
import sys

if os.environ.pop("LD_PRELOAD", None) != {libraries!r}:
    os.execve(sys.executable, sys.orig_argv, os.environ | {{"LD_PRELOAD": {libraries!r}}})

class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, {module!r}) if name == "seqsmith._core" else None

sys.meta_path.insert(0, Finder)
"""


def sanitized(flags):
    need("clang++")
    # Unoptimised: instrumenting the unrolled kernels takes minutes.
    return "CMAKE_CXX_COMPILER=clang++", "CMAKE_BUILD_TYPE=Debug", f"CMAKE_CXX_FLAGS_DEBUG=-O0 -g1 {flags}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return functools.cache(
        lambda flags: programs_in(tmp_path_factory.mktemp("build"), *sanitized(flags), targets=["all"])
    )


every_sanitizer = pytest.mark.parametrize("flags", [FUZZING, THREADS], ids=["memory", "threads"])


@every_sanitizer
def test_the_self_test_is_clean(built, flags):
    assert run(built(flags) / "self_test").split() == _core.supported_kernels()


@every_sanitizer
def test_threads_share_every_kind_of_model(built, flags):
    assert run(built(flags) / "shared_model", *MODELS).splitlines() == list(map(str, MODELS))


def fuzz(program, seeds, folder, *flags):
    """A failing input is kept in the folder, and the output names it."""
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (folder / "corpus" / str(number)).write_bytes(seed)
    command = [
        program,
        "corpus",
        "-seed=1",
        f"-runs={FUZZ_RUNS}",
        "-malloc_limit_mb=64",
        "-rss_limit_mb=0",  # its measure is a peak, which it inherits from the process of the tests
        "-timeout=60",
        *flags,
    ]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"MODELS": str(RELEASED)}, capture_output=True
    )
    assert (done.returncode, b"Done " in done.stderr) == (0, True), done.stderr[-5000:].decode(
        errors="replace"
    )


def test_no_model_file_does_harm(built, tmp_path):
    def unsealed(content):
        """With no checksum to stop a change, and as fuzz_model.cpp takes it."""
        end = 8 + int.from_bytes(content[:8], "little")
        return re.sub(rb'\\"checksum\\": \d+, ', b"", content[8:end]) + b"\n" + content[end:]

    contents = [path.read_bytes() for path in MODELS]
    assert all(b"checksum" not in unsealed(content) for content in contents)
    fuzz(built(FUZZING) / "fuzz_model", [*map(unsealed, contents), contents[0]], tmp_path)


def test_no_text_does_harm(built, tmp_path):
    texts = [
        *ODD_TEXTS[:40],
        "ΑΣ'Σ ǅ क्षि a\u0323\u0307 \u2581",
        r"\ud800 \udc80\n",
        '{"n_best": 2, "candidates": ["a"]}',
    ]
    seeds = [bytes([number]) + text.encode(errors="replace") for number, text in enumerate(texts * 3)]
    fuzz(built(FUZZING) / "fuzz_text", seeds, tmp_path, "-max_len=96")


@pytest.fixture(scope="module")
def with_sanitized_module(tmp_path_factory):
    """The environment of a Python that imports it."""
    if sys.platform != "linux":
        pytest.skip("the sanitizer is preloaded as on Linux")
    folder = compile_in(
        tmp_path_factory.mktemp("module"),
        *sanitized(f"{MEMORY} -shared-libasan"),
        f"Python_EXECUTABLE={sys.executable}",
        f"nanobind_DIR={nanobind.cmake_dir()}",
    )
    module = str(next(folder.glob("_core*.so")))
    # The sanitizer must come first, and must find the C++ library as it starts.
    names = (f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so", "libstdc++.so")
    found = (run("clang++", f"-print-file-name={name}").strip() for name in names)
    libraries = " ".join(filter(os.path.isabs, found))
    (folder / "sitecustomize.py").write_text(SITE.format(module=module, libraries=libraries))
    environment = os.environ | {
        "PYTHONPATH": str(folder),
        "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=1024",  # Python frees little at its exit
        "PYTHONMALLOC": "malloc",
    }
    imported = run(sys.executable, "-c", "from seqsmith import _core; print(_core.__file__)", env=environment)
    assert imported.strip() == module
    return environment


@pytest.mark.parametrize("suite", SUITES)
def test_the_module_is_clean(with_sanitized_module, suite):
    # A report goes straight to the descriptor, where pytest's usual capture would lose it with the process.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-k", f"not ({' or '.join(UNSUITED)})"]
    run(*command, ROOT / "tests" / suite, env=with_sanitized_module)
