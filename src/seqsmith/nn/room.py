"""Refuses a network that is too large for the machine, before any of it is built."""

import math

from seqsmith.errors import SettingError
from seqsmith.limits import require_memory
from seqsmith.runtime.common import Shapes

# The weight, its gradient and a copy to save; an optimiser adds more. For a GPU too, the host holds copies.
BYTES_A_PARAMETER = 12


def require_room(shapes: Shapes) -> None:
    count = sum(map(math.prod, shapes.values()))
    require_memory(
        BYTES_A_PARAMETER * count,
        f"a network of {count:,} parameters",
        "Lower --hidden, --embedding or --layers, or use fewer symbols, features or labels",
        SettingError,
    )
