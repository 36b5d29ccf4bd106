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


def compile_in(folder, *definitions):
    common = ("SEQSMITH_WERROR=ON", "CMAKE_BUILD_TYPE=Release")
    cmake = (sys.executable, "-m", "cmake")
    run(*cmake, "-S", ROOT, "-B", folder, *(f"-D{text}" for text in common + definitions))
    run(*cmake, "--build", folder, "--parallel", str(usable_cores()))
    return folder


def self_test_in(folder, *definitions):
    return compile_in(folder, "SEQSMITH_SELF_TEST=ON", *definitions) / "self_test"
