"""Turns a regular expression into an automaton over bytes. A script, run by `patterns.compile_pattern`.

Rust's regex-automata builds the automaton, through outlines-core. That work can be neither bounded nor
interrupted from outside, so it has a process of its own, which dies at the limits that it sets itself.
Python's `re` decides which characters each part of the pattern stands for, so both agree on what matches.

It reads a JSON object, and writes a line of JSON and then the table of transitions. To start quickly, it
imports nothing of Seqsmith's.
"""

import contextlib
import functools
import json
import os
import re
import signal
import sys
from array import array
from typing import Any

MEMORY = 256 << 20
MOST_STATES = 20_000

# A noncharacter. Put after the pattern, it keeps the library from settling for the first alternative that
# matches, as `a` in `a|ab`. Put before it, it makes cheap the automaton for a search from anywhere in a text,
# which the library builds too. No transition on it is kept, so it also stands for a class with no member.
END = "\U0010ffff"
_CASED_BELOW = 0x1F000

_TOKEN = re.compile(
    r"""(?P<comment> \(\?\#(?:\\.|[^)\\])*\) )
      | (?P<flags> \(\?[a-zA-Z]+\) )
      | (?P<open> \((?!\?) | \(\?P<[^>]*> | \(\?[-a-zA-Z]*: )
      | (?P<close> \) )
      | (?P<bar> \| )
      | (?P<start> \^ | \\A )
      | (?P<end> \$ | \\[Zz] )
      | (?P<repeat> [*+?] | \{(?:[0-9]+|[0-9]*,[0-9]*)\} ) (?P<manner> [?+]? )
      | (?P<refused> \(\?<?P?. | \\[bB] | \\(?![0-7]{3})[1-9] )
      | (?P<atom> \[\^?+\]?+(?:\\.|[^]\\])*\] | \\(?:x.{2}|u.{4}|U.{8}|N\{[^}]*\}|[0-7]{1,3}|.) | . )""",
    re.VERBOSE | re.DOTALL,
)


class RefusalError(Exception):
    """Completes the sentence "--regex ..."."""


@functools.cache
def _all_characters() -> str:
    points = array("I", range(0xD800)) + array("I", range(0xE000, ord(END)))
    return points.tobytes().decode("utf-32")


