// The server's HTTP API. Addresses are relative, so the page also works under a proxy's prefix.

let key = "";

/** `param` names the setting at fault, if one is. */
export class Trouble extends Error {
  constructor(message, { status = 0, param = null } = {}) {
    super(message);
    Object.assign(this, { status, param });
  }
}

export function useKey(given) {
  if (/[^\x20-\x7e]/.test(given))
    throw new Trouble("An API key has only ASCII characters. Check it, and try again.");
  key = given;
}

export async function listModels() {
  return (await (await send("v1/models")).json()).data;
}

/** A job is { signal, warn }: the one stops a request, and the other takes the server's warnings. */
export async function predict(model, inputs, options, job) {
  return (await ask("v1/predict", { model: model.id, inputs, ...options }, job)).results;
}

export async function complete(model, options, job) {
  return (await ask("v1/completions", { model: model.id, ...options }, job)).choices;
}

/** Yields each choice of each server-sent event. */
export async function* stream(model, options, { signal, warn }) {
  const response = await send("v1/completions", { model: model.id, ...options, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) throw new Trouble("The connection broke before the text was finished. Try again.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Trouble(event.error.message);
      event.warnings?.forEach(warn);
      yield* event.choices;
    }
  }
}

async function ask(address, body, { signal, warn }) {
  const answer = await (await send(address, body, signal)).json();
  answer.warnings?.forEach(warn);
  return answer;
}

async function send(address, body, signal) {
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(address, request).catch(() => {
    signal?.throwIfAborted();
    throw new Trouble("The server cannot be reached. Check that seqsmith serve is still running.");
  });
  if (response.ok) return response;
  // A proxy's refusal is not JSON.
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered with status ${response.status}.`;
  throw new Trouble(message, { status: response.status, param: error?.param });
}
