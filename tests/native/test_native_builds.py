"""Builds self_test/, and runs it where Python cannot go: on emulated processors."""

import functools
import platform

import pytest
from native_builds import need, programs_in, run

pytestmark = pytest.mark.slow

ARM_COMPILER = "aarch64-linux-gnu-g++"
FOR_ARM = (
    "CMAKE_SYSTEM_NAME=Linux",
    "CMAKE_SYSTEM_PROCESSOR=aarch64",
    f"CMAKE_CXX_COMPILER={ARM_COMPILER}",
    "CMAKE_EXE_LINKER_FLAGS=-static",
)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return functools.cache(
        lambda *definitions: programs_in(tmp_path_factory.mktemp("build"), *definitions) / "self_test"
    )


@pytest.mark.parametrize(("cpu", "tables"), [("cortex-a53", "portable"), ("neoverse-n1", "neon portable")])
def test_arm_with_and_without_dot_product(build, cpu, tables):
    need(ARM_COMPILER, "qemu-aarch64")
    assert run("qemu-aarch64", "-cpu", cpu, build(*FOR_ARM)).split() == tables.split()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86-64")
@pytest.mark.parametrize(("cpu", "tables"), [("Nehalem", "portable"), ("Haswell", "avx2 portable")])
def test_no_newer_instruction_reaches_an_older_x86(build, cpu, tables):
    need("qemu-x86_64")
    assert run("qemu-x86_64", "-cpu", cpu, build()).split() == tables.split()
