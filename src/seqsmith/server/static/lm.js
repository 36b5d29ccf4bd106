// Language models: streamed generation, and the scoring of a given text.

import { complete, stream, Trouble } from "./api.js";
import { counted } from "./dom.js";
import { area, line, readAll, slider } from "./fields.js";
import { SurpriseView } from "./surprise.js";

const ALTERNATIVES = 5;
const ESCAPES = { n: "\n", t: "\t", "\\": "\\" };

export function lm(model) {
  const items = model.info.lines;
  const prompt = area("prompt", "Prompt", {
    rows: items ? 1 : 3,
    placeholder: `How the ${items ? "item" : "text"} begins (optional)`,
  });
  const settings = [
    slider("max_tokens", "Length", { min: 10, max: 1000, step: 10, value: items ? 100 : 400 }),
    slider("n", "Samples", { min: 1, max: 16, value: items ? 8 : 1 }),
    slider("temperature", "Temperature", { min: 0, max: 2, step: 0.05, value: 0.8 }),
    slider("top_p", "Top-p", { min: 0.05, max: 1, step: 0.05, value: 1, off: 1 }),
    slider("top_k", "Top-k", { min: 0, max: 100, value: 0, off: 0 }),
    slider("min_p", "Min-p", { min: 0, max: 0.5, step: 0.01, value: 0, off: 0 }),
    slider("repetition_penalty", "Repetition penalty", { min: 1, max: 2, step: 0.05, value: 1, off: 1 }),
    stopStrings(),
    line("regex", "Regex", { dir: "ltr", class: "code", placeholder: "The output must match it" }),
    seed(),
  ];

  async function generate(show, job) {
    const options = { ...readAll([prompt, ...settings]), logprobs: ALTERNATIVES };
    let view;
    for await (const choice of stream(model, options, job)) {
      if (!view) show((view = new SurpriseView(options.n, options.prompt)).node);
      view.add(choice);
    }
    return `${summary(view)} · seed ${options.seed}`;
  }

  async function score(show, job) {
    if (!prompt.read()) throw new Trouble("Type a prompt to score first.", { param: "prompt" });
    const options = { prompt: prompt.read().normalize(), echo: true, max_tokens: 0, logprobs: ALTERNATIVES };
    const [choice] = await complete(model, options, job);
    const view = new SurpriseView(1, "");
    view.add(choice);
    show(view.node);
    return summary(view);
  }

  return {
    inputs: [prompt],
    settings,
    actions: [
      { label: "Generate", run: generate },
      { label: "Score the prompt", run: score },
    ],
    idle: "The text appears here as it is written, coloured by how much each symbol surprises the model.",
  };
}

function summary({ count, bits }) {
  return counted(count, "symbol") + (count ? ` · ${(bits / count).toFixed(2)} bits each` : "");
}

function stopStrings() {
  const own = area("stop", "Stop at", {
    rows: 1,
    class: "code",
    placeholder: "One a line; \\n is a line break",
  });
  const read = () => {
    const strings = own.read().split("\n").filter(Boolean);
    return strings.length
      ? strings.map((text) => text.replace(/\\([nt\\])/g, (_, code) => ESCAPES[code]))
      : undefined;
  };
  return { ...own, read };
}

/** With none given the page draws one, so that it can tell how to get the same text again. */
function seed() {
  const own = line("seed", "Seed", { inputmode: "numeric", placeholder: "Random" });
  const read = () => {
    const given = own.read()?.trim() || String(Math.floor(Math.random() * 1e6));
    if (/^\d{1,15}$/.test(given)) return Number(given);
    throw new Trouble("The seed must be a whole number of up to 15 digits, or empty.", { param: "seed" });
  };
  return { ...own, read };
}
