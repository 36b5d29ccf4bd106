"""Lexicons: CMUdict, Sphinx, Kaldi, the Montreal Forced Aligner, ipa-dict, and UniMorph's triples."""

import re
from collections.abc import Iterator

from seqsmith.data.inputs import File
from seqsmith.data.records import Row, Rows, mostly

SUFFIXES = (".dict", ".lex")
_COMMENTS = (";;;", "# ", "## ")
_VARIANT = re.compile(r"(?<=.)\(\d\d?\)$")  # as in read(2)
_DECIMAL = r"\d+\.\d+(?:e-?\d+)?|\de-\d+"
# A pronunciation's probability and, in Kaldi and MFA, three numbers for the silence around it.
_WEIGHTS = rf"(?:0\.\d+|1(?:\.0*)?|\d(?:\.\d+)?e-\d+)(?:(?:\s+(?:{_DECIMAL}|\d)){{3}})?"
_WEIGHTED = re.compile(rf"(\S+)\s+{_WEIGHTS}\s+(\S.*)")
_NUMBER = re.compile(r" *+(?:\d++\.?\d*+|\.\d++)(?:e-?\d++)? *")
_POSITION = re.compile(r"(?<=\S)_[BEIS](?!\S)")  # of a phone in its word, as Kaldi marks it
_MFA = re.compile(rf"\S+ *\t\s*{_WEIGHTS} *\t\s*[^\t]+")
# ARPAbet, pinyin, or up to two letters of IPA or SAMPA with their marks and stress.
_LETTER = r"[!-\u02af\u0370-\u03ff\u1d00-\u1dbf][\u02b0-\u036f\u207f]*+"
_PHONE = rf"(?>(?:[A-Z]{{1,3}}\d?|[a-z]{{1,6}}\d|[ˈˌ']?(?:{_LETTER}){{1,2}}\d?)(?!\S))"
_PHONES = re.compile(rf"{_PHONE}(?:\s++{_PHONE})*+")
_TRANSCRIPTIONS = re.compile("/[^/]+/(?:, ?/[^/]+/)*")
_FEATURES = re.compile(r"[A-Z][^\sa-z;(]*+(?:[;(]\S++)?")


def is_lexicon(file: File) -> bool:
    """Plain pairs with a tab, as WikiPron's, are a table. A file of sentences must not pass for a lexicon."""
    entries = _entries(file)
    if file.suffix in SUFFIXES or _are_weighted(entries):
        return True
    has_separators = 2 * sum(bool(re.search("[\t,;|]", line)) for line in entries) >= len(entries)
    rows = [re.split("\t" if has_separators else r"\s+", line, maxsplit=1) for line in entries]
    words, sounds = {row[0] for row in rows}, ["".join(row[1:]) for row in rows]
    has_variants = any(_VARIANT.sub("", word) in words for word in words if _VARIANT.search(word))
    if (has_variants and _are_short(sounds)) or are_transcriptions(sounds):
        return True
    if has_separators:
        has_plain_rows = any(line.count("\t") != 2 for line in entries)
        weighted = [line.rpartition("\t")[2] for line in entries if _MFA.fullmatch(line)]
        return has_plain_rows and _are_short(weighted)
    are_pairs = all(own and " " not in own for own in sounds)
    are_phones = 2 * sum(bool(_PHONES.fullmatch(own)) and " " in own for own in sounds) > len(sounds)
    return are_pairs or are_phones or _has_wide_gaps(entries)


def read(file: File) -> Rows:
    return Rows("lexicon", (row for row, _ in weighted_rows(file)), ["word", "pronunciation"])


def are_transcriptions(cells: list[str]) -> bool:
    """As ipa-dict has them: between slashes."""
    return mostly(map(_TRANSCRIPTIONS.fullmatch, cells))


def alternatives(sounds: str) -> list[str]:
    return re.split("(?<=/), ?(?=/)", sounds) if _TRANSCRIPTIONS.fullmatch(sounds) else [sounds]


def is_unimorph(file: File) -> bool:
    """Lemma, form and features, such as V;PST."""
    rows = [line.rstrip().split("\t") for line in file.sample]
    return are_features([row[2] if len(row) == 3 else "" for row in rows])


def are_features(cells: list[str]) -> bool:
    return mostly(_FEATURES.fullmatch(own.strip()) for own in cells) and 2 * sum(
        ";" in own for own in cells
    ) > len(cells)


def weighted_rows(file: File) -> Iterator[tuple[Row, float]]:
    """A word and a pronunciation, with its probability or else 1."""
    entries = _entries(file)
    are_weighted = _are_weighted(entries)
    gap = re.compile("  +" if _has_wide_gaps(entries) else r"\s+")
    for number, written in file.lines():
        if not (line := written.strip()) or line.startswith(_COMMENTS):
            continue
        weighted, cells = _WEIGHTED.fullmatch(line), line.split("\t")
        weight = "1"
        if cells[2:] and all(map(_NUMBER.fullmatch, cells[1:-1])):
            word, weight, sounds = cells[0], cells[1], cells[-1]
        elif weighted and (are_weighted or cells[2:] or "." in line.split()[1]):  # 1 may be a phone
            word, weight, sounds = weighted[1], line.split()[1], weighted[2]
        else:
            word, *rest = line.split("\t", 1) if "\t" in line else gap.split(line, maxsplit=1)
            sounds = "".join(rest)
        # CMUdict ends some lines with a comment.
        sounds = " ".join(re.sub(" # [A-Za-z][a-z]{2}.*", "", sounds).split())
        for own in alternatives(sounds):
            yield Row(number, [_VARIANT.sub("", word.strip()), own]), float(weight)


def _entries(file: File) -> list[str]:
    return [_POSITION.sub("", line).strip() for line in file.sample if not line.startswith(_COMMENTS)]


def _are_weighted(entries: list[str]) -> bool:
    found = [_WEIGHTED.fullmatch(line) for line in entries]
    return all(found) and _are_short([own[2] for own in found if own])


def _has_wide_gaps(entries: list[str]) -> bool:
    return sum(len(re.findall("  +", line)) == 1 for line in entries) > 0.9 * len(entries)


def _are_short(sounds: list[str]) -> bool:
    """As phones are, and unlike words."""
    symbols = " ".join(sounds).split()
    return len(symbols) > len(sounds) and len("".join(symbols)) <= 3 * len(symbols)
