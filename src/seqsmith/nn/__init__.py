"""Layers: for training, with native kernels on a CPU and PyTorch elsewhere; and for ONNX."""

from typing import Literal

CellName = Literal["lstm", "gru", "rnn"]
GATES = {"lstm": 4, "gru": 3, "rnn": 1}
