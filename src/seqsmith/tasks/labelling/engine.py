"""Runs a labelling model's encoder on a PyTorch device. The native core does the rest."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith.nn.labelling import NETWORKS
from seqsmith.runtime.labelling.base import Floats, LabellingModel
from seqsmith.runtime.seq2seq_engine import Longs, Sequences
from seqsmith.tasks.batching import Padder, longest_first
from seqsmith.tasks.inference import full_precision, loaded_network

# A longer text is left to the native core: cuDNN takes at most 65,535 steps.
_POSITIONS_AT_ONCE = 1 << 15


class LabellingEngine:
    def __init__(self, model: LabellingModel, device: torch.device) -> None:
        self._spec, self._native, self._device = model.spec, model.engine, device
        self._network = loaded_network(lambda: NETWORKS[model.task](model.spec), model.file, device)

    def encode(self, ids: NDArray[np.int32], lengths: Longs, head: int, out: Floats, threads: int) -> None:
        padder = Padder(Sequences(ids, lengths), 0)
        starts, pools = lengths.cumsum() - lengths, self._spec.architecture.pool
        for rows in longest_first(lengths, _POSITIONS_AT_ONCE):
            if lengths[row := rows[0]] > _POSITIONS_AT_ONCE:
                text = slice(starts[row], starts[row] + lengths[row])
                own_out = out[row : row + 1] if pools else out[text]
                self._native.encode(ids[text], lengths[rows], head, own_out, threads)
                continue
            steps = np.arange(max(lengths[row], 1))
            padded, own = (
                torch.from_numpy(values).to(self._device, torch.int64)
                for values in (padder.take(rows, len(steps)), lengths[rows])
            )
            ragged = self._network.ragged(padded, own)
            with full_precision():
                results = self._network(padded, ragged, list(self._spec.heads)[head])
            if pools:
                out[rows] = results.cpu().numpy()
            else:
                real = steps < lengths[rows, None]
                out[(starts[rows, None] + steps)[real]] = ragged.pad(results).cpu().numpy()[real]
