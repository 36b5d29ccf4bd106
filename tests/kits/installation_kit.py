"""New environments, which see nothing of the checkout."""

import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


def run(*command, cwd, status=0, stdin="", variables=None):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=clean_variables() | (variables or {}),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def clean_variables():
    return {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MAKE"))}


class Environment:
    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "venv" / "bin"
        venv.create(folder / "venv", symlinks=True)
        (self.packages,) = folder.glob("venv/lib/*/site-packages")

    def pip(self, *arguments, **options):
        pip = (sys.executable, "-m", "pip", "--python", self.programs / "python")
        return run(*pip, *arguments, cwd=self.folder, **options)

    def python(self, code, *arguments, **options):
        return run(self.programs / "python", "-c", code, *arguments, cwd=self.folder, **options)

    def seqsmith(self, *arguments, **options):
        done = run(self.programs / "seqsmith", *arguments, cwd=self.folder, **options)
        assert "Traceback" not in done.stderr
        return done

    def install_on_borrowed_dependencies(self, source, *arguments, **options):
        """Saves gigabytes. Only what the installed package declares is lent, so an omission still shows."""
        done = self.pip("install", "--no-deps", "--no-cache-dir", source, *arguments, **options)
        (installed,) = metadata.distributions(path=[str(self.packages)])
        self._borrow_dependencies(installed, set())
        self.pip("check")
        return done

    def _borrow_dependencies(self, package, extras):
        for needed in map(Requirement, package.requires or ()):
            if needed.marker and not any(needed.marker.evaluate({"extra": name}) for name in {"", *extras}):
                continue
            lender = metadata.distribution(needed.name)
            entries = {file.parts[0] for file in lender.files} - {"..", "__pycache__"}
            new = [entry for entry in entries if not (self.packages / entry).exists()]
            for entry in new:
                (self.packages / entry).symlink_to(Path(lender.locate_file(entry)))
            if new or needed.extras:
                self._borrow_dependencies(lender, needed.extras)
