import sys
from pathlib import Path

import pytest

# For the toy data and tiny runs of the tests that need no GPU.
sys.path += [
    str(Path(__file__).parents[1] / folder)
    for folder in ("training", "seq2seq_training", "labelling_training", "custom")
]
pytest.register_assert_rewrite(*{"gpu_kit", "training_kit", "pairs_kit", "labels_kit"} - sys.modules.keys())
