"""Stand-ins for a GPU: a device with no values, and a recorder that replays operations."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class OnlyMeta(TorchDispatchMode):
    """A read of a meta tensor fails by itself; this makes a tensor on the host fail too."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        for leaf in tree_leaves((args, kwargs, result)):
            assert not isinstance(leaf, torch.Tensor) or leaf.is_meta, f"{op} touches the host"
        return result


class Tape(TorchDispatchMode):
    """A CUDA graph for the CPU: replays the same operations on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.entries = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = op(*args, **kwargs or {})
        if not (op.is_view or torch.Tag.inplace_view in op.tags):
            self.entries.append(
                (op, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result)))
            )
        return result

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, result in self.entries:
            for kept, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if kept is not None and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


class TapeRecorder:
    def __init__(self):
        self.recordings = self.replays = 0

    def __call__(self, function):
        function()
        with Tape() as tape:
            function()
        self.recordings += 1

        def replay():
            self.replays += 1
            tape.replay()

        return replay
