"""The weights that a run begins with: from the text's frequencies, or from a model to fine-tune."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith.nn.backend import is_native
from seqsmith.nn.lm import LanguageNetwork
from seqsmith.nn.recurrent import Layout
from seqsmith.runtime.lm import LanguageModel
from seqsmith.tasks.fine_tuning import copy_weights
from seqsmith.text.corpus import Corpus

_COUNTED_SYMBOLS = 1 << 21
_CALIBRATION_SYMBOLS = 512


def frequencies(corpus: Corpus) -> NDArray[np.float64]:
    """Each symbol's share of the training text's beginning; never 0."""
    counts = np.bincount(corpus.train.ids[:_COUNTED_SYMBOLS], minlength=len(corpus.vocabulary)) + 0.5
    shares: NDArray[np.float64] = counts / counts.sum()
    return shares


@torch.no_grad()
def start_from_frequencies(network: LanguageNetwork, corpus: Corpus) -> None:
    """Otherwise the first steps bend the hidden layers into doing the output bias's job."""
    network.output_bias.copy_(torch.from_numpy(np.log(frequencies(corpus))))


@torch.no_grad()
def inherit(network: LanguageNetwork, base: LanguageModel, corpus: Corpus) -> None:
    """Old symbols keep their ids and weights. A new one starts as the average symbol, at its frequency."""
    copy_weights(network, base.file)
    known = len(base.spec.vocabulary)
    if known == len(corpus.vocabulary):
        return
    # A trained model puts the average symbol far below the likely ones; the new biases make up for that.
    ids = torch.from_numpy(corpus.train.ids[:_CALIBRATION_SYMBOLS].astype(np.int64))
    layout = Layout(1, len(ids), None, native=is_native(network.output_bias))
    logits = network.logits(network.eval()(ids, layout)[0])
    network.train()
    handicap = (logits[:, :known].logsumexp(dim=1) - logits[:, known]).mean()
    shares = frequencies(corpus)
    network.output_bias[known:] += handicap + torch.from_numpy(np.log(shares[known:] / shares[:known].sum()))
