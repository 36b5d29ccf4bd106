"""Which of the two packages is installed, and whether it can train or use a GPU.

`seqsmith-runtime` holds the same files as `seqsmith`. What only training needs is its extra, `train`.
"""

import importlib.util
import re

from seqsmith.errors import DeviceError, SeqsmithError, warn

FULL, RUNTIME = "seqsmith", "seqsmith-runtime"
OLDEST_TORCH = (2, 11)
_TORCH = "torch>={}.{}".format(*OLDEST_TORCH)


def installed_packages() -> list[str]:
    return [name for name in (FULL, RUNTIME) if _version(name)]


def warn_if_both_are_installed() -> None:
    if len(installed_packages()) > 1:
        warn(
            f"{FULL} and {RUNTIME} are both installed. They share their files, so removing or upgrading one "
            f"breaks the other: run `pip uninstall {FULL} {RUNTIME}`, then install one of them"
        )


def torch_problem() -> str | None:
    """Why PyTorch cannot be used, found without the seconds that importing it takes."""
    if importlib.util.find_spec("torch") is None:
        return "not installed"
    version = _version("torch")
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        return f"too old ({version})"
    return None


def require_training() -> None:
    problem, missing = torch_problem(), _missing_for_training()
    if not problem and not missing:
        return
    cause = f"PyTorch, which is {problem}" if problem else "packages that are not installed"
    remedy = _install_command([_TORCH, *missing] if problem else missing)
    if installed_packages() == [RUNTIME]:
        remedy += f", or replace {RUNTIME}, which only runs models, with the full package, {FULL}"
    raise SeqsmithError(f"training needs {cause}. Run {remedy}")


def require_torch_for(device: str) -> None:
    if problem := torch_problem():
        raise DeviceError(
            f"--device {device} needs PyTorch, which is {problem}. "
            f"Run {_install_command([_TORCH])}, or use --device cpu"
        )


def _missing_for_training() -> list[str]:
    from importlib import metadata

    if not _version(RUNTIME):
        return []
    extra = (
        re.fullmatch(r'(([\w.-]+)[^;]*); extra == "train"', line) for line in metadata.requires(RUNTIME) or ()
    )
    return [match[1] for match in extra if match and match[2] != "torch" and not _version(match[2])]


def _version(package: str) -> str | None:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _install_command(requirements: list[str]) -> str:
    return "`pip install {}`".format(" ".join(f'"{requirement}"' for requirement in requirements))
