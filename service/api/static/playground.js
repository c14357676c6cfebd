// Wires the page together. Its state is the form's named fields, kept after the URL's #, which no server sees.

import { brief, element, numbers, verdict } from "./answer.js";
import { Refusal, fetchAnswer, fetchFile, urlOf } from "./client.js";
import { FieldError, curlLine, fieldAt, toRequest, toState, withRate } from "./request.js";

const FIRST_PRESET = "Bowl, rate 0.1";
const FIELDS = ["endpoint", "function", "point", "order", "optimizer", "lr", "step_num", "maximize", "more"];
// Narrower than this, a figure's two panels are stacked.
const SIDE_BY_SIDE_PIXELS = 640;

const byId = (id) => document.getElementById(id);
const form = byId("request");
const fields = form.elements;
let running = new AbortController();
let shown;

function readState() {
  const data = new FormData(form);
  return Object.fromEntries(FIELDS.map((name) => [name, data.get(name) ?? ""]));
}

function writeState(state) {
  form.querySelector("[value=descent]").checked = true;
  for (const name of FIELDS) {
    if (name === "maximize") fields.maximize.checked = Boolean(state.maximize);
    else fields[name].value = state[name] ?? "";
  }
  byId("more-fields").open = Boolean(state.more);
  refreshForm();
}

function hashOf(state) {
  return `#${new URLSearchParams(FIELDS.filter((name) => state[name]).map((name) => [name, state[name]]))}`;
}

function refreshForm() {
  for (const part of form.querySelectorAll("[data-endpoints]")) {
    part.hidden = !part.dataset.endpoints.includes(fields.endpoint.value);
  }
  underline();
}

/** `position` counts code points, as the API does; without it, nothing is underlined. */
function underline(position) {
  // The space holds a mark at the very end, and the height of an empty last line.
  const text = `${fields.function.value} `;
  if (position === undefined) return byId("mirror").replaceChildren(text);
  const before = [...text].slice(0, position).join("");
  const [word] = text.slice(before.length).match(/^(?:[\p{L}\p{N}_.]+|[^])/u) ?? [""];
  byId("mirror").replaceChildren(before, element("mark", {}, word), text.slice(before.length + word.length));
}

function showError(error, endpoint) {
  if (error.name === "AbortError") return;
  const explained = error instanceof Refusal || error instanceof FieldError;
  byId("error").textContent = explained ? error.message : `The request failed: ${error.message}.`;
  const name = error.field ?? fieldAt(error.first?.pointer ?? "", endpoint);
  const field = error.status === 401 ? byId("key") : fields[name];
  if (field) {
    field.ariaInvalid = "true";
    field.closest("details")?.setAttribute("open", "");
  }
  underline(error.first?.position);
}

function clearError() {
  byId("error").textContent = "";
  for (const field of fields) field.ariaInvalid = null;
  underline();
}

function showProgress(text) {
  byId("progress").textContent = text;
  byId("stop").hidden = !text;
}

async function run() {
  running.abort();
  const { signal } = (running = new AbortController());
  const state = readState();
  const hash = hashOf(state);
  if (location.hash !== hash) history[location.hash ? "pushState" : "replaceState"](null, "", hash);
  for (const button of byId("presets").children) button.ariaCurrent = String(button.value === hash);
  clearError();
  byId("answer").classList.add("stale");
  showProgress("Running…");
  try {
    const call = { endpoint: state.endpoint, request: toRequest(state), key: byId("key").value.trim() };
    showCommand(call);
    const answer = await fetchAnswer({ ...call, signal }, ({ step, value }) =>
      showProgress(`Step ${step.toLocaleString("en")}, value ${brief(value)}`),
    );
    showAnswer(state, call, answer);
    showProgress("Drawing…");
    await showFigure({ ...call, signal }, answer);
  } catch (error) {
    showError(error, state.endpoint);
  } finally {
    if (signal === running.signal) showProgress("");
  }
}

function start(state) {
  writeState(state);
  return run();
}

function showCommand({ endpoint, request, key }) {
  byId("curl").textContent = curlLine(urlOf(endpoint), request, Boolean(key));
  byId("copy").textContent = "Copy";
  byId("command").hidden = false;
}

function showAnswer(state, call, answer) {
  const tryRate = (lr, index) => start(withRate(state, lr, index));
  shown = call;
  byId("verdict").replaceChildren(...verdict(answer, tryRate));
  byId("numbers").replaceChildren(...numbers(answer, tryRate));
  byId("downloads").hidden = false;
  document.querySelector("[data-file=csv]").hidden = call.endpoint !== "descent";
  byId("answer").classList.remove("stale");
  // It keeps its room, so that the page does not jump when the new figure comes.
  byId("figure").style.visibility = "hidden";
}

async function showFigure(call, answer) {
  const width = Math.min(Math.max(byId("answer").clientWidth, 320), 1600);
  const stacked = call.endpoint === "descent" ? width + 330 : width + 90;
  const size = { width, height: width < SIDE_BY_SIDE_PIXELS ? stacked : Math.max(440, Math.round(width * 0.52)) };
  const file = await fetchFile(withView(call, size), "image/svg+xml");
  const figure = byId("figure");
  URL.revokeObjectURL(figure.src);
  const alt = `Figure of ${call.request.function.slice(0, 200)}. ${answer.message ?? ""}`;
  Object.assign(figure, { src: URL.createObjectURL(file), alt, hidden: false });
  figure.style.visibility = "";
}

const withView = (call, view) => ({ ...call, request: { ...call.request, view: { ...view, ...call.request.view } } });

async function download({ type, file }) {
  try {
    const href = URL.createObjectURL(await fetchFile(withView(shown, { scale: 2 }), type));
    element("a", { href, download: `${shown.endpoint}.${file}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showError(error, shown.endpoint);
  }
}

async function copyCommand() {
  getSelection().selectAllChildren(byId("curl"));
  // Over plain HTTP, only localhost has the clipboard API.
  const written = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copy").textContent = written || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
}

const startFrom = (hash) => start(Object.fromEntries(new URLSearchParams(hash.slice(1))));

form.addEventListener("input", refreshForm);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await run();
  // On a phone the answer lies under the form.
  if (byId("answer").offsetLeft === form.offsetLeft && !byId("error").textContent) byId("answer").scrollIntoView();
});
fields.function.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
byId("stop").addEventListener("click", () => running.abort());
byId("copy").addEventListener("click", copyCommand);
for (const button of byId("downloads").children) button.addEventListener("click", () => download(button.dataset));
addEventListener("popstate", () => startFrom(location.hash));

const presets = await (await fetch(new URL("presets.json", import.meta.url))).json();
const buttons = presets.map(({ name, endpoint, request }) => {
  const value = hashOf(toState(endpoint, request));
  return element("button", { type: "button", value, onclick: () => startFrom(value) }, name);
});
byId("presets").append(...buttons);
startFrom(location.hash || buttons.find((button) => button.textContent === FIRST_PRESET).value);
