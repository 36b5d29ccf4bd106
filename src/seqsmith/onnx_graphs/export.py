"""A model as the bytes of one ONNX file."""

import json
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from onnx import helper

from seqsmith.errors import ModelError
from seqsmith.modelfile import ModelFile
from seqsmith.nn.onnx import Graph
from seqsmith.onnx_graphs.codec import GRAPH_VERSION, PRODUCER
from seqsmith.tasks import task_of

# The oldest with LayerNormalization, so that old runtimes load the file too.
OPSET, IR_VERSION = 17, 8
# Protocol Buffers stop at 2 GiB, of which the graph and the metadata need a little.
_MOST_BYTES = 2_000_000_000


def to_onnx(file: ModelFile) -> bytes:
    if (size := sum(tensor.nbytes for tensor in file.tensors.values())) > _MOST_BYTES:
        raise ModelError(
            f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds {_MOST_BYTES / 1e9:g}; "
            "export it in int8, or train a smaller model"
        )
    task = task_of(file.header)
    spec, graph = task.model_type(file).spec, Graph(file)
    resolve_name(task.graph)(graph, spec)
    proto = helper.make_model(
        graph.to_proto(file.header["task"]),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name=PRODUCER,
    )
    header = {**file.header, "graph_version": GRAPH_VERSION, **graph.metadata, **task.codec.metadata(spec)}
    header.pop("exported", None)  # so that every way to this graph gives the same bytes
    helper.set_model_props(proto, {PRODUCER: json.dumps(header, sort_keys=True)})
    content: bytes = proto.SerializeToString()
    return content


def is_exported_file(path: Path) -> bool:
    """By its first bytes alone: two for the IR version, then the field of the producer's name."""
    field = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()
    with suppress(OSError), path.open("rb") as file:
        return file.read(2 + len(field))[2:] == field
    return False
