"""Builds the native core in other ways than the installed one."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from seqsmith.machine import usable_cores

ROOT = Path(__file__).parents[2]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_in(folder, *definitions, targets=("all",)):
    common = ("SEQSMITH_WERROR=ON", "CMAKE_BUILD_TYPE=Release")
    cmake = (sys.executable, "-m", "cmake")
    run(*cmake, "-S", ROOT, "-B", folder, *(f"-D{text}" for text in common + definitions))
    run(*cmake, "--build", folder, "--parallel", str(usable_cores()), "--target", *targets)
    return folder


def programs_in(folder, *definitions, targets=("self_test",)):
    """The folder of those of tests/native/CMakeLists.txt."""
    return compile_in(folder, "SEQSMITH_BUILD=tests", *definitions, targets=targets) / "tests" / "native"
