"""The network of the two task-based methods."""

from torch import nn

WIDTH = 200


def hidden_layers(inputs: int, dropout: float) -> nn.Sequential:
    """From [rows, inputs] to [rows, WIDTH]."""
    layers: list[nn.Module] = []
    for size in (inputs, WIDTH):
        layers += [nn.Linear(size, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers)
