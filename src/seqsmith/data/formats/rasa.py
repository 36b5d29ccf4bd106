"""Rasa's NLU training data in YAML: intents with their examples, in which entities are marked."""

import re
from collections.abc import Iterator

from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows

SUFFIXES = (".yml", ".yaml")
# [text](entity), [text](entity:value), [text]{"entity": ...} or [text][{"entity": ...}, ...]
_ENTITY = re.compile(r"\[([^\][]+)\](?:\(([^:()]+)(?::[^()]*)?\)|(\{[^{}]*\}|\[\{[^][]*\}\]))")


def is_rasa(file: File) -> bool:
    return any(line.rstrip() == "nlu:" for line in file.sample) or file.suffix in SUFFIXES


def read(file: File) -> Rows:
    return Rows("Rasa's NLU data", _rows(file), ["text", "intent", "spans"])


def _rows(file: File) -> Iterator[Row]:
    import yaml

    # Nodes know their lines, and leave an intent such as `no` the text that it is.
    def entry(node: yaml.Node | None, key: str) -> yaml.Node | None:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        return next((value for name, value in pairs if name.value == key), None)

    try:
        blocks = entry(yaml.compose(file.whole(), yaml.BaseLoader), "nlu")
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise file.fault(
            line, f"not valid YAML ({getattr(error, 'problem', 'unreadable')}). Mend the line"
        ) from None
    for block in dict.fromkeys(blocks.value) if isinstance(blocks, yaml.SequenceNode) else ():
        intent, examples = entry(block, "intent"), entry(block, "examples")
        if not isinstance(intent, yaml.ScalarNode) or examples is None:  # a synonym, regex or lookup table
            continue
        if isinstance(examples, yaml.ScalarNode):
            for number, text in enumerate(examples.value.split("\n"), start=examples.start_mark.line + 2):
                if text.strip() and not text.lstrip().startswith(("-", "#")):
                    raise file.fault(number, "an example begins with `- `. Mend the line")
                if text.lstrip().startswith("-"):
                    yield _row(number, text.lstrip()[1:].strip(), intent.value)
        for item in examples.value if isinstance(examples, yaml.SequenceNode) else ():
            if isinstance(node := entry(item, "text") or item, yaml.ScalarNode):
                yield _row(node.start_mark.line + 1, node.value.strip(), intent.value)


def _row(line: int, marked: str, intent: str) -> Row:
    text, spans, done = "", [], 0
    for found in _ENTITY.finditer(marked):
        text += marked[done : found.start()] + found[1]
        labels = [found[2]] if found[2] else re.findall(r'"entity"\s*:\s*"([^"]+)"', found[3])
        spans += [[len(text) - len(found[1]), len(text), label] for label in labels]
        done = found.end()
    return Row(line, [text + marked[done:], intent, spans])
