// What JavaScript adds to the core. test_js.py runs this beside the installed package and the models.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { SeqsmithError, load } from "seqsmith";

const open = (name, options) => load(readFile(`${name}.safetensors`), { onWarning() {}, ...options });
const refuses = (code, work, message = /./) =>
  assert.throws(work, (error) => error instanceof SeqsmithError && error.code === code && message.test(error.message));

test("any form of the content opens, with any form of the module", async () => {
  const content = await readFile("lm-lstm.safetensors");
  const wasm = new URL(import.meta.resolve("seqsmith/seqsmith.wasm"));
  const wanted = (await load(content)).score("the");
  const view = Uint8Array.of(0, ...content, 0).subarray(1, -1);
  for (const source of [view, view.slice().buffer, new Blob([content]), new Response(content)])
    assert.deepEqual((await load(source)).score("the"), wanted);
  for (const given of [wasm, wasm.href, await readFile(wasm), await WebAssembly.compile(await readFile(wasm))])
    assert.deepEqual((await load(content, { wasm: given })).score("the"), wanted);
  for (const wrong of ["lm-lstm.safetensors", null, content.subarray(0, -1), new Response("", { status: 404 })])
    await assert.rejects(load(wrong), { code: "bad_model" });
});

test("sizes that wrap around in 32 bits are refused", async () => {
  for (const entry of [
    { dtype: "F32", shape: [2 ** 30 + 1], data_offsets: [0, 4] },
    { dtype: "F32", shape: [1], data_offsets: [2 ** 32, 2 ** 32 + 4] },
    { dtype: "U8", shape: [2 ** 32 + 4], data_offsets: [0, 2 ** 32 + 4] },
  ]) {
    const index = Buffer.from(JSON.stringify({ x: entry }));
    for (const high of [0n, 2n ** 32n]) {
      const size = Buffer.from(BigUint64Array.of(BigInt(index.length) + high).buffer);
      await assert.rejects(load(Buffer.concat([size, index, Buffer.alloc(4)])), /cut short, damaged/);
    }
  }
  const model = await open("lm-lstm");
  assert.ok(model.stream({ length: 2 ** 32 + 1 }).next().value.length > 1);
  const tagger = await open("tagger-lstm");
  assert.throws(() => tagger.predict("a ".repeat(25e6)), /memory/);
  assert.equal(tagger.predict("a b").output.length, 2);
});

test("one input gets one result, and offsets slice the string", async () => {
  const [model, text] = [await open("entities"), "😀 the \ud83d cat 𝒜 dog"];
  const { entities, tokens } = model.predict(text);
  assert.deepEqual(tokens, text.split(" "));
  assert.ok(entities.length > 1);
  for (const { start, end, text: own } of entities) assert.equal(text.slice(start, end), own);
  assert.deepEqual(model.predict(new Set([text])), model.predict([tokens]));
  assert.equal(model.score("a", ["I-A"]).logprob, -Infinity);
});

test("a stream spells the text, and can be left", async () => {
  const [model, settings] = [await open("lm-lstm"), { prompt: "the", length: 300, seed: 1 }];
  const pieces = [...model.stream(settings)];
  assert.ok(pieces.length > 1);
  assert.equal(pieces.join(""), model.generate(settings));
  assert.notEqual(model.generate(), model.generate());
  for (const _ of model.stream({ length: 1e15 })) break;
  const begun = model.stream(settings);
  begun.next();
  model.close();
  refuses("bad_model", () => begun.next(), /closed/);
});

test("an image may have colours and transparency", async () => {
  const model = await open("seq2seq-image");
  const grey = Uint8Array.from({ length: 800 }, (_, place) => (place % 7 ? 255 : 0));
  const clear = Uint8ClampedArray.from([...grey].flatMap((value) => [0, 0, 0, 255 - value]));
  const [first, second] = model.predict([grey, clear].map((data) => ({ width: 40, height: 20, data })));
  assert.deepEqual(first, second);
  refuses("bad_input", () => model.predict({ width: 40, height: 21, data: grey }));
});

test("each mistake has its code, and warnings reach the caller", async () => {
  const told = [];
  const model = await open("lm-lstm", { onWarning: (message) => told.push(message) });
  refuses("bad_setting", () => model.generate({ temperature: NaN }), /^temperature must be/);
  refuses("bad_setting", () => model.stream({ topK: 3 }), /no setting 'topK'/);
  refuses("bad_setting", () => model.generate("the"));
  refuses("bad_input", () => model.score([3]));
  refuses("bad_model", () => model.predict(["a"]));
  model.score("猫");
  assert.match(told.join(), /^the model has never seen '猫'/);
});
