"""The native core under Clang's sanitizers: alone, and as the Python module under other tests."""

import os
import platform
import sys

import pytest
from native_builds import ROOT, compile_in, need, run, self_test_in

from seqsmith import _core

pytestmark = pytest.mark.slow

# The assertions check the indexes of vectors and spans, which may go wrong within an allocation.
MEMORY = (
    "-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -DSEQSMITH_POISON_BUFFERS"
)
THREADS = "-fsanitize=thread"

SUITES = ["native", "runtime", "seq2seq_runtime", "labelling_runtime", "fuzz/test_fuzz_models.py"]
# Python imports this at its start, so the processes that tests start get the same module.
SITE = """
import importlib.util
import sys

class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, {module!r}) if name == "seqsmith._core" else None

sys.meta_path.insert(0, Finder)
"""


def sanitized(flags):
    need("clang++")
    # Unoptimised: instrumenting the unrolled kernels takes minutes.
    return "CMAKE_CXX_COMPILER=clang++", f"CMAKE_CXX_FLAGS_RELEASE=-O0 -g1 {flags}"


@pytest.mark.parametrize("flags", [MEMORY, THREADS], ids=["memory", "threads"])
def test_the_self_test_is_clean(tmp_path, flags):
    assert run(self_test_in(tmp_path, *sanitized(flags))).split() == _core.supported_kernels()


@pytest.fixture(scope="module")
def with_sanitized_module(tmp_path_factory):
    """The environment of a Python that imports it."""
    if sys.platform != "linux":
        pytest.skip("the sanitizer is preloaded as on Linux")
    nanobind = pytest.importorskip("nanobind")
    folder = compile_in(
        tmp_path_factory.mktemp("module"),
        *sanitized(f"{MEMORY} -shared-libasan"),
        f"Python_EXECUTABLE={sys.executable}",
        f"nanobind_DIR={nanobind.cmake_dir()}",
        "CMAKE_STRIP=true",  # keeps the names for a report
    )
    module = str(next(folder.glob("_core*.so")))
    (folder / "sitecustomize.py").write_text(SITE.format(module=module))
    names = (f"libclang_rt.asan-{platform.machine()}.so", "libclang_rt.asan.so", "libstdc++.so")
    found = (run("clang++", f"-print-file-name={name}").strip() for name in names)
    environment = os.environ | {
        "PYTHONPATH": str(folder),
        # The sanitizer must come first, and must find the C++ library as it starts.
        "LD_PRELOAD": " ".join(filter(os.path.isabs, found)),
        "ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=1024",  # Python frees little at its exit
        "PYTHONMALLOC": "malloc",
    }
    imported = run(sys.executable, "-c", "from seqsmith import _core; print(_core.__file__)", env=environment)
    assert imported.strip() == module
    return environment


@pytest.mark.parametrize("suite", SUITES)
def test_the_module_is_clean(with_sanitized_module, suite):
    # A report goes straight to the descriptor, where pytest's usual capture would lose it with the process.
    run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--capture=sys",
        ROOT / "tests" / suite,
        env=with_sanitized_module,
    )
