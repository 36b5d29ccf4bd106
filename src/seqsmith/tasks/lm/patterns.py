"""Regular expressions and stop strings, as automata over a model's symbols."""

import json
import re
import signal
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from seqsmith import _core
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.errors import SeqsmithError, SettingError, flag
from seqsmith.machine import while_waiting
from seqsmith.tasks.lm.spec import LanguageModelSpec

_LONGEST_PATTERN = 20_000
_KEPT_ENTRIES = 64
_KEPT_BYTES = 16 << 20
# The compiler limits its own processor time, where it can. This is for where it cannot.
_WAIT_SECONDS = 5 if sys.platform == "win32" else 60
_POLL_SECONDS = 0.05
# Seconds of processor time, and compilers at once. A usual pattern never waits for a costly one's second try.
_TRIES = ((0.15, threading.BoundedSemaphore(2)), (1, threading.BoundedSemaphore(1)))
_TOO_LARGE = (
    "needs too large an automaton. Lower its counts of repeats, write [a-z] or (?a)\\w for \\w, "
    "and avoid a long fixed count after an open repeat, as in .*a.{20}"
)


class Automata:
    """One model's automata. It keeps the latest, and the latest refusals, which cost more to make."""

    def __init__(self, model: _core.LanguageModel, spec: LanguageModelSpec) -> None:
        self._model, self._spec = model, spec
        self._kept: OrderedDict[Hashable, _core.Automaton | tuple[str, str | None]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, pattern: str | None, stops: tuple[str, ...]) -> _core.Automaton:
        if len(pattern or "") > _LONGEST_PATTERN:
            raise _refusal(f"takes {_LONGEST_PATTERN:,} characters at most; shorten it")
        key = pattern, stops, flag("regex")  # a refusal is kept as it was worded for its caller
        with self._lock:
            found = self._kept.get(key)
        if found is None:
            try:
                found = self._build(pattern, stops)
            except SettingError as error:
                found = str(error), error.setting
        with self._lock:
            is_new = key not in self._kept
            self._kept[key] = found
            self._kept.move_to_end(key)
            while is_new and (len(self._kept) > _KEPT_ENTRIES or self._kept_bytes() > _KEPT_BYTES):
                self._kept.popitem(last=False)
        if isinstance(found, tuple):
            raise SettingError(*found)
        return found

    def _kept_bytes(self) -> int:
        return sum(each.size for each in self._kept.values() if not isinstance(each, tuple))

    def _characters(self) -> tuple[str | None, str]:
        """The alphabet, or None if the model builds characters from bytes; and a class of those it knows."""
        spellings = [
            own
            for own in self._spec.vocabulary.spellings[UNKNOWN + 1 :]
            if own != b"\n" or not self._spec.lines
        ]
        parts = {own[0] for own in spellings if len(own) == 1 and not own.isascii()}
        whole = b"".join(own for own in spellings if len(own) > 1 or own.isascii())
        alphabet = "".join(sorted(set(whole.decode())))
        # A byte model has only the bytes that it has seen, and a subword model all of them.
        seen = map(_starting_with, parts) if self._spec.vocabulary.unit == "byte" else ()
        return None if parts else alphabet, f"[\\x00{re.escape(alphabet)}{''.join(seen)}]"

    def _build(self, pattern: str | None, stops: tuple[str, ...]) -> _core.Automaton:
        compiled, lacking = (None, []) if pattern is None else compile_pattern(pattern, *self._characters())
        try:
            automaton = self._model.automaton(compiled, stops)
        except ValueError:
            raise _refusal(_TOO_LARGE) from None
        if automaton.is_satisfiable:
            return automaton
        if lacking and self._spec.vocabulary.unit != "subword":  # which spells any character
            cause = f"it has no symbol for {', '.join(map(_quoted, lacking[:5]))}"
        else:
            cause = f"its {self._spec.vocabulary.unit} symbols cannot spell a match"
            cause += " without a line break" * self._spec.lines + f" that is free of {flag('stop')}" * bool(
                stops
            )
        raise _refusal(f"matches nothing that this model can write: {cause}. Change the pattern")


def compile_pattern(pattern: str, alphabet: str | None, familiar: str) -> tuple[_core.Pattern, list[str]]:
    """The automaton, and the parts of the pattern that match nothing that `familiar` does.

    Of Unicode's ranges of letters and digits, \\w and \\d keep those in which `familiar` finds a character.
    """
    request = {"pattern": pattern, "alphabet": alphabet, "familiar": familiar}
    for seconds, semaphore in _TRIES:
        while not semaphore.acquire(timeout=_POLL_SECONDS):
            while_waiting.get()()
        try:
            status, output, log = _run_compiler(request | {"seconds": seconds})
        except OSError as error:
            raise SeqsmithError(
                f"{flag('regex')} needs to start {sys.executable!r}, and could not: {error}"
            ) from error
        finally:
            semaphore.release()
        if sys.platform == "win32" or status != -signal.SIGPROF:
            break
    # Its timer ran out, or Rust was refused memory.
    if sys.platform != "win32" and -status in (signal.SIGPROF, signal.SIGABRT):
        raise _refusal(_TOO_LARGE)
    if status:
        cause = log.decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
        raise SeqsmithError(
            f"the compiler of {flag('regex')} failed ({cause}); check that outlines-core is installed"
        )
    head, _, columns = output.partition(b"\n")
    answer = json.loads(head)
    if not columns:
        raise _refusal(answer.get("refusal", _TOO_LARGE))
    accepting = np.array(answer["accepting"], np.uint8)
    table = np.frombuffer(columns, np.int32).reshape(-1, len(accepting)).T.copy()
    return _core.Pattern(np.array(answer["classes"], np.int32), table, accepting), answer["lacking"]


def _run_compiler(request: Mapping[str, object]) -> tuple[int, bytes, bytes]:
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pattern_compiler.py"))]
    given = json.dumps({**request, "path": list(map(str, sys.path))}).encode()
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child,
        ThreadPoolExecutor() as pool,
    ):
        try:
            answer = pool.submit(child.communicate, given)  # after a timeout, it would send no more input
            for _ in range(round(_WAIT_SECONDS / _POLL_SECONDS)):
                while_waiting.get()()
                with suppress(TimeoutError):
                    output, log = answer.result(_POLL_SECONDS)
                    return child.returncode, output, log
        finally:
            child.kill()
    raise _refusal(_TOO_LARGE)


def _starting_with(byte: int) -> str:
    """The range of the characters whose UTF-8 starts so, as part of a class."""
    if not 0xC2 <= byte <= 0xF4:
        return ""
    base, bits, least = (
        (0xC0, 6, 0) if byte < 0xE0 else (0xE0, 12, 0x800) if byte < 0xF0 else (0xF0, 18, 0x10000)
    )
    first, after = (byte - base) << bits, (byte - base + 1) << bits
    return f"{chr(max(first, least))}-{chr(min(after - 1, sys.maxunicode))}"


def _quoted(part: str) -> str:
    """As it was typed: `repr` would double each backslash."""
    return f"'{part[:40]}'" if part.isprintable() else repr(part[:40])


def _refusal(reason: str) -> SettingError:
    return SettingError(f"{flag('regex')} {reason}", "regex")
