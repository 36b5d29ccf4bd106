"""A model as the bytes of one ONNX file."""

from pkgutil import resolve_name

from onnx import helper

from seqsmith.errors import ModelError
from seqsmith.modelfile import ModelFile
from seqsmith.nn.onnx import Graph
from seqsmith.onnx_graphs.codec import PRODUCER, metadata_of
from seqsmith.tasks import find_task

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
    model, graph = find_task(file.header["task"]).model_type(file), Graph(file)
    resolve_name(find_task(file.header["task"]).graph)(graph, model.spec)
    proto = helper.make_model(
        graph.to_proto(file.header["task"]),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name=PRODUCER,
    )
    helper.set_model_props(proto, metadata_of(model, graph.state_sizes))
    content: bytes = proto.SerializeToString()
    return content
