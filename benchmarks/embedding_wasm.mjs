// node embedding_wasm.mjs MODEL: for each line, a model file or its ONNX graph, prints its symbols a second.
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import * as ort from "onnxruntime-web";
import { load } from "seqsmith";

const LENGTH = 4000;
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "error";

const original = await readFile(process.argv[2]);
const index = JSON.parse(original.subarray(8, 8 + original.readUInt32LE()));
const { start, vocabulary } = JSON.parse(index.__metadata__.seqsmith);

function draw(logprobs) {
  let left = Math.random() * (1 - Math.exp(logprobs[0]));
  let id = 1;
  while (id < logprobs.length - 1 && (left -= Math.exp(logprobs[id])) > 0) ++id;
  return id;
}

async function open(path) {
  if (!path.endsWith(".onnx")) {
    const model = await load(await readFile(path));
    return () => model.generate({ length: LENGTH });
  }
  const session = await ort.InferenceSession.create(await readFile(path));
  const size = session.inputMetadata.find(({ name }) => name === "state").shape[1];
  const ids = new ort.Tensor("int64", new BigInt64Array(1), [1, 1]);
  const lengths = new ort.Tensor("int64", BigInt64Array.of(1n), [1]);
  return async () => {
    let [id, state, text] = [start, new ort.Tensor("float32", new Float32Array(size), [1, size]), ""];
    for (let step = 0; step < LENGTH; ++step) {
      ids.data[0] = BigInt(id);
      const { logprobs, next_state } = await session.run({ ids, lengths, state });
      [id, state] = [draw(logprobs.data), next_state];
      text += vocabulary.symbols[id - 1];
    }
    return text;
  };
}

const writers = new Map();
for await (const path of createInterface({ input: process.stdin })) {
  if (!writers.has(path)) {
    writers.set(path, await open(path));
    for (let pass = 0; pass < 3; ++pass) await writers.get(path)(); // the engine optimises what has run
  }
  const began = performance.now();
  const text = await writers.get(path)();
  console.log((1000 * text.length) / (performance.now() - began));
}
