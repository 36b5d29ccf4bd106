"""What the best model makes of some examples: its worst errors, or else a sample."""

import base64
import difflib
import heapq
import io
import time
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from seqsmith.modelfile import ModelFile
from seqsmith.text.sources import counted
from seqsmith.training.page.markup import Child, tag
from seqsmith.training.task import OUTCOMES_AT_ONCE, Outcome, Task

_ERRORS_SHOWN = 20
_LONGEST_CELL, _LONGEST_SAMPLE = 400, 4000
_WIDEST_IMAGE = 1024


def examples(task: Task, model: ModelFile, seconds: float) -> list[Element]:
    """Looks for errors for about that long. A task need offer neither errors nor samples."""
    deadline = time.monotonic() + seconds
    if found := _errors(task.outcomes(model), deadline):
        return found
    if text := task.sample(model, model.header["metrics"]["step"]):
        return [tag("h2", "Sample"), tag("pre", _cut(text, _LONGEST_SAMPLE), class_="card text", dir="auto")]
    return []


def _errors(outcomes: Iterable[Outcome], deadline: float) -> list[Element]:
    wrong, seen, whole = [], 0, True
    for seen, outcome in enumerate(outcomes, start=1):
        if outcome.error > 0:
            wrong.append(outcome)
        if seen % OUTCOMES_AT_ONCE == 0 and time.monotonic() > deadline:
            whole = False
            break
    if not seen:
        return []
    worst = heapq.nlargest(_ERRORS_SHOWN, wrong, key=lambda outcome: outcome.error)
    tried = f"{'the' if whole else 'the first'} {counted(seen, 'validation example')}"
    count = tag("p", f"The best model is wrong on {f'{len(wrong):,}' if wrong else 'none'} of {tried}.")
    head = tag("tr", *(tag("th", name, scope="col") for name in ("Input", "Expected", "Model's answer")))
    table = tag("table", tag("thead", head), tag("tbody", *map(_row, worst)), class_="card errors")
    return [tag("h2", "Worst validation errors"), count, *([table] if worst else [])]


def _row(outcome: Outcome) -> Element:
    given, wanted, found = (_cut(text, _LONGEST_CELL) for text in outcome[:3])
    wanted_parts, found_parts = _with_differences(wanted, found)
    cells: dict[str, list[Child]] = {
        "Input": [_picture(outcome), given],
        "Expected": wanted_parts,
        "Answer": found_parts,
    }
    return tag(
        "tr",
        *(
            tag("td", tag("div", *parts, class_="text", dir="auto"), data_label=label)
            for label, parts in cells.items()
        ),
    )


def _with_differences(wanted: str, found: str) -> tuple[list[Child], list[Child]]:
    """Marks the words that differ or, in single words, the letters; nothing if little is shared."""
    joint = " " if " " in wanted + found else ""
    sides = [text.split(" ") if joint else list(text) for text in (wanted, found)]
    matcher = difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False)
    if matcher.ratio() < (0.4 if joint else 0.5):
        return [wanted], [found]
    marked: tuple[list[Child], list[Child]] = ([], [])
    for change, *bounds in matcher.get_opcodes():
        for parts, side, start, end in zip(marked, sides, bounds[::2], bounds[1::2], strict=True):
            if text := joint.join(side[start:end]):
                parts += [joint if parts else "", text if change == "equal" else tag("mark", text)]
    return marked


def _picture(outcome: Outcome) -> Element | None:
    if outcome.image is None:
        return None
    from PIL import Image

    image, content = Image.fromarray(outcome.image), io.BytesIO()
    image.thumbnail((_WIDEST_IMAGE, _WIDEST_IMAGE))
    image.save(content, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return tag("img", src=source, alt="The image, as the model sees it")


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"
