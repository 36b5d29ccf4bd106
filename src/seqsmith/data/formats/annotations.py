"""The exports of Prodigy, Label Studio and spaCy, as records of `text`, `label` and `spans`."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from seqsmith.data.formats import jsonl
from seqsmith.data.inputs import File
from seqsmith.data.records import Ahead, Row, Rows, Tally
from seqsmith.data.tables import Table
from seqsmith.errors import DataError

Record = dict[str, Any]

# What Label Studio's JSON-MIN and CSV add to a task's data and answers.
_FLAT_EXPORT = {"id", "annotator", "annotation_id"}
_BOOKKEEPING = {*_FLAT_EXPORT, "created_at", "updated_at", "lead_time", "agreement"}
_DISAGREEMENT = "its annotators disagree. Mark one annotation as the ground truth, or delete the others"


def read(file: File) -> Rows:
    """Any other JSON, such as doccano's, is read as it is."""
    records = jsonl.records(file)
    ahead = Ahead((line, _from_spacy(own)) for line, record in records for own in _paragraphs(record))
    head = [record if isinstance(record, dict) else {} for _, record in ahead.head] or [{}]
    if _are_prodigys(head):
        return _converted(file, ahead, _from_prodigy, "Prodigy's JSONL", "not accepted")
    if all(isinstance(own.get("data"), dict) and own.keys() & {"annotations", "completions"} for own in head):
        return _converted(file, ahead, _from_label_studio, "Label Studio's JSON", "not annotated")
    if any(own.keys() >= _FLAT_EXPORT for own in head):
        return _read_flat_export(file, ahead, "Label Studio's JSON-MIN")
    return jsonl.as_rows(file, ahead, "JSONL")


def read_table(table: Table) -> Rows | None:
    """Of an export that was saved as a table, or loaded into a frame. None for any other."""

    def records(rows: Iterable[Row]) -> Iterator[tuple[int, Record]]:
        return ((line, dict(zip(names, cells, strict=False))) for line, cells, _ in rows if cells)

    names = table.header or []
    if set(names) >= _FLAT_EXPORT:
        return _read_flat_export(table.file, records(table), "Label Studio's CSV")
    if _are_prodigys([own for _, own in records(table.head)]):
        return _converted(table.file, records(table), _from_prodigy, "Prodigy's rows", "not accepted")
    return None


def _are_prodigys(records: list[Record]) -> bool:
    answered = [own for own in records if own.get("answer")]
    return all(own["answer"] in ("accept", "reject", "ignore") for own in answered) and any(
        own.keys() & {"label", "accept", "spans", "_input_hash"} for own in answered
    )


def _read_flat_export(file: File, records: Iterable[tuple[int, Any]], form: str) -> Rows:
    """Label Studio's JSON-MIN and CSV have a record for each annotation, and those of a task are adjacent."""
    last: Record = {}

    def convert(record: Record) -> Record | None:
        own = {name: _choices(cell) for name, cell in record.items() if name not in _BOOKKEEPING}
        is_repeat = last.get("id") == record["id"]
        if is_repeat and last["fields"] != own:
            raise DataError(_DISAGREEMENT)
        last.update(id=record["id"], fields=own)
        return own if record.get("annotation_id") and not is_repeat else None

    return _converted(file, records, convert, form, "not annotated, or a second annotator's")


def _converted(
    file: File,
    records: Iterable[tuple[int, Any]],
    convert: Callable[[Any], Record | None],
    form: str,
    fault: str,
) -> Rows:
    def converted() -> Iterator[tuple[int, Record]]:
        dropped = Tally()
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
                dropped.add(file.place(line))
            else:
                yield line, found
        dropped.warn(f"dropped {{}} as {fault}", "record")

    return jsonl.as_rows(file, converted(), form)


