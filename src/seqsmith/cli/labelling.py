"""How `predict` and `eval` treat taggers, segmenters, classifiers and rankers."""

import json
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import seqsmith
from seqsmith.cli.common import (
    LINES_AT_ONCE,
    input_lines,
    name_of_input,
    refuse_options,
    warn_of_columns,
    write,
)
from seqsmith.errors import DataError, SettingError
from seqsmith.limits import require_short
from seqsmith.runtime.labelling.base import LabellingModel
from seqsmith.settings.schema import whole_number
from seqsmith.text.decoding import read_line_batches, read_whole
from seqsmith.text.labelling import conllu
from seqsmith.text.one_column import as_input, item_rows
from seqsmith.text.output import as_cell
from seqsmith.text.streams import suffix
from seqsmith.text.tidying import looks_blank

# The options that each task takes, besides those of every task.
_PREDICT_OPTIONS = {
    "tagger": ("batch", "conllu", "tag_column"),
    "segmenter": ("batch", "dictionary"),
    "classifier": ("batch", "n_best", "top_k"),
    "ranker": ("batch", "n_best", "top_k", "candidates"),
}
_WIDEST_CONFUSION, _CONFUSIONS_SHOWN = 15, 20
_HITS = 3
_CANDIDATE_NAMES = ("candidate", "candidates", "answer", "answers", "text", "passage", "document")

_Lines = Callable[[list[str], int], list[str]]  # takes lines, and the number of the first


