"""What the tests in Chromium share: hostile text, and checks that hold for any page."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator

# One token, so that it can be a word, a label or a tag. Anything made of it as markup has the attribute.
HOSTILE = "\"'></pre></title><img/data-hostile/src=x/onerror=alert(1)>&amp;<!--"
HEBREW = "שלום עולם"
NARROW = {"width": 320, "height": 640}

# Of each piece of text against the colours behind it, as the Web Content Accessibility Guidelines define it.
_LOWEST_CONTRAST = """() => {
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
    const linear = [...paint.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  };
  const behind = (node) =>
    (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const ratios = [...document.body.querySelectorAll("*")]
    .filter((node) => [...node.childNodes].some((child) => child.data?.trim()) && node.checkVisibility())
    .map((node) => {
      const style = getComputedStyle(node);
      const ink = node instanceof SVGElement ? style.fill : style.color;
      const sides = [luminance(behind(node)), luminance([ink])];
      return (Math.max(...sides) + 0.05) / (Math.min(...sides) + 0.05);
    });
  return [Math.min(...ratios), luminance(behind(document.body))];
}"""


class Watch:
    def __init__(self, page, address: str) -> None:
        self.page, self.faults = page, []
        own = (address.partition("#")[0], "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append("a dialog"), dialog.dismiss()))
        page.on("console", self._read)

    def _read(self, message) -> None:
        # A refusal by the server is logged too, and some tests ask for one.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)


def check_that_hostile_text_is_text(page) -> None:
    assert HOSTILE in page.locator("main").text_content()
    assert page.locator("[data-hostile]").count() == 0


def check_looks(page) -> None:
    """On a narrow screen, in both colour schemes: nothing sticks out, and all text can be read."""
    page.set_viewport_size(NARROW)
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        contrast, brightness = page.evaluate(_LOWEST_CONTRAST)
        assert contrast >= 4.5, scheme
        assert brightness < 0.05 if scheme == "dark" else brightness > 0.8


@contextlib.contextmanager
def serving(*arguments, key: str = "") -> Iterator[str]:
    """The real command, on a free port. Gives the playground's address."""
    words = [sys.executable, "-m", "seqsmith", "serve", "--port", "0", *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "SEQSMITH_API_KEY"}
    environment |= {"SEQSMITH_API_KEY": key} if key else {}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            said = server.stderr.readline()
            found = re.search(r"http://\S+", said)
            assert found, said
            yield found[0] + "/"
        finally:
            server.kill()
