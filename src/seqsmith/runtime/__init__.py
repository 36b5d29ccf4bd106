"""Runs trained models on the native core, without PyTorch."""

import os

from seqsmith.errors import ModelError
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, find_model, read_file, unusable
from seqsmith.runtime.labelling.classifier import Classifier
from seqsmith.runtime.labelling.ranker import Ranker
from seqsmith.runtime.labelling.segmenter import Segmenter
from seqsmith.runtime.labelling.tagger import Tagger
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.seq2seq import Seq2SeqModel

Model = LanguageModel | Seq2SeqModel | Tagger | Segmenter | Classifier | Ranker
LABELLING_TYPES: dict[str, type[Tagger | Segmenter | Classifier | Ranker]] = {
    "tagger": Tagger,
    "segmenter": Segmenter,
    "classifier": Classifier,
    "ranker": Ranker,
}
MODEL_TYPES: dict[str, type[Model]] = {"lm": LanguageModel, "seq2seq": Seq2SeqModel, **LABELLING_TYPES}


def load_model(location: str | os.PathLike[str], threads: int | None = None) -> Model:
    path = find_model(location)
    file = read_file(path).model_only()
    if file.header.get("task") == CUSTOM_TASK:
        raise ModelError(
            f"{path} holds the weights of your own task, {file.header.get('class')!s:.80}, which only its "
            "code can run; build its network, and call seqsmith.custom.load_weights"
        )
    try:
        return open_model(file, threads)
    except ModelError as error:
        raise unusable(path, error) from error


def open_model(file: ModelFile, threads: int | None = None) -> Model:
    """Of a file that came from outside."""
    task = file.header.get("task")
    if not isinstance(task, str) or task not in MODEL_TYPES:
        raise ModelError(f"this Seqsmith does not know its task, {task!r:.80}")
    file.check_ranges()
    return MODEL_TYPES[task](file, threads=threads)
