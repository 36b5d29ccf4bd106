"""Decides whether a command is the same as the one that started a run."""

from collections.abc import Mapping
from typing import Any

from seqsmith.errors import RunError
from seqsmith.settings.config import BUDGETS
from seqsmith.settings.schema import definitions, flag, parse_values

# They belong to one command or one machine, so a later command never inherits them.
TRANSIENT = ("quiet", "device", "threads", "processes")


def settings_to_resume(
    record: Mapping[str, Any],
    task: str,
    settings_type: type,
    given: Mapping[str, Any],
    data: Mapping[str, Any],
) -> dict[str, Any]:
    """The frozen settings, with the changes that are allowed. Raises RunError naming any others."""
    if record.get("task") != task:
        raise _refusal([f"the task was {record.get('task')}, now {task}"])
    frozen = parse_values(settings_type, record["settings"])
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
    ]
    if differences:
        raise _refusal(differences)
    return frozen | dict(given)


def _refusal(differences: list[str]) -> RunError:
    return RunError(
        f"the run folder holds another run: {'; '.join(differences)}. "
        "Give the first command again, use another --out, or add --restart to start over"
    )
