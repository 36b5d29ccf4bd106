// Taggers, segmenters, classifiers and rankers.

import { predict, Trouble } from "./api.js";
import { bar, counted, element, hint, percent, text } from "./dom.js";
import { line, lines, readAll, slider } from "./fields.js";

const GOLDEN_ANGLE = 137.5; // between the hues of labels, however many there are
const DOUBTFUL = 0.8;

export function tagger(model) {
  const { scheme, tags } = model.info;
  const plain = scheme === "plain";
  const labels = [
    ...new Set(plain ? tags : tags.filter((tag) => tag !== "O").map((tag) => tag.replace(/^.[-_]/, ""))),
  ];
  const hue = (label) => 210 + GOLDEN_ANGLE * labels.indexOf(label);

  function tokens({ tokens, output, confidences }) {
    const token = (word, place) =>
      element(
        "span",
        { class: "token", "--hue": hue(output[place]), ...sureness(confidences[place]) },
        element("bdi", {}, word),
        " ",
        element("bdi", { class: "label" }, output[place]),
      );
    return spaced(tokens.join(" "), tokens.map(token));
  }

  function entities(given, { entities }) {
    const characters = [...given]; // offsets count code points, and a string's indices do not
    const parts = [];
    let done = 0;
    for (const { label, start, end, confidence } of entities) {
      const name = element("bdi", { class: "label" }, label);
      const attributes = { class: "entity", dir: "auto", "--hue": hue(label), ...sureness(confidence) };
      parts.push(characters.slice(done, start).join(""));
      parts.push(element("mark", attributes, characters.slice(start, end).join(""), name));
      done = end;
    }
    return element("div", { class: "marked", dir: direction(given) }, parts, characters.slice(done).join(""));
  }

  return byLine(model, {
    action: "Tag",
    help: "One text a line.",
    idle: plain
      ? "Each token appears here with its tag."
      : "The text appears here with its entities highlighted.",
    draw: (given, result) => (plain ? tokens(result) : entities(given, result)),
    summary: (results) =>
      plain
        ? counted(total(results, "tokens"), "token")
        : `${counted(total(results, "entities"), "span")} found`,
  });
}

export function segmenter(model) {
  const words = (given, { output, confidences }) =>
    spaced(
      given,
      output.map((word, at) => element("bdi", { class: "word", ...sureness(confidences[at]) }, word)),
    );
  return byLine(model, {
    action: "Segment",
    help: "One text a line.",
    idle: "The words appear here. Those that the model doubts have a dashed edge.",
    draw: words,
    summary: (results) => counted(total(results, "output"), "word"),
  });
}

export function classifier(model) {
  const count = model.info.labels.length;
  return byLine(model, {
    action: "Classify",
    help: "One text a line.",
    idle: "The likeliest labels appear here.",
    settings: [
      slider("n_best", "Labels shown", { min: 1, max: Math.min(count, 30), value: Math.min(count, 5) }),
    ],
    draw: (given, { n_best }) => [
      text(given),
      ranking(n_best.map((own) => bar(own.output, own.probability))),
    ],
    summary: (results) =>
      results.length === 1 ? [results[0].output ?? "Unsure"].flat().join(", ") : counted(results.length, "text"),
  });
}

export function ranker(model) {
  const query = line("query", "Query");
  const candidates = lines("inputs", "Candidates", { rows: 6, help: "One candidate a line." });

  async function run(show, job) {
    if (!query.read()?.trim()) throw new Trouble("Type a query first.", { param: "query" });
    const pairs = candidates.read().map((candidate) => ({ query: query.read(), candidate }));
    const results = await predict(model, pairs, {}, job);
    const scored = pairs.map(({ candidate }, place) => [candidate, results[place].output]);
    scored.sort((one, other) => other[1] - one[1]);
    show(
      hint("The best first, each with its probability of being relevant."),
      ranking(scored.map((own) => bar(...own))),
    );
    return counted(pairs.length, "candidate");
  }

  return {
    inputs: [query, candidates],
    actions: [{ label: "Rank", run }],
    idle: "The candidates appear here in order.",
  };
}

/** A panel that gives one result for each line of a text. */
function byLine(model, { action, help, idle, settings = [], draw, summary }) {
  const texts = lines("inputs", "Text", { rows: 4, help });

  async function run(show, job) {
    const given = texts.read();
    const results = await predict(model, given, readAll(settings), job);
    show(results.map((result, place) => element("div", { class: "answer" }, draw(given[place], result))));
    return summary(results);
  }

  return { inputs: [texts], settings, actions: [{ label: action, run }], idle };
}

function ranking(bars) {
  return element(
    "ol",
    { class: "bars" },
    bars.map((own) => element("li", {}, own)),
  );
}

function spaced(whole, pieces) {
  return element(
    "div",
    { class: "pieces", dir: direction(whole) },
    pieces.map((piece) => [piece, " "]),
  );
}

/** Isolated pieces have no say in their container's direction, so it is taken from the whole text. */
function direction(whole) {
  return text(whole).matches(":dir(rtl)") ? "rtl" : "ltr";
}

function sureness(confidence) {
  return { title: `${percent(confidence)} sure`, "data-doubtful": confidence < DOUBTFUL };
}

function total(results, list) {
  return results.reduce((sum, result) => sum + result[list].length, 0);
}
