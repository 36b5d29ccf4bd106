"""Builds self_test.cpp, and runs it where Python cannot go: on emulated processors and under sanitizers."""

import functools
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from seqsmith import _core

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ARM_COMPILER = "aarch64-linux-gnu-g++"
FOR_ARM = (
    "CMAKE_SYSTEM_NAME=Linux",
    "CMAKE_SYSTEM_PROCESSOR=aarch64",
    f"CMAKE_CXX_COMPILER={ARM_COMPILER}",
    "CMAKE_EXE_LINKER_FLAGS=-static",
)
SANITIZED = (
    "CMAKE_CXX_COMPILER=clang++",
    # Unoptimised: instrumenting the unrolled kernels takes minutes.
    "CMAKE_CXX_FLAGS_RELEASE=-O0 -fsanitize=address,undefined -fno-sanitize-recover=all",
)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    need("cmake")

    @functools.cache
    def build_with(*definitions):
        folder = tmp_path_factory.mktemp("self-test")
        common = ("SEQSMITH_SELF_TEST=ON", "SEQSMITH_WERROR=ON", "CMAKE_BUILD_TYPE=Release")
        run("cmake", "-S", ROOT, "-B", folder, *(f"-D{text}" for text in common + definitions))
        run("cmake", "--build", folder)
        return folder / "self_test"

    return build_with


@pytest.mark.parametrize(("cpu", "tables"), [("cortex-a53", "portable"), ("neoverse-n1", "neon portable")])
def test_arm_with_and_without_dot_product(build, cpu, tables):
    need(ARM_COMPILER, "qemu-aarch64")
    assert run("qemu-aarch64", "-cpu", cpu, build(*FOR_ARM)).split() == tables.split()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize(("cpu", "tables"), [("Nehalem", "portable"), ("Haswell", "avx2 portable")])
def test_no_newer_instruction_reaches_an_older_x86(build, cpu, tables):
    need("qemu-x86_64")
    assert run("qemu-x86_64", "-cpu", cpu, build()).split() == tables.split()


def test_no_bad_memory_access_or_undefined_behaviour(build):
    need("clang++")
    assert run(build(*SANITIZED)).split() == _core.supported_kernels()
