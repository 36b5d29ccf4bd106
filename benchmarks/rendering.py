"""Lines of text as noisy images. The fonts come with matplotlib and Pillow, so every machine has the same."""

import functools
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

TRAINING_FONTS = [
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Italic",
    "STIXGeneral",
]
DEVELOPMENT_FONTS = ["cmr10", "cmss10"]  # the recipe was tuned on these
TEST_FONT = "Aileron"  # Pillow's own


class Words(NamedTuple):
    training: list[str]
    development: list[str]
    test: list[str]


def split_words(text: str) -> Words:
    """No word is in two parts, in any letter case."""
    spellings = {word.lower(): word for word in re.findall(r"\b[A-Za-z]{2,}\b", text)}
    words = sorted(spellings.values())
    random.Random(0).shuffle(words)
    tenth = len(words) // 10
    return Words(words[2 * tenth :], words[tenth : 2 * tenth], words[:tenth])


@functools.cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    if name == TEST_FONT:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)


def render(text: str, font_name: str, generator: np.random.Generator) -> Image.Image:
    size = int(generator.integers(14, 41))
    font = _font(font_name, size)
    left, right, top, bottom = generator.uniform(0.05, 0.3, 4) * size
    shape = round(left + font.getlength(text) + right), round(top + 1.05 * size + bottom)
    image = Image.new("L", shape, int(generator.integers(180, 256)))
    ImageDraw.Draw(image).text((left, top + 0.8 * size), text, int(generator.integers(0, 80)), font, "ls")
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(generator.uniform(0, 0.025) * size)))
    noisy = pixels + generator.normal(0, generator.uniform(4, 24), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_lines(listing: Path, words: Sequence[str], fonts: Sequence[str], count: int, seed: int) -> Path:
    """Writes `count` lines of one to four words beside `listing`, which names each image and its text."""
    generator = np.random.default_rng(seed)
    folder = listing.with_suffix("")
    folder.mkdir(parents=True)
    with listing.open("w") as file:
        for number in range(count):
            text = " ".join(
                words[place] for place in generator.integers(len(words), size=generator.integers(1, 5))
            )
            render(text, fonts[number % len(fonts)], generator).save(
                folder / f"{number}.png", compress_level=1
            )
            file.write(f"{folder.name}/{number}.png\t{text}\n")
    return listing
