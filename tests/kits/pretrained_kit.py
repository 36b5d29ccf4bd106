"""Tiny random encoders, saved by `transformers`, which is also their reference."""

import json
import string

import torch
from labels_kit import FILLERS, NAMES, TOPICS, tiny

_WORDS = {
    *FILLERS,
    *" ".join(own for table in (NAMES, TOPICS) for group in table.values() for own in group).split(),
}
_LETTERS = [*string.ascii_letters, *string.digits, *"éÉσςΣß北京ᄒ\u1161\u11ab한😀", "i\u0307"]
VOCABULARY = list(
    dict.fromkeys(
        [
            *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, "«", "—", "##ing", "##ings"),
            *sorted(_WORDS | set(map(str.lower, _WORDS))),
            *_LETTERS,
            *(f"##{own}" for own in _LETTERS),
        ]
    )
)
TUNING = {"batch": 16, "steps": 12, "valid_every": 6, "checkpoint_every": 4, "holdout": 0.1, "rate": 0.003}
TUNING |= {"adam_rate": 0.02, "device": "cpu", "threads": 1, "quiet": True}
NO_FLAGS = dict.fromkeys(tiny("classifier")) | {"threads": 1, "device": "cpu"}  # for `labels_kit.run`


def write_encoder(folder, *, family="bert", lowercase=True, first_pools=False, positions=64):
    from tokenizers import BertWordPieceTokenizer
    from transformers import AutoConfig, AutoModelForMaskedLM

    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
    sizes["intermediate_size" if family == "bert" else "hidden_dim"] = 40
    config = AutoConfig.for_model(
        family, vocab_size=len(VOCABULARY), max_position_embeddings=positions, **sizes
    )
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = AutoModelForMaskedLM.from_config(config)
        for name, weight in model.named_parameters():
            weight.add_(torch.randn_like(weight) * (1 if "word_emb" in name else 0.15))
    model.save_pretrained(folder)
    numbers = {piece: number for number, piece in enumerate(VOCABULARY)}
    BertWordPieceTokenizer(numbers, lowercase=lowercase).save(str(folder / "tokenizer.json"))
    (folder / "README.md").write_text("---\nlicense: mit\n---\nRandom weights.\n")
    if first_pools:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    return folder


class Reference:
    def __init__(self, folder):
        from tokenizers import Tokenizer
        from transformers import AutoModel

        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self._model = AutoModel.from_pretrained(folder).double().eval()

    @torch.no_grad()
    def states(self, ids):
        return self._model(torch.tensor([list(ids)]).long()).last_hidden_state[0].numpy()
