"""The numbers in docs/limits.md are those of the code."""

import re
from pathlib import Path

import pytest
from native_constants import native_constant
from PIL import Image

from seqsmith import machine as limits
from seqsmith.data import conditions, decoding
from seqsmith.data import tokenizers as learning
from seqsmith.data.formats import arrow
from seqsmith.data.formats import workbook as workbooks
from seqsmith.nn.ops import BYTES_A_PARAMETER
from seqsmith.onnx_graphs import export as building
from seqsmith.settings import definitions
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.classifier.training import LABELS_WITHOUT_DOUBT
from seqsmith.tasks.encoder.spec import MOST_TAGS
from seqsmith.tasks.interface import LINES_AT_ONCE
from seqsmith.tasks.lm import counting, novelty, patterns
from seqsmith.tasks.lm import training as rows
from seqsmith.tasks.lm.recipe import LONGEST_ITEM
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.seq2seq import corpus, images
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, POSITION_WIDTH, SearchSettings, Seq2SeqSettings
from seqsmith.tasks.tagger import documents
from seqsmith.tasks.tagger.interface import TaggerSettings

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
NETWORKS = (LanguageModelSettings, Seq2SeqSettings, TaggerSettings, ClassifierSettings)


def most(names, *kinds):
    (shared,) = {definitions(kind)[name].rules.most for kind in kinds for name in names.split()}
    return shared


def test_training_and_the_core_have_the_same_bounds():
    assert native_constant("models/seq2seq/side.h", "most_symbols") == MOST_SYMBOLS
    assert native_constant("models/seq2seq/convolutions.h", "position_width") == POSITION_WIDTH
    assert native_constant("models/seq2seq/prediction.cpp", "widest_beam") == most("beam", SearchSettings)
    assert native_constant("models/encoder/chain.h", "most_tags") == MOST_TAGS


def test_each_number_in_the_tables_is_a_constant():
    wanted = [
        ("A line for", limits.LONGEST_LINE),
        ("A seq2seq source", MOST_SYMBOLS),
        ("An image", Image.MAX_IMAGE_PIXELS),
        ("An image's width", MOST_SYMBOLS * POSITION_WIDTH),
        ("A workbook", workbooks._MOST_BYTES / 2**30),
        ("Parquet", arrow.MOST_BYTES / 2**30, arrow.HEAD),
        ("The corpus", pytest.approx(novelty._LARGEST_CORPUS / 2**30)),
        ("An item", LONGEST_ITEM),
        ("A side of a pair", Seq2SeqSettings.longest, most("longest", Seq2SeqSettings)),
        ("A seq2seq model's conditions", conditions.MOST_COLUMNS, conditions.MOST_SYMBOLS),
        ("A transducer's pairs", corpus.MOST_CELLS, corpus.MOST_SYMBOL_PAIRS),
        ("A labelled text", TaggerSettings.longest, most("longest", TaggerSettings, ClassifierSettings)),
        ("A vocabulary", learning._DEFAULT_WORDS),
        ("A vocabulary with `--ngrams`", counting.MOST_SYMBOLS),
        ("The features", TaggerSettings.features),
        ("A tagger's tags", MOST_TAGS),
        ("A classifier's labels", LABELS_WITHOUT_DOUBT),
        ("`--hidden`", most("hidden embedding", *NETWORKS)),
        ("`--layers`", most("layers", *NETWORKS)),
        ("`--beam`", most("beam n_best", SearchSettings)),
        ("`--max-length`", most("max_length", SearchSettings)),
        ("`--batch`", most("batch", SearchSettings)),
        ("`--stop`", native_constant("models/lm/model.cpp", "most_stop_bytes")),
        ("`--regex`", patterns._LONGEST_PATTERN),
        ("An ONNX export", building._MOST_BYTES / 1e9),
        ("`predict`", LINES_AT_ONCE, documents.STRETCH),
        ("`train`", rows._CHECKED_SYMBOLS),
        ("A line for", limits.BYTES_TO_ANSWER),
        (
            "A tagger's sentence",
            *(native_constant("models/encoder/chain.cpp", name) for name in ("bytes_a_token", "bytes_a_tag")),
        ),
        ("An image", images.BYTES_A_PIXEL),
        ("A search", native_constant("models/seq2seq/prediction.cpp", "bytes_in_a_weight")),
        ("A file", decoding.BYTES_A_CHARACTER),
        ("A network", BYTES_A_PARAMETER),
    ]
    stated = [
        (row, [int(number.replace(",", "")) for number in numbers])
        for row in re.findall(r"^\| (.*)", PAGE.read_text("utf-8"), re.MULTILINE)
        if (numbers := re.findall(r"\b\d[\d,]*", row))
    ]
    for (row, numbers), (opening, *constants) in zip(stated, wanted, strict=True):
        assert (row[: len(opening)], numbers) == (opening, constants)
