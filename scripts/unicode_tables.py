"""Writes native/text/unicode_tables.inc. It needs Python 3.11, and the `regex` of VERSIONS.

The tables decide which row of a model's embedding a word gets, so other versions would change the answers of
released models. They are committed for that reason, and so that a build needs neither package.
"""

import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import regex

TARGET = Path(__file__).parents[1] / "native" / "text" / "unicode_tables.inc"
VERSIONS = "14.0.0", "2026.12.32"  # of Python's Unicode, and of `regex`

# In the order of the enums in unicode.h.
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Cs Co Cn"
BREAKS = "Other Control Extend ZWJ Regional_Indicator Prepend SpacingMark L V T LV LVT"
UNSPACED = "Han Hiragana Katakana Thai Lao Khmer Myanmar Tibetan"
RECORD_BITS = 11

EVERY = "".join(map(chr, range(sys.maxunicode + 1)))


def matching(members: str) -> set[str]:
    return set(regex.findall(f"[{members}]", EVERY, regex.VERSION1))


def decompositions() -> dict[str, str]:
    """The canonical ones, a step at a time. Hangul's are computed, and so not among them."""
    listed = ((own, unicodedata.decomposition(own)) for own in EVERY)
    return {
        own: "".join(chr(int(code, 16)) for code in codes.split())
        for own, codes in listed
        if codes and not codes.startswith("<")
    }


def traits(composed: dict[str, str]) -> list[set[str]]:
    """The members of each bit of `Trait`."""

    def having(test: Callable[[str], bool]) -> set[str]:
        return set(filter(test, EVERY))

    def ends_a_word(text: str) -> bool:
        return (text + "Σ").lower().endswith("ς")

    jamo = set(map(chr, [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]))
    seconds = {parts[1] for parts in composed.values()} | jamo
    return [
        having(str.isspace),
        having(str.isnumeric),
        # Python shows these two properties only through the final sigma.
        having(ends_a_word),
        having(lambda own: ends_a_word("a" + own) and not ends_a_word(own)),
        having(lambda own: not unicodedata.is_normalized("NFD", own)),
        having(lambda own: not unicodedata.is_normalized("NFC", own)) | seconds,
        matching(r"\w"),
        # The long vowel marks of kana belong to no script.
        matching("".join(rf"\p{{{script}}}" for script in UNSPACED.split()) + "\u30fc\uff70"),
        matching(r"\p{Extended_Pictographic}"),
        *(matching(rf"\p{{InCB={value}}}") for value in ("Consonant", "Linker", "Extend")),
    ]


def array(kind: str, name: str, items: Iterable[object]) -> str:
    lines = textwrap.wrap(" ".join(f"{item}," for item in items), 108, break_on_hyphens=False)
    return f"constexpr {kind} {name}[] = {{\n" + "".join(f"  {line}\n" for line in lines) + "};\n"


def tables() -> str:
    parts = decompositions()
    composed = {own: two for own, two in parts.items() if unicodedata.is_normalized("NFC", own)}
    sets = traits(composed)
    breaks = {own: at for at, name in enumerate(BREAKS.split()) for own in matching(rf"\p{{GCB={name}}}")}
    breaks |= dict.fromkeys("\r\n", 1)  # tokens hold no white space, so the two need not join
    categories = {name: at for at, name in enumerate(CATEGORIES.split())}
    scripts, records, runs, before = {"": 0}, {}, [], None
    for own in EVERY:
        script = unicodedata.name(own, "").partition(" ")[0] if own.isalpha() else ""
        record = (
            categories[unicodedata.category(own)],
            breaks[own],
            unicodedata.combining(own),
            scripts.setdefault(script, len(scripts)),
            sum(1 << bit for bit, members in enumerate(sets) if own in members),
            ord(own.lower()[0]) - ord(own),
        )
        if record != before:
            runs.append(ord(own) << RECORD_BITS | records.setdefault(record, len(records)))
        before = record
    assert len(records) <= 1 << RECORD_BITS

    def mappings(entries: Iterable[tuple[str, str]]) -> list[str]:
        return ["{{{},{},{}}}".format(*map(ord, own + two.ljust(2, "\0"))) for own, two in entries]

    return "\n".join(
        [
            "// Written by scripts/unicode_tables.py, from Python's Unicode {} and regex {}.\n".format(
                *VERSIONS
            )
            + "// The Unicode Character Database is © Unicode, Inc., under the Unicode License v3.\n",
            array("const char*", "scripts", (f'"{name}"' for name in scripts)),
            array(
                "Properties",
                "records",
                ("{{Category({}),Break({}),{},{},{},{}}}".format(*own) for own in records),
            ),
            array("std::uint32_t", "runs", runs),
            array("Mapping", "decompositions", mappings(parts.items())),
            array("Mapping", "compositions", mappings(sorted(composed.items(), key=lambda entry: entry[1]))),
        ]
    )


if __name__ == "__main__":
    if (found := (unicodedata.unidata_version, regex.__version__)) != VERSIONS:
        sys.exit(f"the tables need the versions {VERSIONS} of Unicode and regex, not {found}")
    TARGET.write_text(tables(), encoding="utf-8")
