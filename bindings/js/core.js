// The C API of seqsmith.h, over one instance of the WebAssembly module.

const CODES = [, "bad_input", "bad_setting", "bad_model", "newer_format", "cancelled", "no_memory", "internal_error"];
// Of seqsmith_options and seqsmith_error, with pointers of 4 bytes.
const OPTIONS_SIZE = 20;
const ERROR_SIZE = 512;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class SeqsmithError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "SeqsmithError";
    this.code = code;
  }
}

let compiled;

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source === "string" || source instanceof URL) {
    // Not an import, which bundlers for the browser would try to resolve.
    const files = globalThis.process?.getBuiltinModule?.("node:fs/promises");
    const isLocal = files && !/^(https?|data|blob):/.test(source);
    source = await (isLocal ? files.readFile(/^file:/.test(source) ? new URL(source) : source) : fetch(source));
  }
  return WebAssembly.compile(await bytesOf(source));
}

export async function bytesOf(source) {
  source = await source;
  if (source?.ok === false) throw new SeqsmithError("bad_model", `cannot fetch ${source.url}: status ${source.status}`);
  if (typeof source?.arrayBuffer === "function") source = await source.arrayBuffer();
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (typeof source?.byteLength === "number") return new Uint8Array(source);
  throw new SeqsmithError("bad_model", "give the file's bytes, a Blob or a Response, as from readFile or fetch");
}

// Each model has its own, so its memory goes when it is collected.
export class Core {
  #exports;
  #out; // the place for a call's result, and then its options and its error

  static async start(wasm) {
    const module = await (wasm
      ? compile(wasm)
      : (compiled ??= compile(new URL("./seqsmith.wasm", import.meta.url)).catch((error) => {
          compiled = undefined;
          throw error;
        })));
    const core = new Core();
    const imports = {};
    // The C library asks for these. The core has no files, environment or clock to use them for.
    for (const { module: group, name } of WebAssembly.Module.imports(module)) (imports[group] ??= {})[name] = () => 0;
    imports.wasi_snapshot_preview1.random_get = (start, size) => {
      crypto.getRandomValues(core.#bytes(start, size));
      return 0;
    };
    core.#exports = (await WebAssembly.instantiate(module, imports)).exports;
    core.#exports._initialize();
    core.#out = core.#copy(new Uint8Array(4 + OPTIONS_SIZE + ERROR_SIZE));
    return core;
  }

  load(content) {
    return this.#with([content], (start) => this.#call("load_memory", start, content.length));
  }

  info(model) {
    return this.#parse(this.#exports.seqsmith_info(model));
  }

  // `inputs` and `settings` are JSON.
  ask(model, method, inputs, settings) {
    const texts = [method, inputs, settings].map((text) => encoder.encode(text));
    return this.#reply(this.#with(texts, (name, list, own) => this.#call("call", model, name, list, this.#options(own))));
  }

  openStream(model, prompt, settings) {
    const texts = [prompt, settings].map((text) => encoder.encode(text));
    return this.#with(texts, (start, own) => this.#call("open_stream", model, start, texts[0].length, this.#options(own)));
  }

  next(stream) {
    const reply = this.#call("next", stream);
    return reply ? this.#reply(reply) : null;
  }

  closeStream(stream) {
    this.#exports.seqsmith_close_stream(stream);
  }

  // Views are made anew each time: the memory's buffer is replaced when it grows.
  #bytes(start, size) {
    return new Uint8Array(this.#exports.memory.buffer, start, size);
  }

  #word(place) {
    return new Uint32Array(this.#exports.memory.buffer, place, 1);
  }

  #copy(bytes) {
    const start = bytes.length < 2 ** 31 && this.#exports.malloc(bytes.length + 1);
    if (!start) throw new SeqsmithError("no_memory", "there is not enough memory");
    const copy = this.#bytes(start, bytes.length + 1);
    copy.set(bytes);
    copy[bytes.length] = 0;
    return start;
  }

  #with(contents, work) {
    const starts = [];
    try {
      for (const bytes of contents) starts.push(this.#copy(bytes));
      return work(...starts);
    } finally {
      for (const start of starts) this.#exports.free(start);
    }
  }

  #options(settings) {
    this.#word(this.#out + 4)[0] = settings;
    return this.#out + 4;
  }

  #call(name, ...given) {
    const error = this.#out + 4 + OPTIONS_SIZE;
    const status = this.#exports[`seqsmith_${name}`](...given, this.#out, error);
    if (!status) return this.#word(this.#out)[0];
    const message = this.#bytes(error, ERROR_SIZE);
    throw new SeqsmithError(CODES[status], decoder.decode(message.subarray(0, message.indexOf(0))));
  }

  #parse(value) {
    const json = this.#exports.seqsmith_to_json(value);
    if (!json) throw new SeqsmithError("no_memory", "there is not enough memory");
    try {
      const start = this.#exports.seqsmith_text(json, this.#out);
      return JSON.parse(decoder.decode(this.#bytes(start, this.#word(this.#out)[0])));
    } finally {
      this.#exports.seqsmith_free(json);
    }
  }

  #reply(reply) {
    try {
      return this.#parse(reply);
    } finally {
      this.#exports.seqsmith_free(reply);
    }
  }
}
