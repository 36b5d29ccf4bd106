"""A ranker's settings, and its use on the command line, over HTTP and in ONNX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from seqsmith.data.cells import cell_text
from seqsmith.data.detection import is_named_table, read_items
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.records import Reading
from seqsmith.errors import DataError, SettingError
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.encoder.interface import BATCH, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import COLUMN_HELP, PooledSettings
from seqsmith.tasks.interface import (
    Answer,
    Arrays,
    Budget,
    InputFile,
    Item,
    as_lines,
    padded,
    to_json,
    without_empty_columns,
)
from seqsmith.tasks.ranker.model import Hit, Match, Ranker, RankerSpec
from seqsmith.tasks.ranker.overlaps import keys_of
from seqsmith.terminal import as_cell

_CANDIDATE = Column("candidate", "candidate candidates answer answers text passage document")


@dataclass(frozen=True, kw_only=True)
class RankerSettings(PooledSettings):
    holdout: float = setting(
        AUTO, "Share of the queries held out when there is no --valid: 10% of 20 or more.", least=0, below=1
    )
    query_column: str | None = setting(None, f"The queries' {COLUMN_HELP}", free=True)
    candidate_column: str | None = setting(None, f"The candidates' {COLUMN_HELP}", free=True)


class _Codec(EncoderCodec):
    spec_type = RankerSpec

    def inputs(self, items: list[Any]) -> Arrays:
        for number, item in enumerate(items, start=1):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise DataError(f"input {number:,} is {item!r:.80}; give (query, candidate)")
        arrays: Arrays = {}
        for side, texts in zip(("query", "candidate"), zip(*items, strict=True), strict=True):
            arrays |= {f"{side}_{name}": array for name, array in super().inputs(list(texts)).items()}
        return arrays

    def arrays(self, tokens: Sequence[Sequence[str]]) -> Arrays:
        return super().arrays(tokens) | {"keys": padded([keys_of([text]) for text in tokens])[0]}


class RankerInterface(EncoderInterface[Ranker]):
    model_type, settings, codec = Ranker, RankerSettings, _Codec
    dataset = "seqsmith.tasks.ranker.training:RankerDataset"
    graph = "seqsmith.tasks.ranker.graph:write"
    summary = (
        "Train a model that scores candidates for a query. DATA is TSV, CSV or JSONL of query, candidate and "
        "a label of 1 or 0."
    )
    example = "answers.csv --out runs/qa --time 2m"
    line = "query, tab, candidate -> the probability of a match"
    commands = {
        "predict": (
            BATCH,
            *pick(RankerSettings, "query_column", "candidate_column"),
            option("candidates", str, "Find each query's best lines in this file.", path="FILE"),
            option(
                "n_best", int, "Give this many of --candidates, with their scores; 3 by default.", least=1
            ),
        ),
        "eval": pick(RankerSettings, "query_column", "candidate_column", "label_column"),
    }
    request_fields = {"query": "With `candidate`.", "candidate": "With `query`."}
    input_form, target_form = '"query": text, "candidate": text', (bool, "true or false")

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        file.warn_of_columns()
        if "candidates" not in options:
            for matches in self._match(file, options):
                yield as_lines(to_json(own.to_json()) if as_json else f"{own.output:.6g}" for own in matches)
            return

        def shown(hits: list[Hit]) -> str:
            if as_json:
                return to_json(
                    {"output": [{"text": text, "score": score, "line": at} for text, score, at in hits]}
                )
            return "\t".join(f"{as_cell(' '.join(text.split()))}\t{score:.6g}" for text, score, _ in hits)

        yield from (as_lines(map(shown, part)) for part in self._search(file, options))

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        """The best of --candidates; or whether the pair matches, as 1 or 0. An empty side has neither."""
        if "candidates" in options:
            found = chain.from_iterable(self._search(file, options))
            return ((hits[0].text, hits[0].score) if hits else ("", None) for hits in found)
        matches = chain.from_iterable(self._match(file, options))
        return ((int(own.output >= 0.5), own.output) if own.output else (None, None) for own in matches)

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        if fields.keys() != self.request_fields.keys():
            return None
        return Item((fields["query"], fields["candidate"]), budget.read(fields.values(), "inputs"), number)

    def _match(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[Match]]:
        if "n_best" in options:
            raise SettingError("the best candidates are those of a file; add --candidates FILE")
        for first, lines in self.input_lines(file, options):
            lines = [without_empty_columns(line) for line in lines]
            for number, line in enumerate(lines, start=first):
                if line.strip() and line.count("\t") != 1:
                    raise DataError(
                        f"{file}, line {number:,}: give a query, one tab and a candidate; or give queries "
                        "alone, with --candidates FILE"
                    )
            yield self.model.predict(lines, **options)

    def _search(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[list[Hit]]]:
        """Each hit's number is its line in the file of candidates."""
        if "batch" in options:
            raise SettingError("--batch does not apply with --candidates, which are encoded once; drop it")
        options, reading = {"n_best": 3} | options, file.file.reading
        query, candidate = (
            {role: own for role, own in reading.columns.items() if role == side}
            for side in ("query", "candidate")
        )
        file.file.reading, file.inputs = replace(reading, columns=query), 1
        listed = File(Path(options["candidates"]), Reading(file.encoding, columns=candidate))
        items = read_items(listed, _CANDIDATE) if is_named_table(listed) else listed.lines()
        texts = ((line, cell_text(cell, listed.place(line))) for line, cell in items)
        if not (rows := [(line, text) for line, text in texts if not looks_blank(text)]):
            raise DataError(f"{listed} is empty. Give a candidate on each line")
        candidates = self.model.index([text for _, text in rows])
        for _, queries in self.input_lines(file, options):
            found = (candidates.top(own, options["n_best"]) for own in queries)
            yield [[hit._replace(number=rows[hit.number][0]) for hit in hits] for hits in found]
