// Calls to the public API.

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.first = problem.errors?.[0] ?? {};
  }
}

// Relative, so that the page works under a proxy's prefix.
export const urlOf = (endpoint) => new URL(endpoint, document.baseURI).href;

async function post({ endpoint, request, key, signal }, accept) {
  const headers = { Accept: accept, "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(urlOf(endpoint), { method: "POST", headers, body: JSON.stringify(request), signal });
  if (response.ok) return response;
  // A proxy's refusal need not be JSON.
  const { status } = response;
  throw new Refusal(await response.json().catch(() => ({ status, detail: `The server answered ${status}.` })));
}

export async function fetchFile(call, type) {
  return (await post(call, type)).blob();
}

export async function fetchAnswer(call, onProgress) {
  if (call.endpoint !== "descent") return (await post(call, "application/json")).json();
  const response = await post(call, "application/x-ndjson");
  for await (const line of linesOf(response)) {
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
