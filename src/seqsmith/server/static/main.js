// Finds the server's models, asks for a key if it must, and shows the chosen model's bench.

import { listModels, useKey } from "./api.js";
import { bench } from "./bench.js";
import { element } from "./dom.js";
import { classifier, ranker, segmenter, tagger } from "./labelling.js";
import { lm } from "./lm.js";
import { seq2seq } from "./seq2seq.js";

const PANELS = { lm, seq2seq, tagger, segmenter, classifier, ranker };
const [chooser, select, trouble, unlock, key, place] = [
  "chooser",
  "model",
  "trouble",
  "unlock",
  "key",
  "bench",
].map((id) => document.getElementById(id));
const benches = new Map(); // kept, so that a look at another model loses nothing that was typed
let models = [];
let shown;

function show() {
  const model = models[select.selectedIndex];
  const panel = Object.hasOwn(PANELS, model.task) && PANELS[model.task];
  if (panel && !benches.has(model.id)) benches.set(model.id, bench(model, panel(model), askForKey));
  shown?.stop();
  shown = benches.get(model.id);
  place.replaceChildren(shown?.node ?? `The playground has no view for the task ${model.task}.`);
}

function askForKey() {
  unlock.hidden = false;
  key.select();
}

async function connect(given) {
  trouble.textContent = "";
  try {
    useKey(given);
    models = await listModels();
  } catch (error) {
    if (error.status !== 401) trouble.textContent = error.message;
    else if (given) trouble.textContent = "The server refused this key. Check it, and try again.";
    if (error.status === 401) askForKey();
    return;
  }
  const wanted = new URLSearchParams(location.hash.slice(1)).get("model");
  select.replaceChildren(
    ...models.map(({ id, task }) =>
      element("option", { value: id, selected: id === wanted }, `${id} (${task})`),
    ),
  );
  [chooser.hidden, unlock.hidden, key.value] = [false, true, ""];
  show();
  if (given) select.focus();
}

select.addEventListener("change", () => {
  history.replaceState(null, "", `#${new URLSearchParams({ model: select.value })}`);
  show();
});
unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  connect(key.value.trim());
});
connect("");
