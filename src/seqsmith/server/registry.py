"""The models that are served, by name, and their replacement when a file changes."""

import gc
import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqsmith.data.sources import Location
from seqsmith.errors import ModelError, SettingError, warn
from seqsmith.modelfile import MODEL_NAME, TRAINING, UNFINISHED, find_model, latest_model, peek_at_header
from seqsmith.server.errors import Refusal
from seqsmith.server.middleware import Metrics
from seqsmith.server.workers import release
from seqsmith.tasks import TASKS, amended, load_model, task_of
from seqsmith.terminal import tell

Paths = Location | Sequence[Location]
Models = Paths | Mapping[str, Location]
FINGERPRINT_HEADER = "Seqsmith-Fingerprint"
_Signature = tuple[int, int, int, int]  # of a file: inode, size, and the times of its last changes

Corpora = Paths | Mapping[str, Paths]


@dataclass(frozen=True)
class Served:
    """A request keeps the one that it began with, whatever happens to the file meanwhile."""

    name: str
    interface: Any  # of its task, with the model
    created: int
    fingerprint: str
    finished: bool

    @property
    def identity(self) -> dict[str, str]:
        return {"model": self.name, "system_fingerprint": self.fingerprint}

    @property
    def headers(self) -> dict[str, str]:
        return {FINGERPRINT_HEADER: self.fingerprint}

    @property
    def task(self) -> str:
        return str(self.interface.model.file.header["task"])

    @property
    def input(self) -> str:
        return str(self.interface.input_kind)

    def to_json(self) -> dict[str, Any]:
        usual = {"id": self.name, "object": "model", "created": self.created, "owned_by": "seqsmith"}
        own = {"task": self.task, "input": self.input, "info": self.interface.model.info()}
        return usual | own | {"system_fingerprint": self.fingerprint}


class Registry:
    def __init__(
        self, models: Models, metrics: Metrics, watch_seconds: float, lexicons: Corpora = ()
    ) -> None:
        locations = name_models(models)
        rows = {
            name: TASKS.get(str((peek_at_header(latest_model(own)) or {}).get("task")))
            for name, own in locations.items()
        }
        takers = [
            name
            for name, row in rows.items()
            if row and any(own.name == "lexicon" for own in row.commands.get("export", ()))
        ]
        self._lexicons = _assign(lexicons, "--lexicon", "seq2seq model", takers)
        self._paths = {name: latest_model(location) for name, location in locations.items()}
        self._metrics, self._watch_seconds = metrics, watch_seconds
        # Taken before the reading, so that a change during it is noticed.
        self._settled = {name: _signature(path) for name, path in self._paths.items()}
        self._failed: dict[str, _Signature | None] = {}
        self._served = {name: self._load(name, find_model(location)) for name, location in locations.items()}
        self._stop: threading.Event | None = None
        for name in self._paths:
            # An alert on an increase needs the zero before it.
            for outcome in ("loaded", "refused", "unfinished"):
                metrics.reloads.labels(name, outcome)

    def all(self) -> list[Served]:
        return list(self._served.values())

    def find(self, name: str) -> Served:
        self.watch()
        if name not in self._served:
            message = f"there is no model {name!r:.80}; this server has {', '.join(map(repr, self._served))}"
            raise Refusal(404, "model_not_found", message, "model")
        return self._served[name]

    def watch(self) -> None:
        """Starts the watch, once. Requests call it too: an app that is mounted in another has no lifespan."""
        if self._stop is None and self._watch_seconds:
            self._stop = threading.Event()
            threading.Thread(
                target=self._watch, args=[self._stop], name="seqsmith-watch", daemon=True
            ).start()

    def stop_watching(self) -> None:
        if self._stop:
            self._stop.set()
            self._stop = None

    def _watch(self, stop: threading.Event) -> None:
        changed = False
        while not stop.wait(self._watch_seconds):
            if changed:  # a round later, when requests have let go of the old model
                gc.collect()  # its objects form cycles
                release()
            changed = False
            for name, path in self._paths.items():
                if (signature := _signature(path)) != self._settled[name]:
                    self._replace(name, signature)
                    changed = True

    def _replace(self, name: str, signature: _Signature | None) -> None:
        old = self._served[name]
        try:
            new = self._load(name, self._paths[name])
            if new.finished and (new.task, new.input) != (old.task, old.input):
                raise ModelError(
                    f"{self._paths[name]} is now a {new.task} model of {new.input}, and clients expect a "
                    f"{old.task} model of {old.input}. Restart the server to change that"
                )
        except Exception as error:  # whatever it is, the watch must go on
            if name not in self._failed or self._failed[name] != signature:
                self._failed[name] = signature  # perhaps it is still being copied: look once more
                return
            self._metrics.reloads.labels(name, "refused").inc()
            warn(f"{name} keeps its old model: {error}")
        else:
            self._metrics.reloads.labels(name, "loaded" if new.finished else "unfinished").inc()
            if new.finished:
                self._served[name] = new
                tell(f"reloaded {name} from {self._paths[name]}: {new.fingerprint}")
            else:
                tell(f"{name} keeps its old model until the training of {self._paths[name]} has finished")
        self._failed.pop(name, None)
        self._settled[name] = signature

    def _load(self, name: str, path: Path) -> Served:
        while True:
            signature = _signature(path)
            model = load_model(path, 1)  # one thread a request: the cores are shared among requests instead
            model = amended(model, {"lexicon": self._lexicons.get(name)})
            header = peek_at_header(path) or {}
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
            digest.update(model.file.to_bytes() if name in self._lexicons else b"")
            fingerprint = digest.hexdigest()[:16]
            if signature and signature == _signature(path):  # so all three readings were of one file
                finished = not header.get(UNFINISHED) and TRAINING not in header
                return Served(
                    name, task_of(model.file.header)(model), signature[2] // 10**9, fingerprint, finished
                )


