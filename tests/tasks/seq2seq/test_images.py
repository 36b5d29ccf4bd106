import io
import random
import struct
import unicodedata
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from seqsmith.errors import DataError
from seqsmith.tasks.seq2seq.images import are_images, locate, normalise_image, read_image
from seqsmith.tasks.seq2seq.settings import POSITION_WIDTH

INK = np.zeros((32, 64), np.uint8)
INK[8:24, 8:16] = INK[8:16, 32:56] = 255
PRINT = Image.fromarray(255 - INK)


def flat(value):
    return Image.new("L", PRINT.size, value)


def with_clear_margin():
    alpha = np.full_like(INK, 255)
    alpha[:, :4] = 0
    return Image.merge("LA", [Image.fromarray(np.minimum(255 - INK, alpha)), Image.fromarray(alpha)])


@pytest.fixture
def reread(tmp_path):
    def reread(image, suffix="png", **options):
        image.save(tmp_path / f"a.{suffix}", **options)
        return read_image(tmp_path / f"a.{suffix}", 32, "here").T

    return reread


@pytest.mark.parametrize("suffix", ["png", "jpg", "jfif", "bmp", "gif", "tif", "webp", "pgm"])
def test_each_format_gives_the_ink(reread, suffix):
    assert are_images([f"A.{suffix.upper()}"])
    assert np.abs(reread(PRINT, suffix).astype(int) - INK).mean() < 3


LOOKS = {
    **{mode: PRINT.convert(mode) for mode in ["1", "P", "LA", "RGB", "RGBA", "CMYK", "I", "F"]},
    "16 bits": Image.fromarray(60_000 - INK.astype(np.uint16) * 200),
    "fractions with a gap": Image.fromarray(np.where(INK, 1, np.nan).astype(np.float32)),
    "light on dark": Image.fromarray(INK),
    "faint": Image.fromarray(200 - INK // 10),
    "black on nothing": Image.merge("LA", [flat(0), Image.fromarray(INK)]),
    "white on nothing": Image.merge("RGBA", [flat(255)] * 3 + [Image.fromarray(INK)]),
    "translucent": Image.merge("LA", [flat(255), Image.fromarray(INK // 3)]),
    "clear margin": with_clear_margin(),
    "light on dark with a clear margin": Image.merge(
        "LA", [Image.fromarray(INK), with_clear_margin().split()[1]]
    ),
    "unused alpha": Image.merge("LA", [PRINT, flat(0)]),
}


@pytest.mark.parametrize("look", LOOKS)
def test_mode_polarity_and_transparency_make_no_difference(reread, look):
    np.testing.assert_array_equal(reread(LOOKS[look], "tif"), INK)


def test_a_transparent_colour_is_ground(reread):
    np.testing.assert_array_equal(reread(Image.fromarray(INK).convert("P"), transparency=0), INK)


def test_a_photograph_is_turned_upright(reread):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(reread(PRINT.rotate(90, expand=True), exif=exif), INK)


@pytest.mark.parametrize(("size", "width"), [((200, 100), 64), ((30, 8), 120), ((1, 900), POSITION_WIDTH)])
def test_scaling_keeps_the_proportions_and_a_blank_image_has_no_ink(size, width):
    pixels = normalise_image(Image.new("RGB", size, "grey"), 32)
    assert (pixels.shape, pixels.dtype, pixels.any()) == ((width, 32), np.uint8, False)


def test_a_path_is_tried_beside_its_list_and_then_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/sub").mkdir(parents=True)
    decomposed = unicodedata.normalize("NFD", "data/é.png")
    for name in ["a.png", "b.png", "data/a.png", "data/sub/c.png", decomposed]:
        Path(name).touch()
    listing = Path("data/list.tsv")
    assert locate("a.png", listing) == Path("data/a.png")
    assert locate("b.png", listing) == locate("b.png", None) == Path("b.png")
    assert locate("sub\\c.png", listing).samefile("data/sub/c.png")
    assert locate("é.png", listing).samefile(decomposed)
    assert locate(str(tmp_path / "a.png"), listing) == tmp_path / "a.png"


def saved(kind, **options):
    file = io.BytesIO()
    PRINT.save(file, kind, **options)
    return file.getvalue()


def png_that_declares(side):
    data = saved("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "cannot identify"),
        (saved("EPS"), "cannot identify"),
        (saved("PNG")[:60], "truncated"),
        (png_that_declares(10_000), "over 89,478,485 pixels"),
        (png_that_declares(1_000_000), "over 89,478,485 pixels"),
    ],
    ids=["missing", "empty", "PostScript", "cut short", "large", "huge"],
)
def test_a_bad_image_is_refused_with_its_place(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(DataError, match=rf"list, line 3: cannot read the image .*a\.png: .*{cause}"):
        read_image(tmp_path / "a.png", 32, "list, line 3")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
def test_a_damaged_image_is_read_or_refused(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    rng, whole = random.Random(0), saved(kind, exif=exif)
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(2):
            data[rng.randrange(min(len(data), 200))] = rng.choice([0, 1, 2, 5, 7, 255])
        (tmp_path / "a").write_bytes(data)
        with suppress(DataError):
            assert read_image(tmp_path / "a", 32, "here").shape[1] == 32
