"""The packed npm package, installed outside the checkout: in Node, in a browser and in a worker."""

import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from embedding_kit import assert_same, cases, example_in, make
from native_builds import ROOT, run

import seqsmith
from seqsmith import _core

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")]

TYPESCRIPT = "typescript@5.9"
# WebAssembly computes as the portable kernels do, but its logarithms come from another C library.
TOLERANCE = 1e-6


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    make("wasm")
    folder = shutil.copytree(ROOT / "tests" / "embedding" / "js", tmp_path_factory.mktemp("js") / "project")
    (folder / "package.json").write_text('{"type": "module"}')
    with pytest.MonkeyPatch.context() as patch:  # Emscripten comes with a Node, for a machine that has none
        patch.setenv(
            "PATH", f"{os.environ['PATH']}{os.pathsep}{ROOT / 'build' / 'tools' / 'emscripten' / 'bin'}"
        )
        packed = run("npm", "pack", "--silent", ROOT / "build" / "npm", cwd=folder).strip()
        run("npm", "install", "--no-audit", "--no-fund", f"./{packed}", TYPESCRIPT, cwd=folder)
        yield folder


@pytest.fixture(scope="module")
def wanted(project, models):
    before = _core.active_kernels()
    _core.activate_kernels("portable")
    listed = [{"name": path.name, "cases": cases(shutil.copy(path, project), "utf16")} for path in models]
    _core.activate_kernels(before)
    results = [[case.pop("results") for case in model["cases"]] for model in listed]
    for settings in (case["settings"] for model in listed for case in model["cases"]):
        settings |= {"seed": str(settings["seed"])} if "seed" in settings else {}  # too large for a number
    (project / "cases.json").write_text(json.dumps(listed))
    return results


def test_node_answers_as_python_does(project, wanted):
    program = """import { readFile } from "node:fs/promises"; import { answers } from "./answers.js";
    console.log(await answers(readFile));"""
    assert_same(json.loads(run("node", "--input-type=module", "-e", program, cwd=project)), wanted, TOLERANCE)


@pytest.mark.parametrize("in_worker", [False, True], ids=["page", "worker"])
def test_a_browser_answers_as_python_does(project, wanted, visit, in_worker):
    asking = "(await import('./answers.js')).answers(async (name) => (await fetch(name)).blob())"
    (project / "worker.js").write_text(f"postMessage(await {asking});")
    (project / "index.html").write_text('<!doctype html><link rel="icon" href="data:,">')
    waiting = "new Promise((done, fail) => Object.assign(new Worker('worker.js', { type: 'module' }), {"
    waiting += "onmessage: (event) => done(event.data), onerror: fail }))"
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            page = visit(f"http://127.0.0.1:{server.server_port}/")
            found = page.evaluate(f"async () => {waiting if in_worker else asking}")
        finally:
            server.shutdown()
    assert_same(json.loads(found), wanted, TOLERANCE)


@pytest.mark.usefixtures("wanted")
def test_the_packages_own_behaviour(project):
    assert "# fail 0" in run("node", "--test", "--test-reporter=tap", "package.test.js", cwd=project)


def test_the_types_suit_a_strict_program(project):
    flags = "--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"
    assert run("node", "node_modules/typescript/bin/tsc", *flags, "types.ts", cwd=project) == ""


def test_the_module_is_small(project):
    assert (project / "node_modules" / "seqsmith" / "seqsmith.wasm").stat().st_size <= 1_500_000


@pytest.mark.usefixtures("wanted")
def test_the_manuals_example_runs(project):
    g2p = shutil.copy(project / "seq2seq-lstm.safetensors", project / "g2p.safetensors")
    shutil.copy(project / "lm-lstm.safetensors", project / "play.safetensors")
    (project / "main.js").write_text(example_in("js"))
    first, rest = run("node", "main.js", cwd=project).split("\n", 1)
    assert (first, len(rest)) == (seqsmith.load(g2p).predict("bonjour").output, 200)
