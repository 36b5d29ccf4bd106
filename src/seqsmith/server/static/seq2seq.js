// Sequence-to-sequence models, of text or of images: an n-best list, and each candidate's attention.

import { predict, Trouble } from "./api.js";
import { imageAttention, textAttention } from "./attention.js";
import { bar, counted, element, hint } from "./dom.js";
import { field, line, readAll, slider } from "./fields.js";

const BAND_HEIGHT = 32; // pixels of an image's height that make one row of positions
let lists = 0;

export function seq2seq(model) {
  const { beam = 5, length_penalty: penalty = 0 } = model.info.decoding;
  const source =
    model.input === "image" ? picture() : line("inputs", "Source", { placeholder: "Text to transform" });
  const known = model.info.conditions?.flat();
  const conditions = known ? [line("condition", "Condition", { placeholder: known.slice(0, 8).join(", ") })] : [];
  const settings = [
    slider("n_best", "Candidates", { min: 1, max: 10, value: 5 }),
    slider("beam", "Beam", { min: 1, max: Math.max(beam, 16), value: beam }),
    slider("length_penalty", "Length penalty", {
      min: 0,
      max: Math.max(penalty, 2),
      step: 0.05,
      value: penalty,
    }),
    line("prefix", "Output begins with", { placeholder: "Anything" }),
  ];

  async function run(show, job) {
    const given = await source.read();
    if (!given || given.trim?.() === "") throw new Trouble("Type a source first.", { param: "inputs" });
    const options = readAll([...conditions, ...settings]);
    options.n_best = Math.min(options.n_best, options.beam);
    const inputs = [given.image ? { image: given.image } : given];
    const [result] = await predict(model, inputs, { ...options, alignments: true }, job).catch((error) => {
      if (error.param !== "alignments") throw error;
      job.warn(
        "The attention maps would exceed the server's limit. Ask for fewer candidates, or shorten the source.",
      );
      return predict(model, inputs, options, job);
    });
    const bands = Math.max(Math.floor(model.info.image_height / BAND_HEIGHT), 1);
    const draw = given.image ? (alignment) => imageAttention(alignment, given.address, bands) : textAttention;
    show(nBest(result.n_best, draw));
    return `${counted(result.n_best.length, "candidate")} from a beam of ${options.beam}`;
  }

  return {
    inputs: [source, ...conditions],
    settings,
    actions: [{ label: model.input === "image" ? "Read the image" : "Predict", run }],
    idle: "The likeliest outputs appear here, with a map of where the model looked for each symbol.",
  };
}

function nBest(candidates, draw) {
  const name = `candidates-${++lists}`;
  const map = element("div");
  const choose = ({ alignment }) =>
    map.replaceChildren(alignment?.target.length ? draw(alignment) : hint("This output has no map."));
  const rows = candidates.map((candidate, place) => {
    const radio = element("input", { type: "radio", name, checked: place === 0 });
    radio.addEventListener("change", () => choose(candidate));
    const cut = candidate.truncated && element("span", { class: "hint" }, "cut short");
    return element(
      "label",
      { class: "candidate" },
      radio,
      bar(candidate.output, candidate.probability),
      cut,
    );
  });
  choose(candidates[0]);
  const list = element(
    "div",
    { class: "bars", role: "radiogroup", "aria-label": "Candidates, the best first" },
    rows,
  );
  return [list, element("h3", {}, "Attention"), map];
}

/** A file that is chosen, dropped or pasted. It reads as its content and a data: address. */
function picture() {
  const control = element("input", { type: "file", name: "inputs", accept: "image/*" });
  const preview = element("img", { class: "preview", alt: "The chosen image", hidden: true });

  async function read() {
    if (!control.files.length) throw new Trouble("Choose an image first.", { param: "inputs" });
    const address = await new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.onerror = () =>
        reject(new Trouble("The file cannot be read. Choose it again.", { param: "inputs" }));
      reader.readAsDataURL(control.files[0]);
    });
    const image = address.split(",")[1];
    if (!image) throw new Trouble("The file is empty. Choose another.", { param: "inputs" });
    return { address, image };
  }

  function look() {
    preview.hidden = true;
    URL.revokeObjectURL(preview.src);
    if (control.files.length) preview.src = URL.createObjectURL(control.files[0]);
  }

  function take(event, { files }) {
    if (!control.isConnected || !files.length) return;
    event.preventDefault();
    control.files = files;
    look();
  }

  const own = field("Image", control, read, { help: "Choose a file, drop it on the page, or paste it." });
  own.node.append(preview);
  preview.addEventListener("load", () => (preview.hidden = false));
  control.addEventListener("change", look);
  document.addEventListener("paste", (event) => take(event, event.clipboardData));
  document.addEventListener("drop", (event) => take(event, event.dataTransfer));
  document.addEventListener("dragover", (event) => control.isConnected && event.preventDefault());
  return own;
}
