"""Writes a seqsmith-runtime wheel beside each seqsmith wheel that is named.

Only the metadata differs, so nothing is compiled again. pyproject.toml names the dependencies that become
optional.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "pyproject.toml"


def runtime_metadata(full: str) -> str:
    runtime = tomllib.loads(PROJECT.read_text("utf-8"))["tool"]["seqsmith-runtime"]
    header, _, readme = full.partition("\n\n")
    lines, optional = [], []
    for line in header.split("\n"):
        field, _, value = line.partition(": ")
        if field == "Name":
            lines.append("Name: seqsmith-runtime")
        elif field == "Summary":
            lines.append(f"Summary: {runtime['description']}")
        elif field == "Provides-Extra" or (field == "Requires-Dist" and "extra ==" in value):
            continue
        elif field == "Requires-Dist" and re.split(r"[^\w.-]", value)[0] in runtime["training-only"]:
            optional.append(f'{line}; extra == "train"')
        else:
            lines.append(line)
    if len(optional) != len(runtime["training-only"]):
        sys.exit(f"the wheel does not depend on each of {runtime['training-only']}; build it again")
    return "\n".join([*lines, "Provides-Extra: train", *optional, "", readme])


def convert(wheel: Path) -> None:
    tool = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*tool, "unpack", "--dest", scratch, wheel], check=True)
        (info,) = Path(scratch).glob("*/seqsmith-*.dist-info")
        metadata = info / "METADATA"
        metadata.write_bytes(runtime_metadata(metadata.read_text("utf-8")).encode())
        info.rename(info.with_name(info.name.replace("seqsmith", "seqsmith_runtime")))
        subprocess.run([*tool, "pack", "--dest-dir", wheel.parent, info.parent], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    for path in parser.parse_args().wheels:
        convert(path)
