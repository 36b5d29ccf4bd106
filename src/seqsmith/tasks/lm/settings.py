"""The settings of language models: for training, and for generating."""

from dataclasses import dataclass
from typing import Literal

from seqsmith.errors import SettingError
from seqsmith.nn import CellName
from seqsmith.settings import AUTO, Corpus, Strings, setting
from seqsmith.training.settings import TrainingSettings

Init = Literal["standard", "kaiming", "uniform"]

DEFAULT_NOVEL_SPAN = 30
LONGEST_NOVEL_SPAN = 1000


@dataclass(frozen=True, kw_only=True)
class LanguageModelSettings(TrainingSettings):
    unit: Literal["char", "byte", "word", "subword"] = setting(AUTO, "What one symbol is; char by default.")
    lines: bool = setting(AUTO, "Each line is an item, modelled from its start to its end.")
    text_column: str | None = setting(
        None, "In a table, the texts' column: its name, or its number from 1.", free=True
    )
    vocabulary_size: int | None = setting(None, "Keep at most this many symbols.", least=2)

    arch: CellName = setting(AUTO, "The recurrent cell.")
    hidden: int = setting(AUTO, "Units in each layer.", least=1, most=16384)
    layers: int = setting(AUTO, "Recurrent layers.", least=1, most=64)
    embedding: int = setting(AUTO, "Width of the embedding; 0 for one-hot input.", least=0, most=16384)
    tie: bool = setting(AUTO, "Use the embedding as the output weights too.")
    ngrams: int = setting(
        AUTO,
        "Symbols in the longest context of the counted n-grams; 0 for none.",
        least=0,
        most=16,
        formerly=0,
    )
    init: Init = setting("standard", "Initial weights: Seqsmith's, Kaiming-uniform, or uniform within 0.08.")
    dropout: float = setting(AUTO, "Dropout on each layer's output.", least=0, below=1)
    weight_dropout: float = setting(AUTO, "Dropout on the recurrent weights.", least=0, below=1)

    window: int = setting(AUTO, "Symbols that a gradient flows back through.", least=1)
    windows: Literal["carried", "chunks", "offsets"] = setting(
        "carried", "Streams that carry their state, shuffled disjoint chunks, or every offset shuffled."
    )
    reset: float = setting(AUTO, "Share of the carried states that are zeroed at each step.", least=0, most=1)
    valid_symbols: int = setting(AUTO, "Validate on about this many held-out symbols at most.", least=1)
    sample_length: int = setting(200, "Symbols in each sample shown in training.", least=1, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lines and self.windows != "carried":
            raise SettingError(f"--windows {self.windows} is for running text; --lines trains on whole items")
        if self.tie and self.embedding == 0:
            raise SettingError("--tie needs an embedding; drop it, or give --embedding a width above 0")


@dataclass(frozen=True, kw_only=True)
class GenerationSettings:
    length: int | None = setting(
        None, "Symbols to write: 500 by default. For a --lines model, the most in an item.", least=0
    )
    temperature: float = setting(1.0, "Lower is safer, higher is bolder; 0 is greedy.", least=0)
    greedy: bool = setting(False, "Always take the likeliest symbol.")
    top_k: int = setting(0, "Draw from this many likeliest symbols; 0 for all.", least=0, below=2**31)
    top_p: float = setting(
        1.0, "Draw from the likeliest symbols that hold this probability.", above=0, most=1
    )
    seed: int | None = setting(None, "The same seed gives the same text.", least=0, below=2**64)
    min_p: float = setting(
        0.0, "Drop symbols with less than this share of the likeliest one's probability.", least=0, most=1
    )
    repetition_penalty: float = setting(
        1.0,
        "A symbol that would end a repeat of N symbols gets X^N times less likely; try 1.1.",
        least=1,
        most=1000,
    )
    repetition_window: int = setting(256, "How many symbols back a repeat is looked for.", least=1, most=4096)
    stop: Strings = setting((), "End a text before this string. May be repeated; \\n is a line break.")
    regex: str | None = setting(
        None, "Each text, without the prompt, matches this Python regular expression."
    )
    novel: Corpus | None = setting(
        None, "Copy no long span of this file or folder or, with a --lines model, no item. May be repeated."
    )
    novel_span: int | None = setting(
        None,
        f"The most characters copied in a row: {DEFAULT_NOVEL_SPAN} by default, or any for a model of items.",
        least=1,
        most=LONGEST_NOVEL_SPAN,
    )
