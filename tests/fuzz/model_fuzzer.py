"""Damages the released fixtures, and uses whatever still loads: `model_fuzzer.py TARGET FIRST COUNT FOLDER`.

A round depends on its number alone. It must end in sound results or a SeqsmithError. This is a program, so
that a crash or a hang ends only itself, and the memory cap binds nothing else.
"""

import faulthandler
import functools
import json
import math
import os
import shutil
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from random import Random

from model_damage import assemble, damage_bytes, damage_json, damage_model, parse, to_json

import seqsmith
from seqsmith import SeqsmithError
from seqsmith.modelfile import ModelFile, read_file, sealed

TESTS = Path(__file__).parents[1]
FIXTURES = TESTS / "fixtures" / "format-1"
RUNS = {"lm": FIXTURES} | {path.name: path for path in sorted((FIXTURES / "runs").iterdir())}
TEXTS = ["we saw Ann Lee near Zoë", "", "cabé", "我喜欢北京 AB1 the soup"]
SPARE_MEMORY = 1 << 30
HANG_SECONDS = 120  # a round takes milliseconds


@functools.cache
def sound_models() -> dict[str, bytes]:
    paths = [*FIXTURES.glob("*/*.safetensors"), *FIXTURES.glob("runs/*/run/checkpoints/*")]
    models = {path.relative_to(FIXTURES).as_posix(): path.read_bytes() for path in paths}
    models |= {
        f"lm/{path.name}": path.read_bytes() for path in FIXTURES.parent.glob("format-2/*.safetensors")
    }
    models |= {
        f"seq2seq/{path.name}": path.read_bytes() for path in FIXTURES.parent.glob("format-3/*.safetensors")
    }
    for path in FIXTURES.parent.glob("format-4/*.safetensors"):
        models[f"labelling/{path.name}" + " in int8" * read_file(path).is_int8] = path.read_bytes()
    # The fixtures have subwords only in a language model.
    subwords = parse(models["lm/subword.safetensors"])[0]["vocabulary"] | {"decompose": False}
    header, tensors = parse(models["seq2seq/recurrent.safetensors"])
    rows = [row % 6 for row in range(len(seqsmith.load(FIXTURES / "lm/subword.safetensors").spec.vocabulary))]
    tensors |= {name: tensors[name][rows] for name in ("source.weight", "target.weight", "target.bias")}
    models["subword pairs"] = assemble(
        header | {"source": subwords, "target": subwords}, tensors, checksum=True
    )
    for name, content in list(models.items()):
        if "checkpoints" not in name and "int8" not in name:
            models[f"{name} in int8"] = ModelFile.from_bytes(content).to_int8().to_bytes()
    return dict(sorted(models.items()))


def uses_of(model) -> list:
    task = model.file.header["task"]
    if task == "lm":
        return [lambda: model.generate("the "), lambda: model.score(TEXTS), lambda: model.evaluate(TEXTS)]
    if task == "seq2seq":
        sources = TEXTS if model.spec.source else [FIXTURES / "seq2seq" / "line.png"]
        sources = [f"{own}\tV;PST" for own in sources] if "conditions" in model.info() else sources
        return [
            lambda: model.predict(sources, words=bool(model.spec.source)),
            lambda: model.predict(sources, alignments=True),
            lambda: model.predict(sources, top_p=0.9, n_best=2, seed=0),
            lambda: model.score([(source, "A B") for source in sources]),
        ]
    inputs = [(TEXTS[0], text) for text in TEXTS] if task == "ranker" else TEXTS

    def score_own_answers():
        answers = [task == "ranker" or result.output for result in model.predict(inputs)]
        return model.score([pair for pair in zip(inputs, answers, strict=True) if pair[1]])

    return [lambda: model.predict(inputs), score_own_answers]


def assert_no_nan(result) -> None:
    assert not (isinstance(result, float) and math.isnan(result)), "a result is not a number"
    if isinstance(result, dict | list | tuple):
        for part in result.values() if isinstance(result, dict) else result:
            assert_no_nan(part)


def use(model) -> None:
    json.dumps([model.info(), repr(model)])
    for action in uses_of(model):
        with suppress(SeqsmithError):
            assert_no_nan(action())


