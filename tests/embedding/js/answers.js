// Answers the cases of embedding_kit.py through the package, wherever it runs.
import { load } from "./node_modules/seqsmith/index.js";

function revived(value) {
  if (Array.isArray(value)) return value.map(revived);
  if (!value?.pixels) return value;
  return { ...value, data: Uint8Array.from(atob(value.pixels), (byte) => byte.charCodeAt(0)) };
}

function answer(model, { method, inputs, settings }) {
  if (settings.seed) settings.seed = BigInt(settings.seed);
  if (method === "generate") return model.generate({ prompt: inputs, ...settings });
  if (method === "embed") return model.embed(inputs).map((vector) => [...vector]);
  return method === "score" ? model.score(revived(inputs)) : model.predict(revived(inputs), settings);
}

// read(name) gives a file, in any form that `load` takes.
export async function answers(read) {
  const all = [];
  for (const { name, cases } of await new Response(await read("cases.json")).json()) {
    const model = await load(await read(name), { onWarning() {} });
    all.push(cases.map((own) => answer(model, own)));
  }
  return JSON.stringify(all);
}
