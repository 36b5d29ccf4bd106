// Runs Seqsmith models. index.d.ts documents it.
import { Core, SeqsmithError, bytesOf } from "./core.js";

export { SeqsmithError };

export async function load(source, { wasm, onWarning = (message) => console.warn(`seqsmith: ${message}`) } = {}) {
  const [content, core] = await Promise.all([bytesOf(source), Core.start(wasm)]);
  return new Model(core, core.load(content), onWarning);
}

// JSON.stringify would refuse a BigInt, and make null of NaN, which means "not given".
function settingsJson(settings = {}) {
  if (typeof settings !== "object" || Array.isArray(settings))
    throw new SeqsmithError("bad_setting", "give the settings as an object, such as { n_best: 3 } or { candidates }");
  const members = Object.entries({ offsets: "utf16", ...settings }).map(([name, value]) => {
    const isNumber = typeof value === "bigint" || typeof value === "number";
    return `${JSON.stringify(name)}: ${isNumber ? value : (JSON.stringify(value) ?? null)}`;
  });
  return `{${members}}`;
}

// Colours are weighed as in training, and what is transparent is white.
function greyOf({ width, height, data }) {
  if (data.length === width * height) return data;
  if (data.length !== 4 * width * height)
    throw new SeqsmithError("bad_input", `an image of ${width}×${height} has ${data.length} bytes; give 1 or 4 a pixel`);
  const greys = new Uint8Array(width * height);
  for (let pixel = 0, red = 0; pixel < greys.length; pixel++, red += 4) {
    const grey = (19595 * data[red] + 38470 * data[red + 1] + 7471 * data[red + 2] + 0x8000) >> 16;
    greys[pixel] = Math.round(255 - ((255 - grey) * data[red + 3]) / 255);
  }
  return greys;
}

function withImages(_, value) {
  if (!ArrayBuffer.isView(value?.data)) return value;
  const greys = greyOf(value);
  let binary = "";
  for (let start = 0; start < greys.length; start += 8192) binary += String.fromCharCode.apply(null, greys.subarray(start, start + 8192));
  return { width: value.width, height: value.height, pixels: btoa(binary) };
}

const isList = (inputs) => typeof inputs === "object" && inputs?.[Symbol.iterator] && !ArrayBuffer.isView(inputs);
const orImpossible = (logprob) => logprob ?? -Infinity; // JSON has no infinity

// For a stream that is dropped before its end.
const abandoned = new FinalizationRegistry(([core, stream]) => core.deref()?.closeStream(stream));

class Model {
  #own;
  #handle;
  #onWarning;

  constructor(core, handle, onWarning) {
    this.#own = core;
    this.#handle = handle;
    this.#onWarning = onWarning;
    this.info = core.info(handle);
    this.task = this.info.task;
  }

  predict(inputs, settings) {
    return this.#ask("predict", inputs, settings);
  }

  score(inputs, answer) {
    const pairs = answer === undefined ? inputs : [[inputs, answer]];
    const scores = this.#ask("score", isList(pairs) ? pairs : [pairs]).map(({ logprob, per_symbol }) => ({
      logprob: orImpossible(logprob),
      per_symbol: per_symbol.map(orImpossible),
    }));
    return answer === undefined && isList(inputs) ? scores : scores[0];
  }

  embed(texts) {
    const vectors = this.#ask("embed", isList(texts) ? texts : [texts]).map((vector) => Float32Array.from(vector));
    return isList(texts) ? vectors : vectors[0];
  }

  generate(settings = {}) {
    const texts = [];
    for (const { index, text } of this.compose(settings)) texts[index] = (texts[index] ?? "") + text;
    return settings.count == null ? texts[0] : texts;
  }

  stream(settings = {}) {
    if ((settings.count ?? 1) !== 1) throw new SeqsmithError("bad_setting", "stream writes one text; for several, call compose");
    const pieces = this.compose(settings);
    return (function* () {
      for (const { text } of pieces) if (text) yield text;
    })();
  }

  compose(given = {}) {
    if (typeof given !== "object") throw new SeqsmithError("bad_setting", "give an object, such as { prompt, length }");
    const { prompt = "", ...settings } = given;
    if (typeof prompt !== "string") throw new SeqsmithError("bad_setting", "the prompt must be a string");
    const stream = this.#core.openStream(this.#handle, prompt, settingsJson(settings));
    const pieces = this.#pieces(stream, () => abandoned.unregister(pieces));
    abandoned.register(pieces, [new WeakRef(this.#core), stream], pieces);
    return pieces;
  }

  close() {
    this.#own = null;
  }

  get #core() {
    if (!this.#own) throw new SeqsmithError("bad_model", "the model has been closed");
    return this.#own;
  }

  *#pieces(stream, ended) {
    try {
      for (let reply; (reply = this.#core.next(stream)); ) yield* this.#results(reply);
    } finally {
      ended();
      this.#own?.closeStream(stream);
    }
  }

  #results({ results, warnings }) {
    for (const message of warnings) this.#onWarning(message);
    return results;
  }

  #ask(method, inputs, settings) {
    const list = JSON.stringify(isList(inputs) ? [...inputs] : [inputs], this.info.image_height && withImages);
    const results = this.#results(this.#core.ask(this.#handle, method, list, settingsJson(settings)));
    return isList(inputs) ? results : results[0];
  }
}
