"""Fills in the report's template from plain data, and keeps its faults and its cost away from the run."""

import base64
import difflib
import io
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import jinja2
import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import flag
from seqsmith.files import write_atomically
from seqsmith.report.charts import History, ticks
from seqsmith.report.wording import as_flag_value, clock, in_words, shown_metrics
from seqsmith.terminal import printable, tell

State = Literal["training", "stopped", "failed", "finished"]

_MARK = '<meta name="generator" content="Seqsmith training report"'
_LEAST_PAUSE_SECONDS = 10
_SHARE_OF_TIME = 0.01  # that refreshes may take
_WIDEST_IMAGE = 1024


class ReportPage:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.history = History()
        self.cost = 0.0  # seconds that the slowest refresh took
        self.due_at = 0.0  # by time.monotonic()
        self._template = _TEMPLATES.get_template("report.html.jinja")  # compiling is no part of that cost
        self._has_complained = False

    def write(self, state: State, remark: str | None, describe_run: Callable[[], Mapping[str, Any]]) -> None:
        """`describe_run` gives the template's variables. Nothing is raised: a run matters more."""
        began = time.monotonic()
        try:
            if self.path.exists() and not is_report(self.path):
                self._complain("is not Seqsmith's, so it is left alone; move it to get a report")
            else:
                page = self._template.render(describe_run(), state=state, remark=remark, history=self.history)
                # A file's name may hold lone surrogates.
                write_atomically(self.path, printable(page).encode(errors="replace"))
        except Exception as error:
            self._complain(f"could not be refreshed, which does the run no harm: {error.__cause__ or error}")
        now = time.monotonic()
        self.cost = max(self.cost, now - began)
        self.due_at = now + max(_LEAST_PAUSE_SECONDS, (now - began) / _SHARE_OF_TIME)

    def says_finished(self) -> bool:
        return b'data-state="finished"' in _opening(self.path)

    def _complain(self, message: str) -> None:
        if not self._has_complained:
            tell(f"warning: {self.path} {message}")  # not `warn`, which a filter may turn into an error
        self._has_complained = True


def is_report(path: Path) -> bool:
    return _MARK.encode() in _opening(path) and not path.is_symlink()


def clear_report(path: Path) -> None:
    if is_report(path):
        write_atomically(path, f"{_MARK}><p>This run has started over.</p>".encode())


def _opening(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(256)
    return b""


def differences(wanted: str, found: str) -> list[list[tuple[str, bool]]]:
    """Each text in parts, marking the words that differ or, in single words, the letters."""
    joint = " " if " " in wanted + found else ""
    sides = [text.split(" ") if joint else list(text) for text in (wanted, found)]
    matcher = difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False)
    if matcher.ratio() < (0.4 if joint else 0.5):  # nearly all would be marked
        return [[(wanted, False)], [(found, False)]]
    marked: list[list[tuple[str, bool]]] = [[], []]
    for change, *bounds in matcher.get_opcodes():
        for parts, side, start, end in zip(marked, sides, bounds[::2], bounds[1::2], strict=True):
            if start < end:
                parts += [(joint if parts else "", False), (joint.join(side[start:end]), change != "equal")]
    return marked


def png(pixels: NDArray[np.uint8]) -> str:
    from PIL import Image

    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_WIDEST_IMAGE, _WIDEST_IMAGE))
    image.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_HELPERS = (as_flag_value, clock, differences, flag, in_words, png, shown_metrics, time.strftime, ticks)
_TEMPLATES.globals.update({helper.__name__: helper for helper in _HELPERS})
