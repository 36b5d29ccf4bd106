"""A tagger's settings, and its use on the command line, over HTTP and in ONNX."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

from seqsmith.data.detection import is_named_table
from seqsmith.data.formats import conll, conllu
from seqsmith.data.inputs import File
from seqsmith.data.labels import Spellings
from seqsmith.data.normalisation import BYTE_ORDER_MARK, looks_blank
from seqsmith.data.records import Row
from seqsmith.data.tags import Scheme
from seqsmith.errors import SettingError
from seqsmith.machine import CHARACTERS_AT_ONCE, in_chunks, require_short
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.encoder.features import Unit
from seqsmith.tasks.encoder.interface import BATCH, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import (
    COLUMN_HELP,
    DROP_HELP,
    SPELLINGS_HELP,
    ChainSettings,
    TransferSettings,
)
from seqsmith.tasks.encoder.spec import ChainSpec
from seqsmith.tasks.interface import (
    LINES_AT_ONCE,
    Answer,
    Budget,
    InputFile,
    Item,
    as_lines,
    in_parts,
    to_json,
)
from seqsmith.tasks.tagger.documents import redacted, tagged_stretches
from seqsmith.tasks.tagger.model import Entity, Redaction, Tagger, Tagging
from seqsmith.tasks.tagger.spans import Splitter, splitter
from seqsmith.terminal import as_cell

_TOKENIZED = option("tokenized", bool, "Each input is one sentence, already split at spaces.")
_REDACT = option("redact", bool, "Give the text with [LABEL] in the place of each entity.")


@dataclass(frozen=True, kw_only=True)
class TaggerSettings(ChainSettings, TransferSettings):
    token_column: str | None = setting(None, f"The tokens' {COLUMN_HELP}", free=True)
    tag_column: str | None = setting(
        None, f"The tags' {COLUMN_HELP} By default the entities', the last, or upos.", free=True
    )
    label_names: str | None = setting(
        None,
        "Names for labels that are numbers, from 0: with commas between, or a file of one a line; or none.",
        free=True,
    )
    label_spellings: Spellings = setting("auto", SPELLINGS_HELP, free=True)
    drop_labels: bool = setting(False, DROP_HELP)
    unit: Unit = setting(AUTO, "What gets a tag: each word, or each character of raw text.")
    scheme: Scheme = setting(AUTO, "How tags mark entities. bioes covers BILOU and BMES too.")
    label_smoothing: float = setting(
        AUTO,
        "Weight of a loss that spreads each token's target over all tags.",
        least=0,
        below=1,
        formerly=0.0,
    )
    lm_weight: float = setting(
        AUTO,
        "Weight of a loss for guessing each token's neighbours, which teaches contexts.",
        least=0,
        formerly=0.0,
    )
    vectors: str | None = setting(
        None, "A text file of word vectors, which the model keeps.", free=True, path="FILE"
    )
    vector_words: int = setting(
        30_000, "Keep this many of the first words of --vectors, besides the data's.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.from_:
            self._refuse("--from", "drop_labels")
        if not self.vectors:
            self._refuse("--vectors", "vector_words")


class _Codec(EncoderCodec):
    spec_type = ChainSpec

    def tokens(self, text: str) -> list[str]:
        return self._split(text.removeprefix(BYTE_ORDER_MARK))[0]

    @cached_property
    def _split(self) -> Splitter:
        return splitter(self.header.get("tokenizer"), self.spec.features)


class TaggerInterface(EncoderInterface[Tagger]):
    model_type, settings, codec = Tagger, TaggerSettings, _Codec
    dataset = "seqsmith.tasks.tagger.training:TaggerDataset"
    graph = "seqsmith.tasks.encoder.graph:write_chain"
    summary = (
        "Train a model that tags each word or character. DATA is CoNLL columns, CoNLL-U, texts with "
        "spans, or two aligned "
        "files of tokens and tags."
    )
    example = "train.conllu --out runs/pos --time 2m"
    line = "a text -> its tokens' tags"
    commands = {
        "predict": (
            BATCH,
            _TOKENIZED,
            _REDACT,
            option(
                "document", bool, "Read the file as one running text, and print its entities, one a line."
            ),
            *pick(TaggerSettings, "token_column"),
            option("conllu", bool, "Read CoNLL-U, and write it back with the tags. On for a .conllu file."),
            option("tag_column", str, "The column of CoNLL-U to write, if not the one that was learnt."),
        ),
        "eval": pick(TaggerSettings, "token_column", "tag_column", "label_names", "label_spellings"),
    }
    request_options = _TOKENIZED, _REDACT
    input_form, target_form = '"source": text or tokens', (list, "[tag, ...]")

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        if options.pop("document", False):
            return self._tag_document(file, as_json, options)
        if _takes_conllu(file, options, can_be_written=not (as_json or options.get("redact"))):
            return self._tag_conllu(file, options.get("tag_column"), options.get("batch"))
        return self.print_results(self.model, file, as_json, _plain, **options)

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        if options.pop("document", False):
            raise SettingError("--out writes a table's rows; drop it, and send the output to a file with >")
        _takes_conllu(file, options, can_be_written=False)
        if _is_conll(file):
            raise SettingError(f"{file} has a token a line, and --out writes a table's rows; drop --out")
        return self._redact_rows(file, options) if options.get("redact") else super().answer(file, **options)

    def _redact_rows(self, file: InputFile, options: dict[str, Any]) -> Iterator[Answer]:
        """Each row loses its own text, which would give away what was removed."""
        assert file.rows is not None
        for _, lines in self.input_lines(file, options):
            (place,) = file.table.inputs(1)
            for text, entities in self.model.predict(lines, **options):
                line, cells, _ = file.rows[0]
                file.rows[0] = Row(line, [*cells[:place], text, *cells[place + 1 :]])
                yield (
                    [own.label for own in entities],
                    min((own.probability for own in entities), default=None),
                )

    def as_answer(self, result: Tagging) -> Answer:
        return result.output, min(result.confidences, default=None)

    def input_lines(self, file: InputFile, options: Mapping[str, Any]) -> Iterator[tuple[int, list[Any]]]:
        """A table's cell may be a list of tokens."""

        def tidy(line: str | list[str]) -> str | list[str]:
            return line if isinstance(line, list) else "" if looks_blank(line) else line.rstrip(self.padding)

        if _is_conll(file):
            sentences = conll.tokens_of(file.file, file.reader.columns)
            for part in in_chunks(sentences, lambda own: len(own[1]), CHARACTERS_AT_ONCE, LINES_AT_ONCE):
                yield part[0][0], [tokens for _, tokens in part]
            return
        for first, lines in file.lines(compose=False, most=max(options.get("batch", 0), LINES_AT_ONCE)):
            yield first, list(map(tidy, lines))

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        if fields.keys() == {"source"} and isinstance(tokens := fields["source"], list):
            return Item(tokens, budget.read([" ".join(tokens)], "inputs"), number)
        return super().read_input(fields, number, budget)

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        for part in in_parts(items):
            yield self.model.predict([item.value for item in part], start=part[0].number, **options)

    def _tag_document(self, file: InputFile, as_json: bool, options: dict[str, Any]) -> Iterator[str]:
        """Offsets count the characters of the whole file."""
        redacts = options.pop("redact", False)
        if self.model.spec.scheme == "plain" or is_named_table(file.file) or options:
            raise SettingError(
                "--document takes plain text, a model whose tags mark entities, "
                "and no flag but --redact or --json"
            )
        if redacts and as_json:
            raise SettingError("--document --redact prints the text itself; drop --json")
        pieces = ("".join(f"{line}\n" for line in lines) for lines in file.file.batches)
        for offset, text, entities in tagged_stretches(
            pieces, lambda own: self.model.predict(own, redact=True).entities
        ):
            if redacts:
                yield redacted(text, entities)
                continue
            moved = (own._replace(start=own.start + offset, end=own.end + offset) for own in entities)
            yield as_lines(to_json(own._asdict()) if as_json else _as_row(own) for own in moved)

    def _tag_conllu(
        self, file: InputFile, tag_column: str | None = None, batch: int | None = None
    ) -> Iterator[str]:
        """Each line again, with only the tags' column changed."""
        spec, first = self.model.spec, 1
        names: Sequence[str] = ()
        for written in _whole_sentences(file.file.batches, str(file)):
            lines = [line.rstrip("\r") for line in written]
            names = names or conllu.column_names(lines)
            form, column = (
                conllu.conllu_column("form", names),
                conllu.conllu_column(tag_column or self._column(names), names),
            )
            if spec.features.unit != "word" or column <= form:
                raise SettingError(
                    "writing CoNLL-U needs a tagger of words, and a --tag-column after the form"
                )
            rows = [
                conllu.conllu_row(str(file), *numbered, names) for numbered in enumerate(lines, start=first)
            ]
            groups = groupby(zip(lines, rows, strict=True), key=lambda entry: looks_blank(entry[0]))
            sentences = [
                [row for _, row in group if row and conllu.is_word(row, names)] for _, group in groups
            ]
            forms = [[row.cells[form].strip(" ") or "_" for row in words] for words in sentences]
            tags = chain(*(result.output for result in self.model.predict(forms, batch=batch)))
            for row, cell in zip(chain(*sentences), map(as_cell, tags), strict=True):
                if names[column] == "misc":
                    cell = _joined(row.cells[column], cell, "Tag" if spec.scheme == "plain" else "NER")
                lines[row.line - first] = "\t".join([*row.cells[:column], cell, *row.cells[column + 1 :]])
            keeps_cr = os.linesep == "\n"  # Windows adds it itself
            ends = ("\r\n" if keeps_cr and line.endswith("\r") else "\n" for line in written)
            yield "".join(map(str.__add__, lines, ends))
            first += len(lines)

    def _column(self, names: Sequence[str]) -> str:
        """Only what was learnt from a column of CoNLL-U, or could stand in UPOS, replaces one."""
        spec = self.model.spec
        if spec.scheme != "plain" and spec.column == "upos":
            return conllu.entity_column(names) or "misc"
        return "misc" if spec.column == "upos" and all(map(str.isdecimal, spec.labels)) else spec.column


