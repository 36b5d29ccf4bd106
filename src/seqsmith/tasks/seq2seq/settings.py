"""The settings of sequence-to-sequence models: for training, and for predicting."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

from seqsmith.data.conditions import MOST_COLUMNS
from seqsmith.errors import SettingError
from seqsmith.settings import AUTO, Strings, parse_values, setting
from seqsmith.training.settings import TrainingSettings

Arch = Literal["lstm", "gru", "transformer", "transducer"]
TextUnit = Literal["char", "symbols", "word", "subword"]
SourceUnit = Literal["char", "symbols", "word", "subword", "image"]
Ramp = Literal["constant", "step", "sigmoid"]
Criterion = Literal["loss", "bleu", "sequence-error", "token-error"]

BAND_HEIGHT = 32  # rows of pixels that the encoder reads as one line
POSITION_WIDTH = 4  # columns of pixels that become one position of a source
MOST_SYMBOLS = 4096  # in a source or an output
# Giving one of these settles the kind of network.
FOR_ATTENTION = (
    "heads",
    "feed_forward",
    "input_feeding",
    "token_smoothing",
    "sequence_smoothing",
    "scheduled_sampling",
)
FOR_EDITS = ("members", "ngrams", "made_up")


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSettings(TrainingSettings):
    holdout: float = setting(
        AUTO,
        "Share of the sources held out when there is no --valid: 5% of 100 or more, up to 1,000.",
        least=0,
        below=1,
    )
    source_column: str | None = setting(
        None, "In a table, the source's column: its name, or its number from 1.", free=True
    )
    target_column: str | None = setting(
        None, "In a table, the target's column: its name, or its number from 1.", free=True
    )
    condition_column: Strings | None = setting(
        None,
        "In a table, a column that the target also depends on, such as a language. May be repeated.",
        free=True,
    )
    teacher: Strings = setting(
        (), "Also learn this model's outputs. Several are an ensemble.", free=True, path="MODEL"
    )
    unlabelled: str | None = setting(
        None, "Sources for --teacher to answer. By default they are made up.", free=True, path="FILE"
    )
    source_unit: SourceUnit = setting(AUTO, "What one symbol of a source is; symbols stand between spaces.")
    target_unit: TextUnit = setting(AUTO, "What one symbol of a target is.")
    decompose: bool = setting(
        AUTO, "Split the source's accented letters and Korean syllables into their parts."
    )
    vocabulary_size: int | None = setting(
        None, "Keep at most this many words or subwords on each side.", least=2
    )
    longest: int = setting(
        512, "Drop the pairs with more symbols than this on either side.", least=1, most=MOST_SYMBOLS
    )
    batch_tokens: int = setting(
        AUTO, "Symbols in a step, as the mean of both sides. --batch counts pairs instead.", least=1
    )

    arch: Arch = setting(
        AUTO, "An LSTM or GRU with attention, a Transformer, or an edit transducer for pairs that align."
    )
    hidden: int = setting(
        AUTO, "Units in each layer; the encoder's two directions share them.", least=2, most=16384
    )
    embedding: int = setting(
        AUTO, "Width of the embeddings. In a Transformer it is --hidden.", least=1, most=16384
    )
    layers: int = setting(AUTO, "Layers of the decoder.", least=1, most=64)
    encoder_layers: int = setting(AUTO, "Layers of the encoder.", least=1, most=64)
    heads: int = setting(AUTO, "Transformer: attention heads.", least=1, most=256)
    feed_forward: int = setting(AUTO, "Transformer: width of the feed-forward blocks.", least=1, most=65536)
    members: int = setting(
        AUTO, "Transducer: networks that learn apart, and predict together.", least=1, most=64
    )
    ngrams: int = setting(
        AUTO, "Transducer: the longest joint n-gram of letters and edits; 0 for none.", least=0, most=16
    )
    made_up: float = setting(
        AUTO, "Transducer: share of the copied letters that training replaces at random.", least=0, most=1
    )
    input_feeding: bool = setting(
        AUTO, "LSTM and GRU: feed each step's attention to the next. Slow to train."
    )
    dropout: float = setting(AUTO, "Dropout on the embeddings and on each layer's output.", least=0, below=1)
    weight_dropout: float = setting(
        AUTO, "All but a Transformer: dropout on the recurrent weights.", least=0, below=1
    )

    image_height: int = setting(
        AUTO, "Images are scaled to this height, a multiple of 32.", least=BAND_HEIGHT, most=512
    )
    channels: int = setting(AUTO, "Images: channels of the first convolution.", least=1, most=512)
    augment: float = setting(AUTO, "Images: strength of the random distortions; 0 for none.", least=0, most=2)
    ctc: float = setting(
        AUTO, "Images: weight of a CTC loss that teaches the encoder to read left to right.", least=0
    )

    label_smoothing: float = setting(
        AUTO, "Share of each target that is spread over all symbols.", least=0, below=1
    )
    token_smoothing: float = setting(
        0.0, "Weight of targets that are spread over similar symbols.", least=0, most=1
    )
    token_temperature: float = setting(0.05, "Token smoothing: higher spreads the targets further.", above=0)
    rare_promotion: float = setting(0.0, "Token smoothing: 1 favours symbols of another frequency.", least=0)
    vectors: str | None = setting(
        None,
        "Token smoothing: a text file of word vectors. By default they are learnt.",
        free=True,
        path="FILE",
    )
    neighbours: int = setting(801, "Token smoothing: symbols that each target is spread over.", least=1)
    sequence_smoothing: float = setting(0.0, "Weight of targets with some symbols replaced.", least=0, most=1)
    reward: Literal["hamming", "bleu"] = setting(
        "hamming", "Sequence smoothing: bleu also weights each sample by its BLEU."
    )
    sequence_temperature: float = setting(
        AUTO, "Sequence smoothing: higher replaces more; by default a tenth.", above=0
    )
    bleu_temperature: float = setting(0.7, "Sequence smoothing: temperature of the BLEU reward.", above=0)
    pool: Literal["batch", "vocabulary"] = setting(
        "batch", "Sequence smoothing: where replacements come from."
    )
    sequence_samples: int = setting(1, "Sequence smoothing: samples of each target.", least=1, most=64)
    lazy: bool = setting(False, "Sequence smoothing: score the samples without running the decoder on them.")
    smoothing_schedule: Ramp = setting("constant", "How the two smoothing weights rise to their values.")
    smoothing_ramp: float = setting(
        AUTO, "The k of a sigmoid --smoothing-schedule; higher is slower.", least=1
    )
    scheduled_sampling: float = setting(
        0.0, "Highest probability that the decoder reads its own draw.", least=0, most=1
    )
    sampling_schedule: Ramp = setting("sigmoid", "How that probability rises.")
    sampling_ramp: float = setting(AUTO, "The k of a sigmoid --sampling-schedule.", least=1)
    sampling_from: float = setting(0.0, "The epoch at which scheduled sampling begins.", least=0)

    best_by: Criterion = setting(AUTO, "The validation metric that picks the best model.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch and self.batch_tokens:
            raise SettingError("give --batch or --batch-tokens, not both")
        if self.hidden and self.hidden % 2:
            raise SettingError(f"--hidden must be even, not {self.hidden}")
        if self.hidden and self.heads and self.hidden % self.heads:
            raise SettingError(f"--heads {self.heads} must divide --hidden {self.hidden}")
        if self.image_height and self.image_height % BAND_HEIGHT:
            raise SettingError(f"--image-height must be a multiple of {BAND_HEIGHT}, not {self.image_height}")
        if self.arch == "transformer":
            self._refuse("--arch lstm or gru", "input_feeding", "weight_dropout")
            if self.hidden and self.embedding not in (None, self.hidden):
                raise SettingError("a Transformer's --embedding is its --hidden; drop --embedding")
        elif self.arch:
            self._refuse("--arch transformer", "heads", "feed_forward")
        if self.source_unit == "image":
            self._refuse("sources that are text", "decompose")
        elif self.source_unit:
            self._refuse("sources that are images", "image_height", "channels", "augment", "ctc")
        if self.image_height and self.image_height > BAND_HEIGHT:  # CTC reads a single line
            self._refuse(f"--image-height {BAND_HEIGHT}", "ctc")
        if self.arch == "transducer":
            self._refuse("--arch lstm, gru or transformer", *FOR_ATTENTION)
        elif self.arch:
            self._refuse("--arch transducer", *FOR_EDITS)
        if self.source_unit == "image":
            self._refuse("sources that are text", "condition_column", "teacher")
        if not self.teacher:
            self._refuse("--teacher", "unlabelled")
        if len(self.condition_column or ()) > MOST_COLUMNS:
            raise SettingError(f"give at most {MOST_COLUMNS} of --condition-column; join the others with ;")
        self._refuse_idle_smoothing()

    def _refuse_idle_smoothing(self) -> None:
        if not self.token_smoothing:
            details = ["token_temperature", "rare_promotion", "vectors", "neighbours"]
            self._refuse("--token-smoothing, such as 0.4", *details)
        if not self.sequence_smoothing:
            details = ["reward", "sequence_temperature", "pool", "sequence_samples", "lazy"]
            self._refuse("--sequence-smoothing, such as 0.4", *details)
        if self.reward != "bleu":
            self._refuse("--reward bleu", "bleu_temperature")
        if not self.token_smoothing and not self.sequence_smoothing:
            self._refuse("--token-smoothing or --sequence-smoothing", "smoothing_schedule")
        if self.smoothing_schedule != "sigmoid":
            self._refuse("--smoothing-schedule sigmoid", "smoothing_ramp")
        if not self.scheduled_sampling:
            details = ["sampling_schedule", "sampling_ramp", "sampling_from"]
            self._refuse("--scheduled-sampling, such as 0.25", *details)
        if self.sampling_schedule != "sigmoid":
            self._refuse("--sampling-schedule sigmoid", "sampling_ramp")


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    beam: int = setting(AUTO, "Hypotheses kept at each step; 1 is greedy. 5 by default.", least=1, most=4096)
    n_best: int = setting(
        AUTO, "Give up to this many results, or samples, for each input.", least=1, most=4096
    )
    length_penalty: float = setting(
        AUTO, "Rank by log-probability over length to this power. The model has a default.", least=0, most=10
    )
    max_length: int | None = setting(
        None, "Most symbols in an output. By default it grows with the source.", least=0, most=MOST_SYMBOLS
    )
    min_probability: float | None = setting(
        None, "Give no output whose probability is lower.", least=0, most=1
    )
    no_repeat_ngram: int = setting(
        0, "No run of this many symbols comes twice; 0 allows all.", least=0, most=MOST_SYMBOLS
    )
    copy_unknown: bool = setting(True, "Replace an unknown word by the source word that it attends to.")
    sample: bool = setting(
        False, "Draw at random instead of searching. A temperature, top-k or top-p implies it."
    )
    temperature: float | None = setting(None, "Lower is safer, higher is bolder; 1 by default.", least=0)
    top_k: int | None = setting(None, "Draw from this many likeliest symbols.", least=0, below=2**31)
    top_p: float | None = setting(
        None, "Draw from the likeliest symbols that hold this probability.", above=0, most=1
    )
    seed: int | None = setting(None, "The same seed gives the same samples.", least=0, below=2**64)
    batch: int | None = setting(None, "Inputs searched together; it changes no result.", least=1, most=65536)

    @property
    def samples(self) -> bool:
        return self.sample or any(value is not None for value in (self.temperature, self.top_k, self.top_p))


def checked_search(given: dict[str, Any]) -> dict[str, Any]:
    """A caller's keywords, each in its own type."""
    hashable = all(isinstance(value, int | float | str | None) for value in given.values())
    return (_parsed if hashable else _parsed.__wrapped__)(**given)


@functools.lru_cache(typed=True)  # parsing would be much of the time that one word takes
def _parsed(**given: Any) -> dict[str, Any]:
    return parse_values(SearchSettings, given)
