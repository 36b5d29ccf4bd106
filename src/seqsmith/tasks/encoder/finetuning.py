"""How a parent model takes on new labels and features, and when it would forget its old ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqsmith.data.sources import counted
from seqsmith.errors import DataError
from seqsmith.modelfile import ModelFile, are_numbers
from seqsmith.tasks.encoder.model import EncoderModel
from seqsmith.tasks.encoder.network import Encoder

_ENOUGH_TO_REMEMBER = 10  # examples of an old label, when fine-tuning adds a new one


def refuse_scarce(counts: Counter[str], old: set[str], new: set[str], parent: Mapping[str, Any]) -> None:
    """Old labels are forgotten if most have too few examples, or where a new one far outnumbers them."""
    largest = max(counts[label] for label in new)
    stored: Any = parent.get("label_counts")
    # A label may always have been rare. Where the file does not say which, only the majority tells.
    before = stored if (is_known := are_numbers(stored)) else dict.fromkeys(old, largest)
    needed = {label: min(before.get(label, 0) // 2, _ENOUGH_TO_REMEMBER) for label in old}
    scarce = sorted(label for label in old if counts[label] < needed[label])
    if 2 * len(scarce) > len(old) or (is_known and any(4 * counts[label] < largest for label in scarce)):
        shown = ", ".join(f"{label!r} ({counts[label]} of {needed[label]})" for label in scarce)
        raise DataError(
            f"the data adds the label {min(new)!r}, and trains on fewer examples than are needed to remember "
            f"{counted(len(scarce), 'label')} of the model of --from: {shown:.200}. "
            "Give its earlier training data with the new, or drop --from"
        )


def relabelled(parent: EncoderModel[Any, Any], labels: Sequence[str]) -> ModelFile:
    """Its weights for these labels. A new one starts as the average label."""
    numbers = {label: number for number, label in enumerate(parent.spec.labels)}
    rows = np.array([numbers.get(label, len(numbers)) for label in labels])
    tensors = dict(parent.file.tensors)
    for name in tensors.keys() & {"output.weight", "output.bias"}:
        tensors[name] = np.concatenate([tensors[name], tensors[name].mean(axis=0, keepdims=True)])[rows]
    if "transitions" in tensors:  # index 0 is a sentence's start or end
        if parent.spec.pretrained:
            tensors["embedding"] = np.pad(tensors["embedding"], ((0, 0), (0, 1)), "mean")[:, rows]
        tags = np.append(0, rows + 1)
        tensors["transitions"] = np.pad(tensors["transitions"], (0, 1), "mean")[np.ix_(tags, tags)]
    return ModelFile(parent.file.header, tensors)


def start_as_unknown(network: Encoder, old_count: int) -> None:
    """A new feature begins as what the model took it for, so that it reads new words as it did before."""
    features = network.spec.features
    if "embedding" not in network.spec.shapes():
        return
    slots = [features.slot_names.index(name.partition(":")[0]) for name in features.names[old_count:]]
    network.embedding[features.slots + old_count :] = network.embedding[slots]
