"""The settings of the encoder, with a tag for each token or a pool over the text."""

from dataclasses import dataclass
from typing import Literal

from seqsmith.errors import SettingError
from seqsmith.settings import AUTO, setting
from seqsmith.tasks.encoder.features import Unit
from seqsmith.training.settings import TrainingSettings

Arch = Literal["lstm", "gru", "cnn"]
Pool = Literal["max", "average"]

COLUMN_HELP = "column: its name, or its number from 1."
DROP_HELP = "With --from, remove the labels that the data lacks. Otherwise such data is refused."
SPELLINGS_HELP = (
    "Labels that differ only in case or spaces. auto joins rare ones, and refuses two common ones."
)


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(TrainingSettings):
    holdout: float = setting(
        AUTO,
        "Share of the inputs held out when there is no --valid: 5% of 100 or more.",
        least=0,
        below=1,
    )
    longest: int = setting(512, "In training, cut texts after this many tokens.", least=2, most=32768)
    features: int = setting(100_000, "Keep at most this many words, affixes and other features.", least=1)
    batch_tokens: int = setting(AUTO, "Tokens in a step. --batch counts examples instead.", least=1)
    epsilon: float = setting(AUTO, "Added to the root mean square in Adam and RMSProp.", above=0)

    arch: Arch = setting(AUTO, "A bidirectional LSTM or GRU, or convolutions.")
    hidden: int = setting(AUTO, "Units in each layer; its two directions share them.", least=2, most=16384)
    embedding: int = setting(AUTO, "Width of the embeddings.", least=1, most=16384)
    layers: int = setting(AUTO, "Recurrent layers.", least=1, most=64)
    dropout: float = setting(
        AUTO, "Dropout on each layer's output; the embeddings get less.", least=0, below=1
    )
    weight_dropout: float = setting(AUTO, "Dropout on the recurrent weights.", least=0, below=1)
    feature_dropout: float = setting(
        AUTO, "Chance that a feature is taken for unknown; rare ones more often.", least=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch and self.batch_tokens:
            raise SettingError("give --batch or --batch-tokens, not both")
        if self.arch in ("lstm", "gru") and self.hidden and self.hidden % 2:
            raise SettingError(f"--hidden must be even, not {self.hidden}")


@dataclass(frozen=True, kw_only=True)
class ChainSettings(EncoderSettings):
    arch: Literal["lstm", "gru"] = setting(AUTO, "The cell of the bidirectional layers.")


@dataclass(frozen=True, kw_only=True)
class TransferSettings(EncoderSettings):
    """For the tasks that can start from a pretrained encoder, and learn from a teacher."""

    pretrained: str | None = setting(
        None,
        "Start from this BERT: a folder, or NAME[@REVISION] on the Hugging Face hub, which is downloaded.",
    )
    tuned_layers: int = setting(AUTO, "How many of the pretrained encoder's top layers are trained.", least=0)
    pretrained_examples: int = setting(
        AUTO, "Train the pretrained encoder on at most this many examples.", least=1
    )
    teacher: str | None = setting(
        None, "Learn this model's answers to --unlabelled too.", free=True, path="MODEL"
    )
    unlabelled: str | None = setting(None, "Texts for --teacher to answer.", free=True, path="FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrained and self.from_:
            raise SettingError("a model of --from keeps the encoder that it has; drop --pretrained")
        if not self.teacher:
            self._refuse("--teacher", "unlabelled")
        if not self.unlabelled:
            self._refuse("--unlabelled FILE, with texts for it to answer", "teacher")


@dataclass(frozen=True, kw_only=True)
class PooledSettings(TransferSettings):
    hidden: int = setting(
        AUTO, "Filters of each width, or units in each layer of both directions.", least=2, most=16384
    )
    label_column: str | None = setting(None, f"The labels' {COLUMN_HELP}", free=True)
    unit: Unit = setting(AUTO, "What a token is. In Chinese and the like, each character counts as a word.")
    stop_words: str | None = setting(
        None, "A file of words, one a line, that the model ignores.", free=True, path="FILE"
    )
    widths: tuple[int, ...] = setting(
        AUTO, "CNN: tokens that the filters span, such as 2,3,4.", least=1, most=64
    )
    pool: Pool = setting(AUTO, "How the positions become one vector.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arch == "cnn":
            self._refuse("--arch lstm or gru", "layers", "weight_dropout")
        elif self.arch:
            self._refuse("--arch cnn", "widths")
