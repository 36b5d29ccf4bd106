"""Whether PyTorch is there: a deployment may leave it out."""

import importlib.util

from seqsmith.errors import DeviceError, SeqsmithError

OLDEST_TORCH = (2, 11)
_REMEDY = 'Run `pip install "torch>={}.{}"`'.format(*OLDEST_TORCH)


def torch_problem() -> str | None:
    """Why PyTorch cannot be used, found without the seconds that importing it takes."""
    from importlib import metadata  # slow to import

    if importlib.util.find_spec("torch") is None:
        return "not installed"
    torch = next(iter(metadata.distributions(name="torch")), None)  # a build on PYTHONPATH may have none
    if torch and tuple(map(int, torch.version.split(".")[:2])) < OLDEST_TORCH:
        return f"too old ({torch.version})"
    return None


def require_training() -> None:
    if problem := torch_problem():
        raise SeqsmithError(f"training needs PyTorch, which is {problem}. {_REMEDY}")


def require_torch_for(device: str) -> None:
    if problem := torch_problem():
        raise DeviceError(
            f"--device {device} needs PyTorch, which is {problem}. {_REMEDY}, or use --device cpu"
        )