def predict_labels(
    model: LabellingModel, file: Path | None, encoding: str | None, as_json: bool, options: Mapping[str, Any]
) -> None:
    refuse_options(model.task, options, _PREDICT_OPTIONS[model.task])
    batch = options["batch"] and whole_number("batch", options["batch"], least=1, most=65536)
    if options["n_best"] and options["top_k"]:
        raise SettingError("--top-k is another name for --n-best here; give one of them")
    name = "top_k" if options["top_k"] else "n_best"
    count = options[name] and whole_number(name, options[name], least=1)
    if isinstance(model, seqsmith.Tagger) and (options["conllu"] or (file and suffix(file) == ".conllu")):
        if as_json:
            raise SettingError(
                "CoNLL-U is written back as CoNLL-U; drop --json, or give a sentence on each line"
            )
        _tag_conllu(model, file, encoding, options["tag_column"], batch)
        return
    if options["tag_column"]:
        raise SettingError("--tag-column needs CoNLL-U; add --conllu")
    if not (model.task == "ranker" and file and suffix(file) in (".tsv", ".xlsx")):  # its pairs have tabs
        warn_of_columns(file)
    if isinstance(model, seqsmith.Segmenter) and options["dictionary"]:
        model = model.with_dictionary(options["dictionary"], encoding=encoding)
    if isinstance(model, seqsmith.Ranker) and options["candidates"]:
        if batch:
            raise SettingError("--batch does not apply with --candidates, which are encoded once; drop it")
        convert = _searcher(model, options["candidates"], encoding, count or _HITS, as_json)
    else:
        convert = _predictor(model, name_of_input(file), count, batch, as_json)
    first = 1
    results = min(count or 1, len(model.spec.labels) or sys.maxsize)  # of each line
    padding = "" if model.task == "segmenter" else "\0"  # its words must spell the line
    # Results quote the text, so its accents stay as they were written.
    for lines in input_lines(file, encoding, compose=False, most=max(batch or 0, LINES_AT_ONCE) // results):
        inputs = [as_input(line.rstrip(padding), file) for line in lines]
        write("".join(f"{line}\n" for line in convert(inputs, first)))
        first += len(lines)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _predictor(model: Any, name: str, count: int | None, batch: int | None, as_json: bool) -> _Lines:
    if count and model.task == "ranker":
        raise SettingError("the best candidates are those of a file; add --candidates FILE")

    def shown(result: Any) -> str:
        if as_json:
            return _as_json(result.to_json())
        if count:
            return "\t".join(f"{as_cell(label)}\t{probability:.4f}" for label, probability in result.n_best)
        if model.task == "tagger":
            return " ".join(as_cell(tag).replace(" ", "_") for tag in result.output)
        if model.task == "segmenter":  # running text, which its words must spell
            return " ".join(result.output)
        return f"{result.output:.6g}" if isinstance(result.output, float) else as_cell(result.output)

    def convert(lines: list[str], first: int) -> list[str]:
        for number, line in enumerate(lines if model.task == "ranker" else (), start=first):
            if line.strip() and line.count("\t") != 1:
                raise DataError(
                    f"{name}, line {number:,}: give a query, one tab and a candidate; or give queries alone, "
                    "with --candidates FILE"
                )
        return list(map(shown, model.predict(lines, batch=batch, **({"n_best": count} if count else {}))))

    return convert


def _searcher(model: seqsmith.Ranker, path: Path, encoding: str | None, count: int, as_json: bool) -> _Lines:
    rows = item_rows(path, read_whole(path, encoding, compose=False), _CANDIDATE_NAMES)
    rows = [row for row in rows if not looks_blank(row.cells[0])]
    if not rows:
        raise DataError(f"{path} is empty. Give a candidate on each line")
    candidates = model.index([row.cells[0] for row in rows])

    def shown(hits: list[seqsmith.Hit]) -> str:
        if as_json:
            return _as_json(
                {
                    "output": [
                        {"text": text, "score": score, "line": rows[row].line} for text, score, row in hits
                    ]
                }
            )
        return "\t".join(f"{as_cell(' '.join(text.split()))}\t{score:.6g}" for text, score, _ in hits)

    return lambda lines, _: [shown(candidates.top(query, count)) for query in lines]


def _tag_conllu(
    model: seqsmith.Tagger, file: Path | None, encoding: str | None, column: str | None, batch: int | None
) -> None:
    """Writes each line back, with only the tags' column changed."""
    # Entities have no column of their own, and must not replace the parts of speech.
    joins_misc = not column and model.spec.scheme != "plain" and model.spec.column == "upos"
    place = conllu.conllu_column("misc" if joins_misc else column or model.spec.column)
    if model.spec.features.unit != "word" or place <= conllu.FORM:
        raise SettingError("writing CoNLL-U needs a tagger of words, and a --tag-column after the form")
    name, first = name_of_input(file), 1
    line_ends: list[str] = []
    source = file if file and str(file) != "-" else sys.stdin.buffer
    batches = read_line_batches(source, encoding, compose=False, line_ends=line_ends)
    for lines in _whole_sentences(batches, name):
        rows = [conllu.conllu_row(name, *numbered) for numbered in enumerate(lines, start=first)]
        groups = groupby(zip(lines, rows, strict=True), key=lambda entry: looks_blank(entry[0]))
        sentences = [[row for _, row in group if row and conllu.is_word(row)] for _, group in groups]
        results = model.predict(
            [[row.cells[conllu.FORM].strip(" ") or "_" for row in words] for words in sentences], batch=batch
        )
        for row, tag in zip(chain(*sentences), chain(*(result.output for result in results)), strict=True):
            cell = as_cell(tag)
            if joins_misc:
                others = [
                    own for own in row.cells[place].split("|") if own.split("=")[0] not in ("", "_", "NER")
                ]
                cell = "|".join([*others, f"NER={cell}"])
            lines[row.line - first] = "\t".join([*row.cells[:place], cell, *row.cells[place + 1 :]])
        end = line_ends[0] if line_ends and os.linesep == "\n" else "\n"  # Windows adds the CR itself
        write("".join(line + end for line in lines))
        first += len(lines)


def _whole_sentences(batches: Iterable[list[str]], name: str) -> Iterator[list[str]]:
    waiting: list[str] = []
    done = size = 0  # lines, and the characters that wait
    for lines in batches:
        if end := max((number for number, line in enumerate(lines, start=1) if looks_blank(line)), default=0):
            yield waiting + lines[:end]
            done, size, waiting = done + len(waiting) + end, 0, []
        waiting += lines[end:]
        size += sum(map(len, lines[end:]))
        require_short(
            size, f"{name}, line {done + 1:,}: the sentence", "Put an empty line after each sentence"
        )
    yield waiting


def label_tables(scores: dict[str, Any]) -> str:
    """Takes the per-label scores and the confusion out of `scores`, and lays them out."""
    text = ""
    if each := scores.pop("per_label", None):
        names = ["precision", "recall", "f1"]
        rows = [
            [label, *(f"{own[name]:.2f}" for name in names), own["support"]] for label, own in each.items()
        ]
        text += _columns([["label", *names, "support"], *rows])
    if confusion := scores.pop("confusion", None):
        if len(each) <= _WIDEST_CONFUSION:
            numbers = range(1, len(each) + 1)
            rows = [
                [f"{number} {as_cell(label)}", *(confusion.get(label, {}).get(found, ".") for found in each)]
                for number, label in zip(numbers, each, strict=True)
            ]
            text += _columns([["true \\ predicted", *numbers], *rows])
        else:
            rows = [
                [label, found, count]
                for label, own in confusion.items()
                for found, count in own.items()
                if found != label
            ]
            rows.sort(key=lambda row: -int(row[2]))
            text += _columns([["commonest mistakes: true", "predicted", "count"], *rows[:_CONFUSIONS_SHOWN]])
    return text


def _columns(rows: Sequence[Sequence[object]]) -> str:
    """The first is flush left, and the others flush right."""
    rows = [[as_cell(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    text = "\n"
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (f"  {gap}{cell}" for gap, cell in zip(gaps[1:], row[1:], strict=True))
        text += f"{row[0]}{gaps[0]}{''.join(others)}\n"
    return text


def _width(cell: object) -> int:
    """In a terminal, where a Chinese character takes two columns and an accent none."""
    letters = (letter for letter in str(cell) if unicodedata.category(letter) != "Mn")
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in letters)
