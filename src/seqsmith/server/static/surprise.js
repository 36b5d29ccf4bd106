// Text in which each symbol is coloured by its surprise, and can be asked for its alternatives.

import { bar, element, hint, percent, text, visible } from "./dom.js";

const HOTTEST_BITS = 8;
const BYTE = /^<0x([0-9A-F]{2})>$/;
const INVITATION = "Point at a symbol, or focus the text and use the arrow keys, to see the alternatives.";

export class SurpriseView {
  count = 0;
  bits = 0;
  #samples;
  #scores = new Map(); // of each symbol's element
  #current = null;
  #inspector = element("div", { class: "inspector", "aria-live": "polite" }, hint(INVITATION));

  /** Each of the `count` texts follows the `prompt`, which is not scored. */
  constructor(count, prompt) {
    this.#samples = Array.from({ length: count }, () => ({
      node: text(element("span", { class: "prompt" }, prompt)),
      speller: new Speller(),
    }));
    const texts = element(
      "div",
      {
        class: "samples",
        tabindex: 0,
        role: "group",
        "aria-label": "Text; the arrow keys move through its symbols",
      },
      this.#samples.map(({ node }) => element("div", { class: "sample" }, node)),
    );
    texts.addEventListener("pointerover", ({ target }) => this.#scores.has(target) && this.#inspect(target));
    texts.addEventListener("keydown", (event) => this.#move(event, [...texts.querySelectorAll(".symbol")]));
    const legend = element(
      "div",
      { class: "legend hint" },
      "expected",
      element("i"),
      `surprising (${HOTTEST_BITS}+ bits)`,
    );
    this.node = element("div", {}, texts, legend, this.#inspector);
  }

  /** Takes a choice of /v1/completions, or a streamed part of one. */
  add(choice) {
    const { node, speller } = this.#samples[choice.index];
    this.count += choice.logprobs.tokens.length;
    this.bits += choice.logprobs.token_logprobs.reduce((sum, logprob) => sum + inBits(logprob), 0);
    for (const [spelling, score] of speller.read(choice))
      node.append(score ? this.#symbol(spelling, score) : spelling);
  }

  #symbol(spelling, score) {
    const heat = Math.min(inBits(score.logprob) / HOTTEST_BITS, 1);
    const symbol = element(
      "span",
      { class: spelling === "\n" ? "symbol break" : "symbol", "--heat": heat },
      spelling,
    );
    this.#scores.set(symbol, score);
    return symbol;
  }

  #move(event, symbols) {
    const at = symbols.indexOf(this.#current);
    const right = (this.#current ?? symbols[0])?.matches(":dir(rtl)") ? -1 : 1;
    const place = { ArrowRight: at + right, ArrowLeft: at - right, Home: 0, End: symbols.length - 1 }[
      event.key
    ];
    if (place === undefined || event.altKey || !symbols.length) return;
    event.preventDefault();
    this.#inspect(symbols[Math.min(Math.max(place, 0), symbols.length - 1)]);
    this.#current.scrollIntoView({ block: "nearest" });
  }

  #inspect(symbol) {
    this.#current?.classList.remove("current");
    (this.#current = symbol).classList.add("current");
    const { logprob, alternatives } = this.#scores.get(symbol);
    const likeliest = Object.entries(alternatives).sort((one, other) => other[1] - one[1]);
    const name = element("b", {}, element("bdi", {}, visible(symbol.textContent)));
    const verdict = ` had a probability of ${percent(Math.exp(logprob))}: ${inBits(logprob).toFixed(1)} bits.`;
    this.#inspector.replaceChildren(
      element("p", { class: "hint" }, name, verdict, " The likeliest here:"),
      element(
        "div",
        { class: "bars" },
        likeliest.map(([other, own]) => bar(visible(other), Math.exp(own))),
      ),
    );
  }
}

/** Finds each symbol in the text. Bytes come before their character is whole, and a stop string may cut a word. */
class Speller {
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #partial = null; // the score of a character's bytes so far
  #waiting = [];
  #text = "";

  /** Yields [text, score]. Together they are exactly the choice's text; what no symbol spells has no score. */
  *read({ text, logprobs, finish_reason }) {
    this.#text += text;
    logprobs.tokens.forEach((token, at) =>
      this.#take(token, logprobs.token_logprobs[at], logprobs.top_logprobs[at]),
    );
    while (this.#waiting.length && this.#text.startsWith(this.#waiting[0][0])) {
      this.#text = this.#text.slice(this.#waiting[0][0].length);
      yield this.#waiting.shift();
    }
    if (finish_reason && this.#text) {
      const [spelling, score] = this.#waiting[0] ?? [""];
      yield [this.#text, spelling.startsWith(this.#text) && score];
    }
  }

  #take(token, logprob, alternatives) {
    const byte = BYTE.exec(token);
    const bytes = byte ? Uint8Array.of(parseInt(byte[1], 16)) : new TextEncoder().encode(token);
    const spelling = this.#decoder.decode(bytes, { stream: true });
    const score = this.#partial ?? { logprob: 0, alternatives };
    score.logprob += logprob;
    this.#partial = spelling ? null : score;
    if (spelling) this.#waiting.push([spelling, score]);
  }
}

function inBits(logprob) {
  return Math.abs(logprob) / Math.LN2;
}
