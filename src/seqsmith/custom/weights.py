"""Puts the weights of a custom task's model file into its network."""

from typing import Any

import torch
from torch import nn

from seqsmith.data import Location
from seqsmith.errors import ModelError
from seqsmith.modelfile import ModelFile, find_model, read_file


def load_weights(network: nn.Module, model: Location | ModelFile) -> dict[str, Any]:
    """`model` is a run folder, a model file or a checkpoint. Returns the task's `details`."""
    file = (model if isinstance(model, ModelFile) else read_file(find_model(model))).model_only()
    source = "the model" if isinstance(model, ModelFile) else model
    wanted = {name: list(tensor.shape) for name, tensor in network.state_dict().items()}
    found = {name: list(array.shape) for name, array in file.tensors.items()}
    for name in sorted(wanted | found):
        if wanted.get(name) != found.get(name):
            raise ModelError(
                f"{source} does not fit this network: {name!r} is {found.get(name, 'absent')} there, and "
                f"{wanted.get(name, 'absent')} here. Build the network as it was trained"
            )
    network.load_state_dict({name: torch.tensor(array) for name, array in file.tensors.items()})
    details = file.header.get("details")
    return details if isinstance(details, dict) else {}