def name_models(models: Models) -> dict[str, Location]:
    """A path is named after its file or its run folder, unless it is written NAME=PATH."""
    named = list(models.items() if isinstance(models, Mapping) else map(_named, as_list(models)))
    if not named:
        raise SettingError("there is nothing to serve; give a model file or a run folder")
    locations: dict[str, Location] = {}
    for name, location in named:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise SettingError(f"{name!r} cannot be a model's name; give one, as in NAME={location}")
        if name in locations:
            raise SettingError(
                f"{locations[name]} and {location} are both called {name}; name one, as in NAME={location}"
            )
        locations[name] = location
    return locations


def as_list(paths: Paths) -> Sequence[Location]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def split_name(location: Location) -> tuple[str | None, Location]:
    """Of NAME=PATH, unless all of it is a path."""
    name, equals, rest = os.fspath(location).partition("=")
    if equals and os.sep not in name and not os.path.lexists(location):
        return name, rest
    return None, location


def _named(given: Location) -> tuple[str, Location]:
    name, location = split_name(given)
    if name is not None:
        return name, location
    path = Path(os.path.abspath(location))  # noqa: PTH100 (not `resolve`: a link has a name of its own)
    return path.parent.name if path.name == MODEL_NAME else path.name.removesuffix(".safetensors"), location


def _signature(path: Path) -> _Signature | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _assign(given: Corpora, flag: str, kind: str, takers: Sequence[str]) -> dict[str, tuple[Path, ...]]:
    """By model. A path is for all `takers`, unless it is written NAME=PATH."""
    if isinstance(given, Mapping):
        entries: list[tuple[str | None, Location]] = [
            (name, path) for name, paths in given.items() for path in as_list(paths)
        ]
    else:
        entries = [split_name(path) for path in as_list(given)]
    files: dict[str, tuple[Path, ...]] = {}
    for name, path in entries:
        if not takers or name not in (None, *takers):
            raise SettingError(
                f"{flag} {path} is for {f'a {kind}' if name is None else name}, and the {kind}s served are: "
                f"{', '.join(takers) or 'none'}"
            )
        for model in takers if name is None else [name]:
            files[model] = (*files.get(model, ()), Path(path))
    return files


def read_corpora(given: Corpora, served: Sequence[Served]) -> dict[str, Any]:
    """By model."""
    language_models = {own.name: own.interface for own in served if "generate" in own.interface.commands}
    files = _assign(given, "--novel", "language model", list(language_models))
    readers = {paths: language_models[model].corpus for model, paths in files.items()}
    read = {paths: reader(paths) for paths, reader in readers.items()}
    return {model: read[paths] for model, paths in files.items()}
