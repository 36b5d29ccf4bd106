"""Layers and networks for training: native kernels on a CPU, PyTorch's own elsewhere."""
