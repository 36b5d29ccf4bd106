// Only compiled. Each expected error shows that a type is not `any`.
import { type LanguageModel, SeqsmithError, load } from "seqsmith";

const bytes = new Uint8Array();
const model = await load(bytes);
if (model.task === "seq2seq") model.predict(["a"], { beam: 2 })[0].n_best[0].output.trim();
if (model.task === "tagger") model.predict("a").entities[0].start.toFixed();
if (model.task === "ranker") model.predict("a", { candidates: ["b"] }).output?.[0].score.toFixed();
// @ts-expect-error: a classifier has no beam
if (model.task === "classifier") model.predict("a", { beam: 2 });

const writer = await load<LanguageModel>(fetch("names.safetensors"));
const names: string[] = writer.generate({ count: 3, seed: 1n });
for (const piece of writer.stream({ prompt: names[0] })) piece.trim();
// @ts-expect-error: without a count, there is one text
writer.generate({ length: 9 }).map(String);

export const isDamaged = (error: unknown) => error instanceof SeqsmithError && error.code === "bad_model";
