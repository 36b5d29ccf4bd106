// Labelled inputs. Each is { node, control, read }, and is named as the API names its value.

import { Trouble } from "./api.js";
import { element } from "./dom.js";

let made = 0;

export function field(label, control, read, { help, beside } = {}) {
  control.id = `field-${++made}`;
  const note = help && element("p", { class: "hint", id: `${control.id}-help` }, help);
  if (note) control.setAttribute("aria-describedby", note.id);
  const heading = element("div", { class: "heading" }, element("label", { for: control.id }, label), beside);
  return { node: element("div", { class: "field" }, heading, control, note), control, read };
}

/** `off` is the value at which the setting does nothing, and is not sent. */
export function slider(name, label, { min, max, step = 1, value, off }) {
  const control = element("input", { type: "range", name, min, max, step, value });
  const shown = element("span", { class: "value", "aria-hidden": "true" });
  const update = () => {
    shown.textContent =
      control.valueAsNumber === off ? "off" : control.valueAsNumber.toFixed(step < 1 ? 2 : 0);
    control.setAttribute("aria-valuetext", shown.textContent);
  };
  control.addEventListener("input", update);
  update();
  const read = () => (control.valueAsNumber === off ? undefined : control.valueAsNumber);
  return field(label, control, read, { beside: shown });
}

export function line(name, label, { help, ...attributes } = {}) {
  const control = element("input", { type: "text", name, ...VERBATIM, ...attributes });
  return field(label, control, () => control.value || undefined, { help });
}

export function area(name, label, { help, rows = 3, ...attributes } = {}) {
  const control = element("textarea", { name, rows, ...VERBATIM, ...attributes });
  return field(label, control, () => control.value, { help });
}

/** Reads as a list of the lines that are not blank, and wants at least one. */
export function lines(name, label, options) {
  const own = area(name, label, options);
  const read = () => {
    const found = own
      .read()
      .split("\n")
      .filter((text) => text.trim());
    if (!found.length) throw new Trouble(`Type something under “${label}” first.`, { param: name });
    return found;
  };
  return { ...own, read };
}

export function readAll(fields) {
  return Object.fromEntries(fields.map((own) => [own.control.name, own.read()]));
}

const VERBATIM = { dir: "auto", spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
