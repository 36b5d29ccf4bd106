"""A ranker's settings, and its use on the command line, over HTTP and in ONNX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqsmith.data.decoding import read_whole
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.tables import item_rows
from seqsmith.errors import DataError, SettingError
from seqsmith.settings import AUTO, option, pick, setting
from seqsmith.tasks.encoder.interface import BATCH, EncoderCodec, EncoderInterface
from seqsmith.tasks.encoder.settings import COLUMN_HELP, PooledSettings
from seqsmith.tasks.interface import Arrays, Budget, InputFile, Item, as_lines, padded, to_json
from seqsmith.tasks.ranker.model import Hit, Ranker, RankerSpec, keys_of
from seqsmith.terminal import as_cell

_CANDIDATE_NAMES = ("candidate", "candidates", "answer", "answers", "text", "passage", "document")


@dataclass(frozen=True, kw_only=True)
class RankerSettings(PooledSettings):
    holdout: float = setting(
        AUTO, "Share of the queries held out when there is no --valid: 10% of 20 or more.", least=0, below=1
    )
    query_column: str | None = setting(None, f"The queries' {COLUMN_HELP}")
    candidate_column: str | None = setting(None, f"The candidates' {COLUMN_HELP}")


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
        if file.suffix not in (".tsv", ".xlsx"):  # its pairs have tabs
            file.warn_of_columns()
        if "candidates" in options:
            yield from self._search(file, as_json, {"n_best": 3} | options)
            return
        if "n_best" in options:
            raise SettingError("the best candidates are those of a file; add --candidates FILE")
        for first, lines in self.input_lines(file, options):
            for number, line in enumerate(lines, start=first):
                if line.strip() and line.count("\t") != 1:
                    raise DataError(
                        f"{file}, line {number:,}: give a query, one tab and a candidate; or give queries "
                        "alone, with --candidates FILE"
                    )
            matches = self.model.predict(lines, **options)
            yield as_lines(
                to_json(match.to_json()) if as_json else f"{match.output:.6g}" for match in matches
            )

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        if fields.keys() != self.request_fields.keys():
            return None
        return Item((fields["query"], fields["candidate"]), budget.read(fields.values(), "inputs"), number)

    def _search(self, file: InputFile, as_json: bool, options: dict[str, Any]) -> Iterator[str]:
        if "batch" in options:
            raise SettingError("--batch does not apply with --candidates, which are encoded once; drop it")
        path = Path(options["candidates"])
        rows = item_rows(path, read_whole(path, file.encoding, compose=False), _CANDIDATE_NAMES)
        if not (rows := [row for row in rows if not looks_blank(row.cells[0])]):
            raise DataError(f"{path} is empty. Give a candidate on each line")
        candidates = self.model.index([row.cells[0] for row in rows])

        def shown(hits: list[Hit]) -> str:
            if as_json:
                found = [{"text": text, "score": score, "line": rows[row].line} for text, score, row in hits]
                return to_json({"output": found})
            return "\t".join(f"{as_cell(' '.join(text.split()))}\t{score:.6g}" for text, score, _ in hits)

        for _, queries in self.input_lines(file, options):
            yield as_lines(shown(candidates.top(query, options["n_best"])) for query in queries)
