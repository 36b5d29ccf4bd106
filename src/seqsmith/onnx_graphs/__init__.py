"""Models as ONNX graphs, built from the model file without PyTorch. See docs/deploying.md."""

from seqsmith.onnx_graphs.codec import Codec

__all__ = ["Codec"]
