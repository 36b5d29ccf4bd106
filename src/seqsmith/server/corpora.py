"""The corpora that a request can ask a language model not to copy. Only the server's owner names files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from seqsmith.data import Location
from seqsmith.errors import SettingError
from seqsmith.runtime.originals import Originals
from seqsmith.server.catalogue import Paths, as_list, split_name

Corpora = Paths | Mapping[str, Paths]


def read_corpora(given: Corpora, language_models: Sequence[str]) -> dict[str, Originals]:
    """By model. A path is for all language models, unless it is written NAME=PATH."""
    if isinstance(given, Mapping):
        entries: list[tuple[str | None, Location]] = [
            (name, path) for name, paths in given.items() for path in as_list(paths)
        ]
    else:
        entries = [split_name(path) for path in as_list(given)]
    files: dict[str, tuple[Path, ...]] = {}
    for name, path in entries:
        if not language_models or name not in (None, *language_models):
            raise SettingError(
                f"--novel {path} is for {'a language model' if name is None else name}, and the language "
                f"models served are: {', '.join(language_models) or 'none'}"
            )
        for model in language_models if name is None else [name]:
            files[model] = (*files.get(model, ()), Path(path))
    read = {paths: Originals(paths) for paths in set(files.values())}
    return {model: read[paths] for model, paths in files.items()}
