"""The convolutions that turn an image into one sequence for each band of its height."""

from seqsmith.onnx_graphs.graph import Array, Value
from seqsmith.onnx_graphs.layers import linear, real_steps
from seqsmith.runtime.seq2seq_spec import BAND_FEATURES, STAGES, Architecture


def embed_images(pixels: Value, widths: Value, shape: Architecture) -> Value:
    """[batch, width, height] -> [batch · bands, positions, embedding]"""
    graph = pixels.graph
    features = (pixels.to_float() / 255.0).unsqueeze(1)  # [batch, channels, width, height]
    for depth, stage in enumerate(STAGES):
        prefix = f"source.convolutions.{depth}."
        # Zeros beyond each image's own edge, so that padding changes nothing.
        features = features.where(real_steps(widths, features.size(2)).unsqueeze(1, 3), 0.0)
        kernel, bias = graph.weight(f"{prefix}weight", arrange=_as_kernel), graph.weight(f"{prefix}bias")
        features = features.op("Conv", kernel, bias, kernel_shape=[3, 3], pads=[1] * 4).op("Relu")
        if stage.pool != (1, 1):
            pool = "AveragePool" if stage.average else "MaxPool"
            features = features.op(pool, kernel_shape=stage.pool, strides=stage.pool)
            widths = widths / stage.pool[0]
    by_band = features.permute(0, 2, 3, 1).reshape(0, 0, shape.bands, BAND_FEATURES * shape.channels)
    embedded = linear(by_band, "source.projection.") + graph.weight("source.bands")
    return embedded.permute(0, 2, 1, 3).op("Reshape", graph.shape(-1, embedded.size(1), shape.embedding))


def _as_kernel(weight: Array) -> Array:
    return weight.reshape(len(weight), 3, 3, -1).transpose(0, 3, 1, 2)