def _is_conll(file: InputFile) -> bool:
    format = file.file.reading.format
    return format == "conll" or (not format and file.file.suffix in conll.SUFFIXES)


def _is_conllu(file: File) -> bool:
    """By its marks only in a file, since a pipe may wait for answers."""
    if file.reading.format or file.suffix in conllu.SUFFIXES:
        return file.reading.format in (None, "conllu")
    is_plain = file.suffix in (".conll", ".txt") and file.path and file.path.is_file()
    lines = list(filter(str.strip, file.arrived())) if is_plain else []
    return any("\t" in line for line in lines) and conllu.are_conllu(lines)


def _takes_conllu(file: InputFile, options: dict[str, Any], *, can_be_written: bool) -> bool:
    """Removes the option `conllu`."""
    if not (options.pop("conllu") if "conllu" in options else _is_conllu(file.file)):
        if "tag_column" in options:
            raise SettingError("--tag-column needs CoNLL-U; add --conllu")
        return False
    if not can_be_written:
        raise SettingError(
            "CoNLL-U is written back as CoNLL-U; drop --json, --redact and --out, "
            "or give a sentence on each line"
        )
    return True


def _joined(misc: str, tag: str, key: str) -> str:
    """MISC keeps all but what the tag sets. A model that learnt MISC itself has tags with their own keys."""
    added = [] if tag == "_" else tag.split("|") if "=" in tag else [f"{key}={tag}"]
    replaced = {"", "_", *(own.split("=")[0] for own in added)}
    return "|".join([*(own for own in misc.split("|") if own.split("=")[0] not in replaced), *added]) or "_"


def _as_row(entity: Entity) -> str:
    text = " ".join(entity.text.split())
    return f"{entity.start}\t{entity.end}\t{as_cell(entity.label)}\t{entity.probability:.4f}\t{as_cell(text)}"


def _plain(result: Tagging | Redaction) -> str:
    if isinstance(result, Redaction):
        return as_cell(result.output)
    return " ".join(as_cell(tag).replace(" ", "_") for tag in result.output)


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
