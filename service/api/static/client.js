// Calls to the public API. A call has an `endpoint`, a `request`, the API `key` and an abort `signal`.

import { Misread, oneLine } from "./notation.js";

// Windows takes 8,191 characters in a command, and Linux 131,071 bytes in an argument.
const MAX_ARGUMENT = 8000;

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.first = problem.errors?.[0] ?? {};
  }
}

// Relative, so that the page works under a proxy's prefix.
const urlOf = (endpoint) => new URL(endpoint, document.baseURI).href;
const hasFile = (request) => request.data instanceof File;
const asPart = (value) => (typeof value === "string" || value instanceof File ? value : oneLine(value));
const partsOf = (request) => Object.entries(request).map(([name, value]) => [name, asPart(value)]);

async function bodyOf(request) {
  if (!hasFile(request)) return JSON.stringify(request);
  // A browser will not read a file that was saved again, and fetch would report that as a fault of the network.
  await request.data.slice(0, 1).arrayBuffer().catch(() => {
    throw Object.assign(new Misread("The file has changed or moved. Choose it again."), { field: "table" });
  });
  const form = new FormData();
  for (const part of partsOf(request)) form.append(...part);
  return form;
}

async function post({ endpoint, request, key, signal }, accept) {
  const [stray] = key.match(/[^ -~]/u) ?? [];
  if (stray) throw Object.assign(new Misread(`A key cannot hold the character ${stray}. Copy it again.`), { field: "key" });
  const headers = { Accept: accept, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(urlOf(endpoint), { method: "POST", headers, body: await bodyOf(request), signal });
  if (response.ok) return response;
  // A proxy's refusal need not be JSON.
  const { status } = response;
  throw new Refusal(await response.json().catch(() => ({ status, detail: `The server answered ${status}.` })));
}

export async function fetchAnswer(call, onProgress) {
  if (call.endpoint !== "descent") return (await post(call, "application/json")).json();
  for await (const line of linesOf(await post(call, "application/x-ndjson"))) {
    const message = JSON.parse(line);
    if (message.errors) throw new Refusal(message);
    if (message.status) return message;
    onProgress(message);
  }
  throw new Error("the answer was cut short");
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines;
  }
  if (unfinished) yield unfinished;
}

/** The value of a formula that has no variable, or undefined. */
export async function fetchConstant(call, formula) {
  // With a named point, the service refuses any other name and does not take it for the variable.
  const request = { function: formula, at: { _unused: 0 } };
  try {
    return (await fetchAnswer({ ...call, endpoint: "derivative", request })).value;
  } catch (error) {
    if (error.status !== 422) throw error;
  }
}

export function curlLine({ endpoint, request, key }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // Lines get pasted into chats and slides, so this names the key and does not hold it.
  const command = `curl ${quoted(urlOf(endpoint))}${key && ' -H "Authorization: Bearer $DESCENT_API_KEY"'}`;
  if (hasFile(request)) {
    const option = ([name, value]) =>
      value instanceof File
        ? `-F ${quoted(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`)}`
        : `--form-string ${quoted(`${name}=${value}`)}`;
    return [command, ...partsOf(request).map(option)].join(" ");
  }
  const body = oneLine(request);
  return body.length > MAX_ARGUMENT ? `${command} -d @- <<'END'\n${body}\nEND\n` : `${command} -d ${quoted(body)}`;
}
