"""Turns the settings that steer a language model into the native core's guide."""

from typing import Any, cast

from seqsmith import _core
from seqsmith.errors import SettingError
from seqsmith.runtime.lm_engine import Ids
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.runtime.originals import as_originals
from seqsmith.runtime.patterns import Automata
from seqsmith.settings.lm import DEFAULT_NOVEL_SPAN, SPAN_NEEDS_CORPUS, GenerationSettings
from seqsmith.text.decoding import normalise
from seqsmith.text.units import utf8

_ENDLESS = 1 << 62


def guide_for(
    settings: GenerationSettings, spec: LanguageModelSpec, automata: Automata, prompt: str, ids: Ids
) -> _core.Guide | None:
    """None if plain sampling does all that is asked. Refuses a request that no text can meet."""
    wants_novelty = settings.novel is not None
    if settings.novel_span and not wants_novelty:
        raise SettingError(SPAN_NEEDS_CORPUS)
    automaton = None
    if settings.regex is not None or settings.stop or wants_novelty:
        automaton = automata.get(settings.regex, tuple(filter(None, map(normalise, settings.stop))))
        if (automaton.shortest or 0) > settings.most_symbols:
            raise SettingError(
                f"--length {settings.most_symbols} is too short for --regex, whose shortest match takes "
                f"{automaton.shortest:,} symbols; raise it"
            )
    elif settings.repetition_penalty == 1:
        return None
    guide = _core.Guide(
        symbols=len(spec.vocabulary),
        end=spec.start if spec.lines else -1,
        length=min(settings.most_symbols, _ENDLESS),
        prompt=ids,
        penalty=settings.repetition_penalty,
        window=settings.repetition_window,
        automaton=automaton,
        originals=as_originals(cast(Any, settings.novel)).index if wants_novelty else None,
        span=settings.novel_span or (DEFAULT_NOVEL_SPAN if wants_novelty and not spec.lines else 0),
        item_start=utf8(prompt) if wants_novelty and spec.lines else None,
    )
    if not guide.is_satisfiable:
        raise SettingError(
            "--novel cannot be met: every text that was tried within the other settings copies the corpus. "
            "Raise --length or --novel-span, or loosen --regex"
        )
    return guide
