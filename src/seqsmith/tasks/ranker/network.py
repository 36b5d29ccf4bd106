"""A ranker's network, and its losses for labelled pairs and for a FAQ."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.ranker.model import JOINT_UNITS, SIMILARITY_TERMS, RankerSpec
from seqsmith.training.task import Batch

_FORBIDDEN = -1e4
_ANCHOR_WEIGHT = 0.2


class RankerNetwork(Encoder):
    """The similarity qᵀMa has M = QᵀA, so that each text is encoded without the other."""

    rarity: Tensor

    def __init__(self, spec: RankerSpec, rate: float = 0.0, weight_dropout: float | None = None) -> None:
        super().__init__(spec, rate, weight_dropout)
        shapes = spec.shapes()
        self.joint = nn.Parameter(torch.randn(shapes["joint"]))
        self.verdict = nn.Parameter(torch.zeros(shapes["verdict"]))
        self.register_buffer("rarity", torch.zeros(shapes["rarity"]))

    def _parts(self, batch: Batch, side: str) -> tuple[Tensor, Tensor | float]:
        """The similarity's terms, and the hidden layer's."""
        encodings = self.encode(batch, side, side)
        return (
            (encodings, 0)
            if self.spec.pretrained
            else (encodings[:, :SIMILARITY_TERMS], encodings[:, SIMILARITY_TERMS:])
        )

    def logits(self, batch: Batch) -> Tensor:
        (asked, asked_units), (offered, offered_units) = (
            self._parts(batch, own) for own in ("query", "candidate")
        )
        inputs = torch.cat([(asked * offered).sum(dim=1, keepdim=True), batch["overlaps"]], dim=1)
        units = (asked_units + offered_units + inputs @ self.joint.T).tanh()
        return (torch.cat([units, inputs], dim=1) * self.verdict[:-1]).sum(dim=1) + self.verdict[-1]

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.logits(batch)
        losses = F.binary_cross_entropy_with_logits(logits, batch["label"].to(logits.dtype), reduction="none")
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


class FaqNetwork(RankerNetwork):
    """A row is a group of questions, each of which chooses among the group's answers.

    The hidden layer stays out, so that a search can weigh all answers with one product.
    """

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        asked, offered = (self._terms(batch, side) for side in ("query", "candidate"))
        similarities = asked @ offered.transpose(1, 2)  # [groups, questions, answers]
        weights = self.verdict[JOINT_UNITS:]
        logits = similarities * weights[0] + (batch["overlaps"] * weights[1:-1]).sum(dim=3) + weights[-1]
        own = logits.diagonal(dim1=1, dim2=2)
        wrong = logits.masked_fill(~batch["wrong"], _FORBIDDEN).logsumexp(dim=2)
        # A softmax alone would let each query's logits drift together, and a pair's would mean nothing.
        losses = F.softplus(wrong - own) + _ANCHOR_WEIGHT * (F.softplus(-own) + F.softplus(wrong))
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()

    def _terms(self, batch: Batch, side: str) -> Tensor:
        flat = {name: own.flatten(0, 1) for name, own in batch.items() if name.startswith(side)}
        return self._parts(flat, side)[0].reshape(*batch[side].shape[:2], -1)
