"""Decides whether a command is the same as the one that started a run."""

import json
from collections.abc import Mapping
from typing import Any

from seqsmith.errors import RunError, SettingError
from seqsmith.modelfile import CUSTOM_TASK
from seqsmith.settings.config import BUDGETS
from seqsmith.settings.schema import definitions, flag, parse_values
from seqsmith.training.inspection import REMEDY

# They belong to one command or one machine, so a later command never inherits them.
TRANSIENT = ("quiet", "device", "threads", "processes")

# Parts of a custom task's identity. A record that lacks them is older, and still resumes.
LAYERS, DETAILS, START = "checksum of the network's layers", "list of details", "checksum of from_'s weights"

_LARGEST_FP32 = 3.4e38
_CHOSEN_FOR_ALL = (
    "accumulate optimizer rate adam_rate momentum beta2 epsilon weight_decay average schedule warmup decay "
    "rate_factor rate_period valid_every log_every checkpoint_every "
)
_CHOSEN_FOR = {
    "lm": "unit lines tie weight_dropout window reset valid_symbols",
    "seq2seq": "source_unit target_unit encoder_layers label_smoothing best_by",
    "tagger": "feature_dropout",
    "segmenter": "feature_dropout",
    "classifier": "feature_dropout pool label_smoothing",
    "ranker": "feature_dropout pool",
}
_CHOSEN_BY_ARCH = {"cnn": "widths", "transformer": "layers heads feed_forward"}


def settings_to_resume(
    record: Mapping[str, Any],
    task: str,
    settings_type: type,
    given: Mapping[str, Any],
    data: Mapping[str, Any],
) -> dict[str, Any]:
    """The frozen settings, with the changes that are allowed. Raises RunError naming any others."""
    if record.get("task") != task:
        raise _refusal([f"the task was {record.get('task')!s:.80}, now {task}"])
    frozen = _frozen_settings(record, settings_type)
    free = {name for name, definition in definitions(settings_type).items() if definition.rules.free}
    differences = []
    for name in definitions(settings_type):
        then, now = frozen.get(name), given.get(name)
        if name in free or then == now or (now is None and name not in record["given"]):
            continue
        if name in BUDGETS and then is not None and now is not None and now > then:
            continue
        was = "was not given" if then is None else f"was {then}"
        note = " (a budget can only grow)" if name in BUDGETS and None not in (then, now) else ""
        differences.append(f"{flag(name)} {was}, now {'not given' if now is None else now}{note}")
    differences += [
        f"the {name} has changed"
        if name == "data"
        else f"the {name} was {record['data'].get(name)}, now {value}"
        for name, value in data.items()
        if record["data"].get(name) != value
        and (name in record["data"] or name not in (LAYERS, DETAILS, START))
    ]
    if differences:
        raise _refusal(differences)
    return frozen | dict(given)


def is_same_command(record: Mapping[str, Any], command: Mapping[str, Any]) -> bool:
    """Both have the keys of run.json."""

    def essence(of: Mapping[str, Any]) -> object:
        given = {name: value for name, value in of["given"].items() if name not in TRANSIENT}
        return json.loads(json.dumps([of.get("task"), of["data"], of["rules"], given]))

    return essence(record) == essence(command)


def _frozen_settings(record: Mapping[str, Any], settings_type: type) -> dict[str, Any]:
    try:
        frozen = parse_values(settings_type, record["settings"])
        settings_type(**frozen)
        if missing := [name for name in _always_chosen(record["task"], frozen) if name not in frozen]:
            raise SettingError(f"it lacks {flag(missing[0])}")
        if max(frozen["rate"], frozen["adam_rate"]) * max(frozen["weight_decay"], 1) > _LARGEST_FP32:
            raise SettingError("its rates overflow")
    except SettingError as error:
        raise RunError(
            f"the run folder's run.json is damaged, or from a newer Seqsmith ({error!s:.200}); {REMEDY}"
        ) from error
    return frozen


def _always_chosen(task: str, frozen: Mapping[str, Any]) -> list[str]:
    """What every recipe has filled in since format 1. A setting of a later release must not be added."""
    names = _CHOSEN_FOR_ALL + _CHOSEN_FOR.get(task, "")
    if "batch_tokens" not in frozen:
        names += " batch"
    if task != CUSTOM_TASK:
        names += f" arch hidden embedding dropout {_CHOSEN_BY_ARCH.get(frozen.get('arch', ''), 'layers')}"
    if frozen.get("source_unit") == "image":
        names += " image_height channels augment ctc"
    if frozen.get("sequence_smoothing"):
        names += " sequence_temperature"
    if frozen.get("smoothing_schedule") == "sigmoid":
        names += " smoothing_ramp"
    if frozen.get("scheduled_sampling") and frozen.get("sampling_schedule", "sigmoid") == "sigmoid":
        names += " sampling_ramp"
    return names.split()


def _refusal(differences: list[str]) -> RunError:
    return RunError(
        f"the run folder holds another run: {'; '.join(differences)}. "
        "Give the first command again, use another --out, or add --restart to start over"
    )
