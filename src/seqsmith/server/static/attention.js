// Where a model looked as it wrote each symbol.

import { element, hint, percent, visible } from "./dom.js";

const MOST_CELLS = 20000; // more would freeze the page
const LONGEST_UPRIGHT = 2; // characters in a column's heading

/** A table: a row for each symbol written, a column for each symbol read. */
export function textAttention({ source, target, attention }) {
  const columns = attention[0].map((_, place) => (place < source.length ? shown(source[place]) : "end"));
  const rows = target.slice(0, Math.ceil(MOST_CELLS / columns.length));
  const turned = columns.slice(0, -1).some((symbol) => [...symbol].length > LONGEST_UPRIGHT);
  const heading = (symbol, scope) => element("th", { scope }, element("bdi", {}, symbol));
  const cell = (weight) =>
    element("td", { "--heat": weight, title: percent(weight), "aria-label": percent(weight) });
  const table = element(
    "table",
    { class: `attention${turned ? " turned" : ""}` },
    element(
      "thead",
      {},
      element(
        "tr",
        {},
        element("td"),
        columns.map((symbol) => heading(symbol, "col")),
      ),
    ),
    element(
      "tbody",
      {},
      rows.map((symbol, place) =>
        element("tr", {}, heading(shown(symbol), "row"), attention[place].map(cell)),
      ),
    ),
  );
  const cut = rows.length < target.length ? ` Only the first ${rows.length} rows are shown.` : "";
  return element(
    "div",
    {},
    hint(`Each row is a symbol of the output, and each column one of the source.${cut}`),
    element("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Attention map" }, table),
  );
}

/** The image under a veil of attention. A row of weights runs through each band of its height in turn. */
export function imageAttention({ target, attention }, address, bands) {
  const steps = attention[0].length / bands;
  const veil = element("canvas", { width: steps, height: bands, role: "img" });
  const picker = element("div", {
    class: "symbols",
    role: "radiogroup",
    "aria-label": "Symbol of the output",
  });

  function choose(place) {
    const strongest = Math.max(...attention[place]);
    const pixels = new ImageData(steps, bands);
    attention[place].forEach((weight, at) =>
      pixels.data.set([255, 120, 20, (170 * weight) / strongest], 4 * at),
    );
    veil.getContext("2d").putImageData(pixels, 0, 0);
    const across = ((attention[place].indexOf(strongest) % steps) + 0.5) / steps;
    veil.setAttribute(
      "aria-label",
      `Attention for ${shown(target[place])} peaks ${percent(across)} of the way across`,
    );
  }

  target.forEach((symbol, place) => {
    const radio = element("input", { type: "radio", name: "symbol", checked: place === 0 });
    radio.addEventListener("change", () => choose(place));
    picker.append(element("label", {}, radio, element("bdi", {}, shown(symbol))));
  });
  choose(0);
  const image = element("img", { src: address, alt: "The image that was read" });
  const veiled = element("div", { class: "veiled" }, image, veil);
  image.addEventListener("load", () =>
    veiled.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight),
  );
  return element("div", {}, hint("Choose a symbol to see where the model looked."), picker, veiled);
}

function shown(symbol) {
  const bare = visible(symbol.trim() || symbol);
  return /^\p{M}/u.test(bare) ? `◌${bare}` : bare;
}
