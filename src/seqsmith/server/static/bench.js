// What all tasks share: the form, running and stopping, errors, and the facts about a model.

import { element, hint } from "./dom.js";

/**
 * A panel is { inputs, settings, actions, idle }. The first action is the main one. An action is
 * { label, run(show, job) }: it hands its result's nodes to `show`, and returns a summary in words.
 */
export function bench(model, { inputs, settings = [], actions, idle }, askForKey) {
  const buttons = actions.map(({ label }, place) => element("button", { class: !place && "primary" }, label));
  const stopper = element("button", { type: "button", hidden: true }, "Stop");
  const keys = element(
    "span",
    { class: "hint keys" },
    element("kbd", {}, "Ctrl"),
    " + ",
    element("kbd", {}, "Enter"),
  );
  const problem = element("p", { class: "error", role: "alert" });
  const status = element("p", { class: "hint", role: "status" });
  const warnings = element("div", { "aria-live": "polite" });
  const output = element("div", { class: "output" }, hint(idle));
  const result = card("Result", status, [warnings, output]);
  const asking = element(
    "div",
    { class: "card" },
    inputs.map((own) => own.node),
    element("div", { class: "actions" }, buttons, stopper, keys),
    problem,
  );
  const form = element(
    "form",
    { class: "bench", novalidate: true },
    element("div", { class: "column" }, asking, result),
    element(
      "div",
      { class: "column" },
      settings.length > 0 &&
        card(
          "Settings",
          null,
          element(
            "div",
            { class: "settings" },
            settings.map((own) => own.node),
          ),
        ),
      card("About this model", null, facts(model.info)),
    ),
  );
  let running;

  async function run(action) {
    running?.abort();
    const own = (running = new AbortController());
    const began = performance.now();
    for (const { control } of [...inputs, ...settings]) control.removeAttribute("aria-invalid");
    [problem.textContent, status.textContent, stopper.hidden] = ["", "Working…", false];
    output.setAttribute("aria-busy", "true");
    warnings.replaceChildren();
    const warn = (message) => warnings.append(element("p", { class: "warning" }, sentence(message)));
    let summary = "";
    try {
      summary = await action.run((...nodes) => output.replaceChildren(...nodes.flat()), {
        signal: own.signal,
        warn,
      });
      summary += ` · ${Math.round(performance.now() - began).toLocaleString("en")}\u00a0ms`;
    } catch (error) {
      if (own.signal.aborted) summary = "Stopped";
      else fail(error);
    }
    if (running !== own) return;
    if (document.activeElement === stopper) buttons[0].focus();
    [status.textContent, stopper.hidden] = [summary, true];
    output.removeAttribute("aria-busy");
  }

  function fail(error) {
    problem.textContent = sentence(error.message);
    output.replaceChildren(hint(idle)); // an earlier result would pass for this input's
    const culprit = [...inputs, ...settings].find(({ control }) => control.name === error.param)?.control;
    culprit?.setAttribute("aria-invalid", "true");
    culprit?.focus({ preventScroll: true });
    problem.scrollIntoView({ block: "nearest" });
    if (error.status === 401) askForKey();
  }

  const stop = () => running?.abort();
  stopper.addEventListener("click", stop);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    run(actions[buttons.indexOf(event.submitter)] ?? actions[0]);
  });
  form.addEventListener("keydown", (event) => {
    if (event.isComposing) return; // an input method uses both keys
    if (event.key === "Escape") stop();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      run(actions[0]);
    }
  });
  return { node: form, stop };
}

/** The server's messages are worded to follow a colon, and some begin with a field's name. */
function sentence(message) {
  return message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}

function card(title, beside, content) {
  const heading = element("div", { class: "heading" }, element("h2", {}, title), beside);
  return element("section", { class: "card", "aria-label": title }, heading, content);
}

const FACTS = [
  "task",
  "arch",
  "layers",
  "hidden",
  "parameters",
  "weights",
  "unit",
  "source_unit",
  "target_unit",
];
const UNSHOWN_METRICS = ["criterion", "symbols", "step"];

function facts({ metrics = {}, ...info }) {
  const rows = [
    ...FACTS.filter((name) => name in info).map((name) => [name, info[name]]),
    ...Object.entries(metrics)
      .filter(([name]) => !UNSHOWN_METRICS.includes(name))
      .map(([name, value]) => [`validation ${name}`, value]),
  ];
  const row = ([name, value]) => [
    element("dt", {}, name.replaceAll("_", " ")),
    element("dd", {}, value?.toLocaleString("en")),
  ];
  return element("dl", { class: "facts" }, rows.map(row));
}
