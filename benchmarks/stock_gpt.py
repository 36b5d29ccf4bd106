"""The network and recipe that nanoGPT's README gives for Tiny Shakespeare on a CPU, in plain PyTorch."""

import math
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LAYERS, _HEADS, _WIDTH, _CONTEXT, _BATCH = 4, 4, 128, 64, 12
_STEPS, _WARM_UP, _RATE, _LAST_RATE = 2000, 100, 1e-3, 1e-4


class _Gpt(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbols, self.places = nn.Embedding(symbols, _WIDTH), nn.Embedding(_CONTEXT, _WIDTH)
        block = nn.TransformerEncoderLayer(
            _WIDTH, _HEADS, 4 * _WIDTH, 0.0, "gelu", batch_first=True, norm_first=True, bias=False
        )
        self.blocks = nn.TransformerEncoder(block, _LAYERS, nn.LayerNorm(_WIDTH, bias=False), False)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                is_residual = "out_proj" in name or "linear2" in name
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * _LAYERS) if is_residual else 0.02)
        self.mask = nn.Transformer.generate_square_subsequent_mask(_CONTEXT)

    def forward(self, windows: Tensor) -> Tensor:
        """[windows, context + 1] -> the mean loss"""
        features = self.blocks(self.symbols(windows[:, :-1]) + self.places.weight, self.mask, is_causal=True)
        return F.cross_entropy((features @ self.symbols.weight.T).flatten(0, 1), windows[:, 1:].flatten())


def loss_curve(
    train: Tensor, valid: Tensor, looks: tuple[int, ...] = (250, 500, 1000, _STEPS)
) -> list[tuple[float, float]]:
    """Seconds of pure training and the loss at its own context of 64, after each of `looks` steps."""
    torch.manual_seed(0)
    network = _Gpt(int(max(train.max(), valid.max())) + 1)
    groups = [
        {"params": [weight for weight in network.parameters() if weight.dim() == rank], "weight_decay": decay}
        for rank, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    windows, spent, curve = train.unfold(0, _CONTEXT + 1, 1), 0.0, []
    for step in range(1, max(looks) + 1):
        began = time.perf_counter()
        cosine = (1 + math.cos(math.pi * (step - _WARM_UP) / (_STEPS - _WARM_UP))) / 2
        for group in optimizer.param_groups:
            group["lr"] = (
                _RATE * step / _WARM_UP if step < _WARM_UP else _LAST_RATE + cosine * (_RATE - _LAST_RATE)
            )
        optimizer.zero_grad()
        network(windows[torch.randint(len(windows), (_BATCH,))]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        spent += time.perf_counter() - began
        if step in looks:
            held_out = valid.unfold(0, _CONTEXT + 1, _CONTEXT)
            with torch.no_grad():
                total = sum(network(part).item() * len(part) for part in held_out.split(64))
            curve.append((spent, total / len(held_out)))
    return curve
