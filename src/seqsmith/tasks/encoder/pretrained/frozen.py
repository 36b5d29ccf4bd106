"""The frozen layers of a run, and its examples as the tuned layers read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqsmith import modelfile
from seqsmith.data.scratch import batched
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.encoder.pretrained.network import Array, Engine, Stack, padded
from seqsmith.tasks.encoder.pretrained.spec import PREFIX, PretrainedSpec
from seqsmith.tasks.model import Longs

_WINDOWS_AT_ONCE = 1024


class Pieces:
    """A window for each row: the first of a text, or all of a sentence."""

    frozen: Stack

    def __init__(self, spec: PretrainedSpec, inputs: Sequence[Any], *, are_tokens: bool) -> None:
        self.windows: list[Array] = []
        self._firsts: list[Array] = []  # of each token, in its window
        self.cut = 0  # texts that have further windows
        for part in batched(inputs):
            found = spec.of_tokens(part) if are_tokens else spec.of_texts(part)
            windows = found.parts()
            if are_tokens:
                starts = found.lengths.cumsum() - found.lengths
                places = np.split(found.places, np.cumsum(list(map(len, part)))[:-1])
                self._firsts += [own - start for own, start in zip(places, starts, strict=True)]
            else:
                _, rows, counts = np.unique(found.places, return_index=True, return_counts=True)
                windows, self.cut = [windows[row] for row in rows], self.cut + int((counts > 1).sum())
            self.windows += windows
        self._tokens = np.array(list(map(len, self._firsts)))
        self.lengths: Longs = np.array(list(map(len, self.windows)), np.int64)

    def states(self, rows: Longs) -> list[Array]:
        return self.frozen.states([self.windows[row] for row in rows])

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        arrays = {
            "states": padded(self.states(rows), self.lengths[pad_as].max(), np.float16),
            "pieces": self.lengths[rows],
        }
        if self._firsts:
            arrays["firsts"] = padded(
                [self._firsts[row] for row in rows], self._tokens[pad_as].max(), np.int64
            )
        return arrays


class Frozen:
    """The layers that a run leaves as they are. Each window passes them once."""

    def __init__(
        self, spec: PretrainedSpec, tensors: modelfile.Arrays, tuned: int, device: torch.device
    ) -> None:
        self._spec, self._device, self._untuned = spec, device, tensors
        self._depths = range(spec.layers - tuned, spec.layers)
        self.stack = Stack(spec, tensors.__getitem__, range(spec.layers - tuned), device)
        changing = {name for depth in self._depths for name in spec.layer_shapes(depth)}
        self.tensors = {name: tensors[name] for name in spec.shapes() if name not in changing}
        self._latest: tuple[Array, Stack] | None = None

    def read(self, pieces: Pieces, rows: Longs) -> None:
        """Before the first step, and so in the same batches when a run resumes."""
        pieces.frozen = self.stack
        for part in batched(rows, _WINDOWS_AT_ONCE):
            pieces.states(np.array(part))

    def vectors(self, windows: Sequence[Array]) -> Tensor:
        """[windows, hidden], of the encoder before any tuning."""
        top, found = self._top(self._untuned), [torch.zeros(0, self._spec.hidden)]
        for part in batched(windows, _WINDOWS_AT_ONCE):
            states = top.computed(part)
            sums = np.stack([own[0] if self._spec.pool == "first" else own.sum(axis=0) for own in states])
            found.append(F.normalize(torch.from_numpy(sums), dim=1))
        return torch.cat(found)

    def opened(self, kind: Any, model: modelfile.ModelFile, threads: int) -> Any:
        """With only its tuned layers left to compute. Its `file` lacks the layers, so never save it."""
        # A validation opens the same arrays several times, and the next one has new arrays.
        mark = model.tensors[f"{PREFIX}layers.{self._spec.layers - 1}.norm.bias"]
        if not self._latest or self._latest[0] is not mark:
            self._latest = mark, self._top(model.tensors)
        hollow = modelfile.ModelFile(
            {**model.header, "pretrained": {**model.header["pretrained"], "layers": 0}},
            {name: own for name, own in model.tensors.items() if not name.startswith(f"{PREFIX}layers.")},
        )
        return kind(hollow, threads=threads).with_engine(Engine(self._latest[1].states))

    def _top(self, tensors: modelfile.Arrays) -> Stack:
        return Stack(self._spec, tensors.__getitem__, self._depths, self._device, self.stack)
