"""Reads images as sources: grey, upright, and at the model's height."""

import dataclasses
import io
import os
import re
import struct
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.errors import DataError
from seqsmith.machine import fitting_in_memory, require_memory

if TYPE_CHECKING:
    from PIL.Image import Image

Pixels = NDArray[np.uint8]  # [width, height]: 0 is the background, 255 the strongest foreground
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[gpb]m)\Z", re.IGNORECASE)
# Not all that Pillow knows: some of its readers start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
BYTES_A_PIXEL = 7  # at least: as decoded, turned upright, grey, and in floats
_SHRINK = "Scale it down or crop it"


@dataclasses.dataclass(frozen=True)
class ImagePixels:
    """An image that has been read already, at the model's height."""

    pixels: Pixels


def are_images(sources: Sequence[str]) -> bool:
    return sum(bool(_IMAGE_NAME.search(source)) for source in sources) > 0.9 * len(sources)


def locate(name: str, listed_in: Path | None) -> Path:
    """A relative path is tried beside the file that lists it, and then from the working folder."""
    spellings = (name, unicodedata.normalize("NFD", name), name.replace("\\", "/"))
    folders = [listed_in.parent, Path()] if listed_in else [Path()]
    paths = [folder / spelling for folder in folders for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def as_input(item: object, height: int, place: str) -> object:
    """As the native core takes it. A model of text has a `height` of 0."""
    if not height or (isinstance(item, str) and not item.strip()):
        return item
    if isinstance(item, str | os.PathLike):
        return read_image(locate(os.fspath(item).strip(), None), height, place).tobytes()
    if isinstance(item, ImagePixels):
        return item.pixels.tobytes()
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(item, pillow.Image):
        return normalise_image(item, height).tobytes() if item.width and item.height else ""
    raise DataError(f"{place} is of type {type(item).__name__}; give paths or Pillow images")


def read_image(path: Path, height: int, place: str) -> Pixels:
    """`place` says where the path was given."""
    from PIL import Image, ImageOps

    with (
        _refusing(f"{place}: cannot read the image {path}", "Check the path and the file"),
        fitting_in_memory(f"{place}: the image {path}", _SHRINK),
        warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        Image.open(path, formats=_FORMATS) as image,
    ):
        what = f"{place}: the image {path}, of {image.width:,} × {image.height:,} pixels,"
        require_memory(BYTES_A_PIXEL * image.width * image.height, what, _SHRINK)
        return normalise_image(ImageOps.exif_transpose(image), height)


def decode_image(content: bytes, height: int, place: str, admit: Callable[[int], None]) -> Pixels:
    """`admit` is told the number of pixels before any is decoded, and may raise."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with _refusing(f"{place}: cannot read the image", f"Give a whole {', '.join(_FORMATS)} file"):
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError:  # whose message holds an address in memory
            raise ValueError("its format is unknown") from None
        with image:
            admit(image.width * image.height)
            return normalise_image(ImageOps.exif_transpose(image), height)


@contextmanager
def _refusing(failure: str, remedy: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"{failure}: it has over {Image.MAX_IMAGE_PIXELS:,} pixels. {_SHRINK}") from error
    # The last three come from damaged EXIF and TIFF tags.
    except (OSError, ValueError, SyntaxError, TypeError, AttributeError, struct.error) as error:
        raise DataError(f"{failure}: {getattr(error, 'strerror', None) or error}. {remedy}") from error


def normalise_image(image: "Image", height: int) -> Pixels:
    """Dark on light and light on dark give the same, as do faint and strong print."""
    return _core.normalise_image(np.asarray(_grey(image)), height)


def _grey(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # more than 8 bits, which other modes would clip
        return Image.fromarray(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    if not image.has_transparency_data:
        return image.convert("L").convert("F")
    grey, alpha = image.convert("RGBA").convert("LA").split()
    values, opacity = np.asarray(grey), np.asarray(alpha)
    if not opacity.any():  # some programs leave the channel unused
        return grey.convert("F")
    background = int(np.median(values[opacity > opacity.max() // 2]))
    if np.median(opacity) <= opacity.max() // 2:  # then what shows is the foreground, and it may be white
        background = 255 if background < 128 else 0
    return Image.composite(grey, Image.new("L", image.size, background), alpha).convert("F")
