// Every element is made here, and strings only ever become text nodes.

/** Attributes named `--x` are CSS variables, set in the one way that the content security policy allows. */
export function element(name, attributes = {}, ...children) {
  const made = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("--")) made.style.setProperty(key, value);
    else if (value !== false && value != null) made.setAttribute(key, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) made.append(child);
  return made;
}

/** Users' or a model's text, which keeps its spaces and takes its own direction. */
export function text(...children) {
  return element("div", { class: "text", dir: "auto" }, children);
}

export function hint(words) {
  return element("p", { class: "hint" }, words);
}

/** A label, its probability, and a bar of that length. */
export function bar(label, probability) {
  return element(
    "span",
    { class: "bar", "--share": probability },
    element("bdi", { class: "text" }, label),
    element("span", { class: "value" }, percent(probability)),
  );
}

export function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** A symbol as it is shown on its own, where white space could not be seen. */
export function visible(symbol) {
  return symbol.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");
}
