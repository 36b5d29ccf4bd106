"""A classifier's settings."""

import math
from dataclasses import dataclass

from seqsmith.data.labels import Spellings
from seqsmith.data.streams import from_argument
from seqsmith.errors import SettingError
from seqsmith.settings import AUTO, setting
from seqsmith.tasks.encoder.settings import (
    _COLUMN,
    _DROP,
    _SPELLINGS,
    PooledSettings,
)


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(PooledSettings):
    text_column: str | None = setting(None, f"The texts' {_COLUMN}")
    label_spellings: Spellings = setting("auto", _SPELLINGS, free=True)
    drop_labels: bool = setting(False, _DROP)
    class_weights: str | None = setting(
        None, "balanced, to make all labels count alike; or weights, such as spam=5,ham=1."
    )
    label_smoothing: float = setting(
        AUTO, "Share of each target that is spread over all labels.", least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.named_weights()
        if not self.from_:
            self._refuse("--from", "drop_labels")

    def named_weights(self) -> dict[str, float]:
        weights = {}
        for part in self.class_weights.split(",") if self.class_weights not in (None, "balanced") else ():
            label, _, number = from_argument(part).rpartition("=")
            try:
                weights[label.strip()] = weight = float(number)
            except ValueError:
                weight = math.nan
            if not label.strip() or not 0 < weight < math.inf:
                raise SettingError(
                    "--class-weights must be balanced, or labels with weights above 0 such as spam=5,ham=1, "
                    f"not {part!r}"
                )
        return weights
