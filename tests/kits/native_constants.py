"""The bounds of the native core, read from its source."""

import re
from pathlib import Path

NATIVE = Path(__file__).parents[2] / "native"


def native_constant(file, name):
    source = (NATIVE / file).read_text("utf-8")
    ((number, shift),) = re.findall(rf"constexpr [^;]*\b{name} = ([\de]+)f?(?: << (\d+))?[,;]", source)
    return int(float(number)) << int(shift or 0)
