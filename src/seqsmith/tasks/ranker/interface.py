"""A ranker's settings, and its use on the command line, over HTTP and in ONNX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from seqsmith.errors import DataError, SettingError, flag
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.encoder.interface import BATCH, MIN_PROBABILITY, EncoderCodec, EncoderInterface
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
from seqsmith.tasks.ranker.model import Match, Ranker, RankerSpec, Retrieval
from seqsmith.tasks.ranker.overlaps import keys_of
from seqsmith.terminal import as_cell

_CANDIDATES = option(
    "candidates", str, "Search this FAQ's questions and answers, or this file's lines.", path="FILE"
)
_N_BEST = option("n_best", int, "Give this many of the candidates, with their scores; 3 by default.", least=1)
# For the server's limits: a search is as much work as this many symbols, and a hit as large as these numbers.
_SEARCH_COST, _NUMBERS_IN_A_HIT = 200, 50


@dataclass(frozen=True, kw_only=True)
class RankerSettings(PooledSettings):
    holdout: float = setting(
        AUTO, "Share of the queries held out when there is no --valid: 10% of 20 or more.", least=0, below=1
    )
    query_column: str | None = setting(None, f"The queries' {COLUMN_HELP}", free=True)
    candidate_column: str | None = setting(None, f"The candidates' {COLUMN_HELP}", free=True)


_COLUMNS = pick(RankerSettings, "query_column", "candidate_column")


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
        "Train a model that finds the answer to a query. DATA is TSV, CSV or JSONL: a FAQ of questions and "
        "answers, or rows of query, candidate and a label of 1 or 0."
    )
    example = "faq.csv --out runs/faq --time 2m"
    line = "a query -> its best candidates; or query, tab, candidate -> how likely a match is"
    commands = {
        "predict": (BATCH, *_COLUMNS, _CANDIDATES, _N_BEST, MIN_PROBABILITY),
        "eval": (*_COLUMNS, *pick(RankerSettings, "label_column"), _CANDIDATES, MIN_PROBABILITY),
        "export": (*_COLUMNS, _CANDIDATES, MIN_PROBABILITY),
    }
    request_options = _N_BEST, MIN_PROBABILITY
    request_fields = {
        "query": "With `candidate`, unless the model has its candidates.",
        "candidate": "With `query`.",
    }
    input_form, target_form = '"query": text, "candidate": text', (bool, "true or false")

    def __init__(self, model: Ranker, load: Any = None) -> None:
        super().__init__(model, load)
        if model.candidates:
            self.input_kind = "query"

    def amended(self, **options: Any) -> Ranker:
        model, least = self.model, options.pop("min_probability", None)
        if path := options.pop("candidates", None):
            model = model.with_candidates(Path(path), **options)
        elif options:
            raise SettingError(f"{flag(min(options))} is for the file of --candidates; add that, or drop it")
        return model if least is None else model.amended(min_probability=least)

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        def shown(result: Match | Retrieval) -> str:
            if as_json:
                return to_json(result.to_json())
            if isinstance(result, Match):
                return f"{result.output:.6g}"
            return "\t".join(
                f"{as_cell(' '.join(hit.text.split()))}\t{hit.score:.6g}" for hit in result.output or ()
            )

        file.warn_of_columns()
        return (as_lines(map(shown, part)) for part in self._results(file, options))

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        """The best of the candidates; or whether the pair matches, as 1 or 0. An empty side has neither."""
        return map(_as_answer, chain.from_iterable(self._results(file, options)))

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        if fields.keys() == self.request_fields.keys():
            return Item(
                (fields["query"], fields["candidate"]), budget.read(fields.values(), "inputs"), number
            )
        if not self.model.candidates or not (
            item := super().read_input(
                {"source": fields.pop("query")} | fields if "query" in fields else fields, number, budget
            )
        ):
            return None
        return item._replace(cost=item.cost + _SEARCH_COST)

    def read_scored(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        return super().read_scored(fields, number, budget) if "candidate" in fields else None

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        queries = sum(isinstance(item.value, str) for item in items)
        if 0 < queries < len(items):
            raise DataError("some inputs are queries and some are pairs; give one kind")
        for name in () if queries else options:
            raise SettingError(f"{name} is for queries to a model that has its candidates; drop it", name)
        hits = min(options.get("n_best", 3), self.model.info()["candidates"])
        budget.numbers(queries * hits * _NUMBERS_IN_A_HIT, "n_best")
        return super().predict_items(items, budget, **options)

    def _results(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[Any]]:
        if "candidates" in options or self.model.candidates:
            return self._search(file, options)
        if options.keys() & {"n_best", "min_probability"}:
            raise SettingError("the best candidates are those of a file; add --candidates FILE")
        return self._match(file, options)

    def _match(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[Match]]:
        for first, lines in self.input_lines(file, options):
            lines = [without_empty_columns(line) for line in lines]
            for number, line in enumerate(lines, start=first):
                if line.strip() and line.count("\t") != 1:
                    raise DataError(
                        f"{file}, line {number:,}: give a query, one tab and a candidate; or give queries "
                        "alone, with --candidates FILE"
                    )
            yield self.model.predict(lines, **options)

    def _search(self, file: InputFile, options: dict[str, Any]) -> Iterator[list[Retrieval]]:
        if "batch" in options:
            raise SettingError("--batch does not apply to candidates, which are encoded once; drop it")
        reading = file.file.reading
        query = {role: own for role, own in reading.columns.items() if role == "query"}
        file.file.reading, file.inputs = replace(reading, columns=query), 1
        candidates, path = self.model.candidates, options.pop("candidates", None)
        chosen = options.pop("candidate_column", None) or (
            "candidate" in reading.chosen and reading.columns["candidate"]
        )
        if path or not candidates:
            candidates = self.model.index(Path(path), encoding=file.encoding, candidate_column=chosen or None)
        for _, queries in self.input_lines(file, {"n_best": 3} | options):
            yield candidates.search(queries, **options)


def _as_answer(result: Match | Retrieval) -> Answer:
    if isinstance(result, Match):
        return (int(result.output >= 0.5), result.output) if result.output else (None, None)
    if result.output is None:
        return None, result.probability or None
    return (result.output[0].text, result.probability) if result.output else ("", None)