def _escaped(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"


class Translation:
    """A pattern in the library's syntax, with each class cut down to the characters that can be written."""

    def __init__(self, pattern: str, alphabet: str | None, familiar: str) -> None:
        self._alphabet = alphabet  # in order; None for all of Unicode
        self._familiar = re.compile(familiar)
        self._scopes = [""]  # the pattern's flags, then the opening of each group that is open
        self._classes: dict[str, str] = {}
        self.lacking: list[str] = []
        parts: list[str] = []
        position, ended = 0, False
        while token := _TOKEN.match(pattern, position):
            position, kind, text = token.end(), token.lastgroup, token[0]
            if kind == "comment":
                continue
            if text in tuple("# \t\n\r\f\v") and re.fullmatch(self._in_scope(" "), ""):  # verbose
                if text == "#":
                    position = (pattern + "\n").index("\n", position) + 1
                continue
            # The whole text has to match, so an anchor in its usual place says nothing.
            misplaced = kind == "start" and parts[-1:] not in ([], ["|"])
            if misplaced or (kind in ("start", "end") and self._scopes[1:]) or (ended and kind != "bar"):
                raise RefusalError("has an anchor inside it. It always matches the whole text; drop ^ and $")
            ended = kind == "end"
            if kind == "refused" or token["manner"] == "+":
                raise RefusalError(
                    f"cannot use {text} (at character {token.start() + 1}). Do without look-around, "
                    "word boundaries, back-references, atomic groups and possessive repeats"
                )
            if part := self._translate(token):
                parts.append(part)
        self.text = f"{_escaped(END)}(?:{''.join(parts)}){_escaped(END)}"

    def _translate(self, token: re.Match[str]) -> str:
        text = token[0]
        if token["repeat"]:
            return token["repeat"].replace("{,", "{0,")
        if token["open"]:
            self._scopes.append(text if text.endswith(":") else "(?:")
            return "(?:"
        if token["close"]:
            self._scopes.pop()
        elif token["flags"]:
            self._scopes[0] += text
        return self._class_of(text) if token["atom"] else text if token["close"] or token["bar"] else ""

    def _in_scope(self, text: str) -> str:
        return "".join(self._scopes) + text + ")" * (len(self._scopes) - 1)

    def _class_of(self, atom: str) -> str:
        finder = self._in_scope(f"(?:{atom})+")
        if finder not in self._classes:
            # A run may span characters outside the alphabet: they are never offered.
            runs = re.findall(finder, self._candidates(atom))
            familiar = list(filter(self._familiar.search, runs))
            if not familiar and atom not in self.lacking:
                self.lacking.append(atom)
            if familiar and re.search(r"\\[wWdD]", atom):  # with every script, one \w would take 300 states
                runs = familiar
            ranges = "".join(f"{_escaped(run[0])}-{_escaped(run[-1])}" for run in runs)
            self._classes[finder] = f"[{ranges or _escaped(END)}]"
        return self._classes[finder]

    def _candidates(self, atom: str) -> str:
        """The characters that `atom` might match. A search of all Unicode for each letter would be slow."""
        if self._alphabet is not None:
            return self._alphabet
        if len(atom) > 1 or atom == ".":
            return _all_characters()
        if atom.lower() != atom.upper() and re.match(self._in_scope("a"), "A"):
            return _all_characters()[:_CASED_BELOW]
        return re.sub("[\ud800-\udfff]", "", atom)


def build(pattern: str, alphabet: str | None, familiar: str) -> tuple[dict[str, Any], bytes]:
    from outlines_core import Index, Vocabulary  # type: ignore[import-untyped]

    try:
        re.compile(pattern)
    except (re.error, OverflowError, ValueError) as error:
        raise RefusalError(f"is not a valid regular expression: {error}") from None
    translation = Translation(pattern, alphabet and alphabet.replace(END, ""), familiar)
    index = Index(translation.text, Vocabulary(256, {bytes([value]): [value] for value in range(256)}))
    moves: dict[int, dict[int, int]] = index.get_transitions()
    if len(moves) > MOST_STATES:
        raise MemoryError

    start = index.get_initial_state()
    for byte in END.encode():
        start = moves[start][byte]
    states = [start, *sorted(moves.keys() - {start})]
    *lead, last = END.encode()
    accepting, inside_end = [], []
    for state in states:
        row = moves[state]
        for byte in lead:
            row = moves[row[byte]] if byte in row else {}
        accepting.append(row.get(last) in index.get_final_states() if last in row else False)
        inside_end.append(row)
    for row in inside_end:
        row.pop(last, None)

    numbers = {state: number for number, state in enumerate(states)}
    columns = [array("i", [-1]) * len(states) for _ in range(257)]  # the last is the library's end of text
    for state, number in numbers.items():
        for byte, target in moves[state].items():
            columns[byte][number] = numbers[target]
    distinct: dict[bytes, int] = {}
    classes = [distinct.setdefault(column.tobytes(), len(distinct)) for column in columns[:256]]
    return {"classes": classes, "accepting": accepting, "lacking": translation.lacking}, b"".join(distinct)


def _limit_self(seconds: float) -> None:
    if sys.platform == "win32":  # there, only the parent's time limit holds
        return
    import resource

    os.nice(5)  # a server's other requests come first
    for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, MEMORY)):
        with contextlib.suppress(ValueError, OSError):  # already lower, or not supported
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.setitimer(signal.ITIMER_PROF, seconds)


def main() -> None:
    request = json.loads(sys.stdin.buffer.read())
    sys.path[:] = request["path"]
    _limit_self(request["seconds"])
    table = b""
    try:
        answer, table = build(request["pattern"], request["alphabet"], request["familiar"])
    except RefusalError as error:
        answer = {"refusal": str(error)}
    except (MemoryError, RecursionError, ValueError):  # the last is the library's, for its own limits
        answer = {"too_large": True}
    sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n" + table)


if __name__ == "__main__":
    main()
