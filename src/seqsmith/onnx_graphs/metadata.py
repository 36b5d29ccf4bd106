"""What an exported file says about itself. Reading it needs no ONNX library."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqsmith.errors import ModelError
from seqsmith.runtime import Model
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.seq2seq import Seq2SeqModel

PRODUCER = "seqsmith"  # also the key in the metadata
GRAPH_VERSION = 1  # of the inputs and outputs


def metadata_of(model: Model, state_sizes: Mapping[str, int]) -> dict[str, str]:
    """The model file's header, with what a program would otherwise have to work out from it."""
    header = {**model.file.header, "graph_version": GRAPH_VERSION, **state_sizes}
    if isinstance(model, LanguageModel):
        header["symbols"] = model.spec.vocabulary.symbols
    elif isinstance(model, Seq2SeqModel):
        header |= {"symbols": model.spec.target.vocabulary.symbols, "start": model.spec.target.end}
    return {PRODUCER: json.dumps(header, sort_keys=True)}


def read_header(metadata: Mapping[str, str]) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(metadata[PRODUCER])
        version = header["graph_version"]
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(
            "this is not the metadata of a file from `seqsmith export --onnx`; with ONNX Runtime, give "
            "session.get_modelmeta().custom_metadata_map"
        ) from error
    if version != GRAPH_VERSION:
        raise ModelError(
            f"the ONNX file's graph version is {version!r}, and this Seqsmith knows version {GRAPH_VERSION}; "
            "install a newer Seqsmith"
        )
    return header


def is_exported_file(path: Path) -> bool:
    """By its first bytes alone: two for the IR version, then the field of the producer's name."""
    field = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()
    with suppress(OSError), path.open("rb") as file:
        return file.read(2 + len(field))[2:] == field
    return False