def loading(random: Random, folder: Path, tell) -> None:
    name = random.choice(list(sound_models()))
    content, what = damage_model(random, sound_models()[name])
    tell(f"{name}: {what}")
    (folder / "model.safetensors").write_bytes(content)
    model = seqsmith.load(folder, threads=1)
    use(model)
    seqsmith.export(folder, folder / "export", int8=not model.file.is_int8)
    try:
        exported = seqsmith.load(folder / "export", threads=1)
    except SeqsmithError as error:
        raise AssertionError("the export does not load") from error
    use(exported)
    if random.random() < 0.3:
        seqsmith.export(folder, folder / "model.onnx", onnx=True)


def fine_tuning(random: Random, folder: Path, tell) -> None:
    from released_task import Parity, data_in

    from seqsmith.custom import fit

    trainable = [name for name in sound_models() if "int8" not in name and "image" not in name]
    name = random.choice(trainable)
    task = parse(sound_models()[name])[0]["task"]
    content, what = damage_model(random, sound_models()[name])
    tell(f"{name}: {what}")
    (folder / "base").write_bytes(content)
    given = {"out": folder / "run", "from_": folder / "base", "steps": 2, "batch": 4}
    given |= {"device": "cpu", "threads": 1, "quiet": True}
    if task == "custom":
        fit(Parity, **given)
    else:
        use(seqsmith.train(task, data_in(RUNS[task]), **given))


def copy_run(task: str, target: Path) -> Path:
    """A run of that task, half way. These fixtures' records predate the checksum, so they are given one."""
    if task == "custom":
        return shutil.copytree(TESTS / "fixtures" / "release-0.1.0" / "runs" / task, target)
    record = shutil.copytree(RUNS[task] / "run", target) / "run.json"
    record.write_text(json.dumps(sealed(json.loads(record.read_bytes()), 1)))
    return target


def resuming(random: Random, folder: Path, tell) -> None:
    from released_task import resume

    task = random.choice(list(RUNS))
    run = copy_run(task, folder / "run")
    if random.random() < 0.2:
        resume(task, RUNS[task], out=run)
    (run / "report.html").write_text("In the way, so that no round spends its time on a report.")
    newest = max((run / "checkpoints").glob("step-*"))
    others = [run / name for name in ("run.json", "run.json", "metrics.jsonl", "model.safetensors")]
    path = random.choice([newest, newest, newest, random.choice(sorted(newest.parent.iterdir())), *others])
    content = path.read_bytes()
    if path.suffix == ".safetensors":
        content, what = damage_model(random, content)
    elif random.random() < 0.15:
        content, what = damage_bytes(random, content)
    else:
        records = list(map(json.loads, content.splitlines() if path.suffix == ".jsonl" else [content]))
        record = random.choice(records)
        what = damage_json(random, random.choice([record, record.get("settings", record)]))
        content = "".join(to_json(record) + "\n" for record in records).encode()
    tell(f"{task}, {path.name}: {what}")
    path.write_bytes(content)
    # The custom task's batch normalisation cannot take parts of one row, which is no fault of the folder.
    given = random.choice([{}, {}, {"steps": 32}]) | ({"accumulate": 1} if task == "custom" else {})
    result = resume(task, RUNS[task], out=run, **given)
    if task != "custom":
        use(result)


def cap_memory() -> None:
    """At what the libraries have reserved, and a little more. A sanitizer has a cap of its own."""
    if sys.platform == "linux" and "ASAN_OPTIONS" not in os.environ:
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_MEMORY,) * 2)


def is_refusal(error: Exception) -> bool:
    """To run out of memory is to have tried a large allocation."""
    return isinstance(error, SeqsmithError) and "memory" not in str(error)


def main(target: str, first: str, count: str, scratch: str) -> None:
    """Prints a line for each failure, then the count of each outcome. FOLDER/round names the latest round."""
    play = {"loading": loading, "fine-tuning": fine_tuning, "resuming": resuming}[target]
    if play is not loading:
        sys.path.append(str(TESTS / "kits"))
        import released_task  # noqa: F401
    warnings.simplefilter("ignore", seqsmith.SeqsmithWarning)
    faulthandler.enable()
    cap_memory()
    folder, latest = Path(scratch, "files"), Path(scratch, "round")
    outcomes = {"used": 0, "refused": 0, "failed": 0}
    for number in range(int(first), int(first) + int(count)):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            play(Random(number), folder, lambda what, n=number: latest.write_text(f"round {n}: {what!a}"))
            outcomes["used"] += 1
        except Exception as error:
            outcomes["refused" if is_refusal(error) else "failed"] += 1
            if not is_refusal(error):
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"{Path(place.filename).name}:{place.lineno} {error!a:.150} in {latest.read_text()}")
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
