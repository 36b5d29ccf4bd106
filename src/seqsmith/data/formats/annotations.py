"""The JSON of doccano, Prodigy, Label Studio and spaCy, as records of `text`, `label` and `spans`."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from seqsmith.data.formats import jsonl
from seqsmith.data.records import Ahead, File, Rows
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, warn

Record = dict[str, Any]


class Span(NamedTuple):
    start: int  # in characters of the text as given
    end: int
    label: str
    quoted: str = ""  # what it covers, if the tool says so


def read(file: File) -> Rows:
    """Any other JSON is read as it is."""
    ahead = Ahead((line, _from_spacy(record)) for line, record in jsonl.records(file))
    head = [record if isinstance(record, dict) else {} for _, record in ahead.head] or [{}]
    answered = [own for own in head if "answer" in own]
    if all(own["answer"] in ("accept", "reject", "ignore") for own in answered) and any(
        own.keys() & {"label", "accept", "spans", "_input_hash"} for own in answered
    ):
        return jsonl.as_rows(file, _converted(file, ahead, _from_prodigy, "not accepted"), "Prodigy's JSONL")
    if all(isinstance(own.get("data"), dict) and own.keys() & {"annotations", "completions"} for own in head):
        return jsonl.as_rows(
            file, _converted(file, ahead, _from_label_studio, "not annotated"), "Label Studio's JSON"
        )
    return jsonl.as_rows(file, ahead, "JSONL")


def as_spans(cell: Any) -> list[Span] | None:
    """Each is [start, end, label], or an object in any of the tools' spellings. None for another value."""
    if isinstance(cell, str) and cell.replace(" ", "").startswith(("[[", "[{", "[(", "[]")):
        with (
            suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError),
            warnings.catch_warnings(action="ignore"),
        ):
            cell = json.loads(cell) if '"' in cell else ast.literal_eval(cell)
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        if isinstance(cell, list):
            return [span for item in cell for span in _spans(item)]
    return None


def _spans(item: Any) -> list[Span]:
    if isinstance(item, dict):
        start, end = (item[name] if name in item else item[f"{name}_offset"] for name in ("start", "end"))
        label = next((item[name] for name in ("label", "labels", "entity", "type") if name in item), [None])
    else:
        start, end, label = item if isinstance(item, list | tuple) else ()
    labels = label if isinstance(label, list) else [label]
    if not all(isinstance(own, str | int) and str(own).strip() for own in labels):
        raise ValueError
    quoted = item.get("text") if isinstance(item, dict) else None
    return [Span(int(start), int(end), str(own), quoted if isinstance(quoted, str) else "") for own in labels]


def placed(span: Span, text: str) -> Span | None:
    """Where it covers what it quotes. Tools in a browser may count an emoji as two characters."""

    def fits(own: Span) -> bool:
        found, quoted = (
            re.sub(r"\s|\\n", "", part).casefold() for part in (text[own.start : own.end], own.quoted)
        )
        return found == quoted

    if not span.quoted or fits(span):
        return span
    units = text.encode("utf-16-le")
    start, end = (len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in span[:2])
    return moved if fits(moved := span._replace(start=start, end=end)) else None


def _converted(
    file: File, records: Iterable[tuple[int, Any]], convert: Any, fault: str
) -> Iterator[tuple[int, Record]]:
    dropped = first = 0
    for line, record in records:
        try:
            found = convert(record)
        except (KeyError, TypeError, AttributeError) as error:
            raise file.fault(
                line, f"this record is not like the others ({error!r:.80}). Export it again"
            ) from None
        except DataError as error:
            raise file.fault(line, str(error)) from None
        if found is None:
            dropped, first = dropped + 1, first or line
        else:
            yield line, found
    if dropped:
        warn(f"dropped {counted(dropped, 'record')} that were {fault}; the first is at {file.place(first)}")


def _from_spacy(record: Any) -> Any:
    """(text, {"entities": ...}) of its examples, and `cats` and span groups of `Doc.to_json`."""
    if isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict):
        record = {"text": record[0], **record[1]}
    if not isinstance(record, dict):
        return record
    if isinstance(record.get("cats"), dict):
        record = {name: own for name, own in record.items() if name != "cats"} | {
            "label": _chosen(record["cats"])
        }
    if isinstance(groups := record.get("spans"), dict) and all(
        isinstance(own, list) for own in groups.values()
    ):
        record = record | {"spans": record.get("ents") or [span for own in groups.values() for span in own]}
    # Label Studio's JSON-MIN wraps several choices.
    return {
        name: own["choices"] if isinstance(own, dict) and own.keys() == {"choices"} else own
        for name, own in record.items()
    }


def _chosen(scores: Record) -> list[str]:
    return [
        name
        for name, own in scores.items()
        if own is True or (isinstance(own, jsonl.Number) and float(own) >= 0.5)
    ]


def _from_prodigy(record: Record) -> Record | None:
    if record.get("answer") != "accept":
        return None
    chosen = {"label": record["accept"]} if "accept" in record else {}
    return {name: own for name, own in record.items() if name not in ("answer", "tokens")} | chosen


def _from_label_studio(task: Record) -> Record | None:
    """Each control is a column under its own name. A task's only one is also `label` or `target`."""
    done = [
        own
        for own in task.get("annotations") or task.get("completions") or ()
        if not own.get("was_cancelled")
    ]
    answers = [_answers(own["result"]) for own in [own for own in done if own.get("ground_truth")] or done]
    if any(own != answers[0] for own in answers):
        raise DataError(
            "its annotators disagree. Mark one annotation as the ground truth, or delete the others"
        )
    return task["data"] | answers[0] if answers else None


def _answers(results: list[Record]) -> Record:
    controls: dict[str, Record] = {"label": {}, "target": {}}
    spans = []
    for result in results:
        value = result.get("value", {})  # a relation has none
        if "labels" in value and "start" in value:
            spans.append({name: value[name] for name in ("start", "end", "labels", "text") if name in value})
        elif "start" not in value and (
            labels := value.get("choices") or ["/".join(own) for own in value.get("taxonomy", ())]
        ):
            controls["label"][result["from_name"]] = sorted(labels)
        elif "start" not in value and "text" in value:
            controls["target"][result["from_name"]] = value["text"]
    named = {name: own for kind in controls.values() for name, own in kind.items()}
    only = {role: own for role, kind in controls.items() if len(kind) == 1 for own in kind.values()}
    return named | only | {"spans": sorted(spans, key=str)}
