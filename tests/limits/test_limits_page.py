"""The numbers in docs/limits.md are those of the code."""

import re
from pathlib import Path

import pytest
from PIL import Image

from seqsmith import limits
from seqsmith.cli.common import LINES_AT_ONCE
from seqsmith.nn.room import BYTES_A_PARAMETER
from seqsmith.onnx_graphs import building
from seqsmith.runtime import originals, patterns
from seqsmith.runtime.labelling import chain
from seqsmith.runtime.labelling.spec import MOST_TAGS
from seqsmith.runtime.seq2seq_memory import BYTES_IN_A_WEIGHT
from seqsmith.settings.labelling import ClassifierSettings, TaggerSettings
from seqsmith.settings.lm import LanguageModelSettings
from seqsmith.settings.schema import definitions
from seqsmith.settings.seq2seq import MOST_SYMBOLS, SearchSettings, Seq2SeqSettings
from seqsmith.tasks.labelling.pooled import LABELS_WITHOUT_DOUBT
from seqsmith.tasks.lm import rows
from seqsmith.tasks.lm.windows import LONGEST_ITEM
from seqsmith.text import decoding, images, learning, workbooks

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
NETWORKS = (LanguageModelSettings, Seq2SeqSettings, TaggerSettings, ClassifierSettings)


def most(names, *kinds):
    (shared,) = {definitions(kind)[name].rules.most for kind in kinds for name in names.split()}
    return shared


def test_each_number_in_the_tables_is_a_constant():
    wanted = [
        ("A line for", limits.LONGEST_LINE),
        ("A seq2seq source", MOST_SYMBOLS),
        ("An image", Image.MAX_IMAGE_PIXELS),
        ("An image's width", MOST_SYMBOLS * images.POSITION_WIDTH),
        ("A workbook", workbooks._MOST_BYTES / 2**30),
        ("The corpus", pytest.approx(originals._LARGEST / 2**30)),
        ("An item", LONGEST_ITEM),
        ("A side of a pair", Seq2SeqSettings.longest, most("longest", Seq2SeqSettings)),
        ("A labelled text", TaggerSettings.longest, most("longest", TaggerSettings, ClassifierSettings)),
        ("A vocabulary", learning._DEFAULT_WORDS),
        ("The features", TaggerSettings.features),
        ("A tagger's tags", MOST_TAGS),
        ("A classifier's labels", LABELS_WITHOUT_DOUBT),
        ("`--hidden`", most("hidden embedding", *NETWORKS)),
        ("`--layers`", most("layers", *NETWORKS)),
        ("`--beam`", most("beam n_best", SearchSettings)),
        ("`--max-length`", most("max_length", SearchSettings)),
        ("`--batch`", most("batch", SearchSettings)),
        ("`--stop`", patterns._STOP_BYTES),
        ("`--regex`", patterns._LONGEST_PATTERN),
        ("An ONNX export", building._MOST_BYTES / 1e9),
        ("`predict`", LINES_AT_ONCE),
        ("`train`", rows._MOST_SYMBOLS),
        ("A line for", limits.BYTES_TO_ANSWER),
        ("A tagger's or segmenter's input", chain.BYTES_A_TOKEN, chain.BYTES_A_TAG),
        ("An image", images.BYTES_A_PIXEL),
        ("A search", BYTES_IN_A_WEIGHT),
        ("A file", decoding.BYTES_A_CHARACTER, decoding.BYTES_A_LINE),
        ("A network", BYTES_A_PARAMETER),
    ]
    stated = [
        (row, [int(number.replace(",", "")) for number in numbers])
        for row in re.findall(r"^\| (.*)", PAGE.read_text("utf-8"), re.MULTILINE)
        if (numbers := re.findall(r"\b\d[\d,]*", row))
    ]
    for (row, numbers), (opening, *constants) in zip(stated, wanted, strict=True):
        assert (row[: len(opening)], numbers) == (opening, constants)