def _paragraphs(record: Any) -> list[Any]:
    """Of a document in spaCy's JSON for training. Any other record stands for itself."""

    def convert(paragraph: Record) -> Record:
        tokens = [token for sentence in paragraph.get("sentences", ()) for token in sentence["tokens"]]
        return {
            "text": paragraph.get("raw") or [token["orth"] for token in tokens],
            "cats": {own["label"]: own["value"] for own in paragraph.get("cats", ())},
            "tokens": [token["orth"] for token in tokens],
            "tags": [token.get("ner") or token.get("tag") for token in tokens],
        }

    if isinstance(record, dict) and "paragraphs" in record:
        with suppress(KeyError, TypeError, AttributeError):
            if all(own.keys() & {"raw", "sentences"} for own in record["paragraphs"]):
                return list(map(convert, record["paragraphs"]))
    return [record]


def _from_spacy(record: Any) -> Any:
    """(text, {"entities": ...}) of its examples, and `cats` and span groups of `Doc.to_json`."""
    if isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict):
        record = {"text": record[0], **record[1]}
    if not isinstance(record, dict):
        return record
    if isinstance(cats := record.get("cats"), dict):
        true = [
            name
            for name, own in cats.items()
            if own is True or (type(own) is jsonl.Number and float(own) >= 0.5)
        ]
        record = {name: own for name, own in record.items() if name != "cats"} | {"label": true}
    elif isinstance(cats, list):  # doccano's intents
        record = {"label": cats} | record
    groups = record.get("spans")
    if isinstance(groups, dict) and all(isinstance(own, list) for own in groups.values()):
        record = record | {"spans": record.get("ents") or [span for own in groups.values() for span in own]}
    return {name: _choices(own) if isinstance(own, dict) else own for name, own in record.items()}


def _choices(cell: Any) -> Any:
    """Label Studio wraps several choices in an object, which its CSV holds as JSON."""
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return cell["choices"] if isinstance(cell, dict) and cell.keys() == {"choices"} else cell


def _from_prodigy(record: Record) -> Record | None:
    if record.get("answer") != "accept":
        return None
    chosen = {"label": record["accept"] or record.get("label")} if "accept" in record else {}
    if isinstance(spans := record.get("spans"), list):
        chosen["spans"] = [own for own in spans if own.get("answer", "accept") == "accept"]
    return {name: own for name, own in record.items() if name not in ("answer", "tokens")} | chosen


def _from_label_studio(task: Record) -> Record | None:
    """Each control is a column under its own name. A task's only one is also `label` or `target`."""
    annotations = task.get("annotations") or task.get("completions") or ()
    done = [own for own in annotations if not own.get("was_cancelled")]
    answers = [_answers(own["result"]) for own in [own for own in done if own.get("ground_truth")] or done]
    if any(own != answers[0] for own in answers):
        raise DataError(_DISAGREEMENT)
    # A label that was imported with the task is no annotation.
    data = {"data.label" if name == "label" else name: own for name, own in task["data"].items()}
    only = {"text": next(iter(data.values()))} if len(data) == 1 else {}
    return data | only | answers[0] if answers else None


def _answers(results: list[Record]) -> Record:
    controls: dict[str, Record] = {"label": {}, "target": {}}
    spans = []
    for result in results:
        value = result.get("value", {})  # a relation has none
        if "start" in value:
            span = {name: value[name] for name in ("start", "end", "labels", "text") if name in value}
            spans += [span] * ("labels" in value)
        elif labels := value.get("choices") or ["/".join(own) for own in value.get("taxonomy", ())]:
            controls["label"][result["from_name"]] = sorted(labels)
        elif "rating" in value:
            controls["label"][result["from_name"]] = value["rating"]
        elif "text" in value:
            controls["target"][result["from_name"]] = value["text"]
    named = {name: own for kind in controls.values() for name, own in kind.items()}
    only = {role: own for role, kind in controls.items() if len(kind) == 1 for own in kind.values()}
    return named | only | {"spans": sorted(spans, key=str)}
