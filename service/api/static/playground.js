// Wires the page together. Each run is an entry of the browser's history, with a link after the #, which no server sees.

import { clearAnswer, forDisplay, showAnswer } from "./answer.js";
import { curlLine, fetchAnswer, fetchConstant } from "./client.js";
import { clearError, explain, fields, form, readState, reworder, showError, showJob, writeState } from "./form.js";
import { showColumns, showNoColumns } from "./models.js";
import { looksLikeTable, readRuns, writeRuns } from "./notation.js";
import { JOBS, hashOf, stateOf, toRequest, toState } from "./request.js";
import { button, element, format } from "./table.js";

// Browsers refuse addresses of about a megabyte.
const MAX_LINK = 500_000;
const TYPING_MILLISECONDS = 250;

const byId = (id) => document.getElementById(id);
const callWith = (signal) => ({ key: fields.key.value.trim(), signal });
// More holds fields of one endpoint, so each job has its own.
const moreOf = {};
// Chromium drops a file from an entry of its history, so the files are kept here.
const files = new Map();
let job;
let running = new AbortController();
let reading = new AbortController();
let columnsRead;

/** `method` is pushState or replaceState. The entry holds what its link cannot: the key of a file, or a very long text. */
function remember(method, { file, ...texts } = readState()) {
  const state = { ...texts, file: file && `${file.name} ${file.size} ${file.lastModified}` };
  if (file) files.set(state.file, file);
  const [before, now] = [history.state, state].map((one) => one && `${hashOf(one)} ${one.file}`);
  const hash = hashOf(state);
  if (before !== now) history[method](state, "", hash.length > MAX_LINK ? hashOf({ job: state.job }) : hash);
  byId("unlinked").hidden = hash.length <= MAX_LINK && !(state.job === "fit" && state.file);
  markPreset(hash);
}

function markPreset(hash) {
  for (const preset of presets) preset.ariaCurrent = String(preset.value === hash);
}

function showProgress(text) {
  byId("progress").textContent = text;
  byId("stop").hidden = !text;
}

function showCommand(call) {
  byId("curl").textContent = call ? curlLine(call) : "";
  byId("copy").textContent = "Copy";
  byId("command").hidden = !call;
}

function stop(...instead) {
  running.abort();
  showProgress("");
  clearAnswer(...instead);
}

async function run(method = "pushState") {
  running.abort();
  const { signal } = (running = new AbortController());
  showProgress("Running…");
  showCommand();
  byId("results").inert = true;
  // The model may be about to follow new columns.
  await columnsRead;
  if (signal.aborted) return;
  clearError();
  const state = readState();
  remember(method, state);
  const call = { ...callWith(signal), endpoint: JOBS[state.job].endpoint };
  try {
    call.request = await toRequest(state, (formula) => fetchConstant(call, formula));
    showCommand(call);
    const answer = await fetchAnswer({ ...call, request: forDisplay(call) }, ({ step, value }) =>
      showProgress(`Step ${step.toLocaleString("en")}, value ${format(value ?? NaN, 6)}`),
    );
    showAnswer(call, answer, reworder(state), tryRate);
    showProgress("");
    // On a phone the answer lies under the form, and a long form may have scrolled it away.
    const { top, left } = byId("answer").getBoundingClientRect();
    const isUnder = left === form.getBoundingClientRect().left;
    if (top < 0 || (isUnder && (method === "pushState" || openedByLink))) byId("answer").scrollIntoView();
  } catch (error) {
    if (signal.aborted) return;
    stop();
    const isTable = error.field && looksLikeTable(state[error.field] ?? "");
    showError(error, state, isTable ? button("Fit this table", () => fitTable(error.field)) : "");
  }
}

function start(state, method) {
  moreOf[job] = fields.more.value;
  job = state.job;
  writeState(state);
  if (job === "fit") readColumns(false);
  return run(method);
}

function fitTable(name) {
  const table = fields[name].value;
  fields[name].value = "";
  start({ job: "fit", table });
}

function readColumns(edited) {
  reading.abort();
  const { signal } = (reading = new AbortController());
  const data = fields.file.files[0] ?? fields.table.value;
  if (!data) return showNoColumns();
  columnsRead = new Promise((resolve) => setTimeout(resolve, edited ? TYPING_MILLISECONDS : 0))
    .then(() => fetchAnswer({ ...callWith(signal), endpoint: "table", request: { data } }))
    .then((answer) => showColumns(answer, edited))
    .catch((error) => signal.aborted || showNoColumns(explain(error, readState())[1]));
}

/** `change` edits the runs that the form lists, and says whether it did. */
async function editRuns(change) {
  const runs = await readRuns(fields.runs.value, (formula) => fetchConstant(callWith(), formula)).catch(() => []);
  const changed = runs.length > 0 && change(runs);
  if (changed) fields.runs.value = writeRuns(runs);
  return changed;
}

async function tryRate(lr, index) {
  if (!(await editRuns((runs) => index in runs && Object.assign(runs[index], { lr })))) fields.lr.value = lr;
  run();
}

async function copyCommand() {
  getSelection().selectAllChildren(byId("curl"));
  // Over plain HTTP, only localhost has the clipboard API.
  const written = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copy").textContent = written || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
}

function switchJob() {
  remember("pushState", { ...readState(), job });
  moreOf[job] = fields.more.value;
  job = fields.job.value;
  fields.more.value = moreOf[job] ?? "";
  stop();
  showCommand();
  showJob();
  markPreset();
}

async function presetButton({ name, job, request }) {
  const state = await toState(job, request);
  const choose = () => {
    // So that Back brings back what was typed, even if it never ran.
    remember("pushState");
    start(state);
  };
  return Object.assign(button(name, choose), { value: hashOf(state) });
}

// Going back or forward must add no entry, or Back could never leave the page.
async function restore() {
  const state = history.state ?? (await stateOf(location.hash || presets[0].value));
  start({ ...state, file: files.get(state.file) }, "replaceState");
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
for (const choice of fields.job) choice.addEventListener("change", switchJob);
// If every run has its own value, the form's would go unused. The first run then takes it.
for (const name of ["point", "lr", "optimizer"]) {
  const [key] = JOBS.descent.fields[name];
  const release = (runs) => job === "descent" && runs.every((one) => key in one) && delete runs[0][key];
  fields[name].addEventListener("input", () => editRuns(release));
}
for (const [field, other] of [[fields.table, fields.file], [fields.file, fields.table]]) {
  field.addEventListener("input", () => {
    other.value = "";
    readColumns(true);
  });
}
fields.key.addEventListener("change", () => readColumns(true));
byId("stop").addEventListener("click", () => stop(element("p", { id: "verdict" }, "Stopped.")));
byId("copy").addEventListener("click", copyCommand);

const openedByLink = Boolean(location.hash);
const presets = await Promise.all((await (await fetch(new URL("presets.json", import.meta.url))).json()).map(presetButton));
byId("presets").append(...presets);
addEventListener("popstate", restore);
restore();
