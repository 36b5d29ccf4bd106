"""Reads images as models see them: ink on a blank ground, at one height."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import DataError

if TYPE_CHECKING:
    from PIL.Image import Image

Pixels = NDArray[np.uint8]  # [width, height]: 0 is the ground, 255 the strongest ink

POSITION_WIDTH = 4  # columns of pixels that become one position of a source
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm")
# Not all that Pillow knows: some of its readers start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_WIDEST = 1 << 16


def are_images(sources: Sequence[str]) -> bool:
    return sum(source.lower().endswith(_SUFFIXES) for source in sources) > 0.9 * len(sources)


def locate(name: str, listed_in: Path | None) -> Path:
    """A relative path is tried beside the file that lists it, and then from the working folder."""
    spellings = (name, unicodedata.normalize("NFD", name), name.replace("\\", "/"))
    folders = [listed_in.parent, Path()] if listed_in else [Path()]
    paths = [folder / spelling for folder in folders for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def read_image(path: Path, height: int, place: str) -> Pixels:
    """`place` says where the path was given."""
    from PIL import Image, ImageOps

    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            return as_ink(ImageOps.exif_transpose(image), height)
    except (
        OSError,
        ValueError,
        SyntaxError,
        Image.DecompressionBombError,
        Image.DecompressionBombWarning,
    ) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            f"{place}: cannot read the image {path}: {cause}. Check the path and the file"
        ) from error


def as_ink(image: "Image", height: int) -> Pixels:
    """Dark on light and light on dark give the same, as do faint and strong print."""
    from PIL import Image

    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    positions = min(
        max(round(image.width * height / image.height / POSITION_WIDTH), 1), _WIDEST // POSITION_WIDTH
    )
    grey = (image if image.mode.startswith(("I", "F")) else image.convert("L")).convert("F")
    values = np.asarray(grey.resize((positions * POSITION_WIDTH, height), Image.Resampling.BILINEAR)).T
    values = np.nan_to_num(values - np.median(values))  # most of an image is ground
    if values.mean() < 0:
        values = -values
    strongest = max(float(np.quantile(values, 0.995)), float(values.max()) / 2, 1e-3)
    return np.ascontiguousarray(np.rint(np.clip(values / strongest, 0, 1) * 255), np.uint8)
