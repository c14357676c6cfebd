// The form: its state, which fields each job shows, and its error.

import { Refusal } from "./client.js";
import { Misread, OPTIMIZERS } from "./notation.js";
import { JOBS, fieldFor, namesOf } from "./request.js";
import { element } from "./table.js";
import { inFormWords } from "./words.js";

export const form = document.getElementById("request");
export const fields = form.elements;
const NAMES = [...new Set(Object.keys(JOBS).flatMap(namesOf))];
const errorBox = document.getElementById("error");

export function readState() {
  const data = new FormData(form);
  const texts = ["job", ...NAMES].map((name) => [name, data.get(name) ?? ""]);
  return { ...Object.fromEntries(texts), file: fields.file.files[0] };
}

/** Only the fields of the state's job change, so that a table outlasts a look at another form. */
export function writeState(state) {
  fields.job.value = state.job;
  for (const name of namesOf(state.job)) {
    if (fields[name].type === "checkbox") fields[name].checked = Boolean(state[name]);
    else fields[name].value = state[name] ?? "";
  }
  if (state.job === "fit") {
    const chosen = new DataTransfer();
    if (state.file) chosen.items.add(state.file);
    fields.file.files = chosen.files;
  }
  showJob();
}

/** Shows the fields of the chosen job, and unfolds those that are in use. */
export function showJob() {
  const state = readState();
  const names = namesOf(state.job);
  for (const name of NAMES) fields[name].closest(".field").hidden = !names.includes(name);
  for (const part of form.querySelectorAll("[data-jobs]")) part.hidden = !part.dataset.jobs.includes(state.job);
  for (const part of form.querySelectorAll("details:has([name])")) {
    part.open = names.some((name) => state[name] && part.contains(fields[name]));
  }
  clearError();
}

/** `position` counts code points, as the API does; without it, nothing is underlined. */
export function underline(field, position) {
  const mirror = field.closest(".formula")?.firstElementChild;
  // The space holds a mark at the very end, and the height of an empty last line.
  const text = `${field.value} `;
  if (position === undefined) return mirror?.replaceChildren(text);
  const before = [...text].slice(0, position).join("");
  const [word] = text.slice(before.length).match(/^(?:[\p{L}\p{N}_.]+|[^])/u) ?? [""];
  mirror?.replaceChildren(before, element("mark", {}, word), text.slice(before.length + word.length));
}

export const reworder = (state) => (message) =>
  inFormWords(message, namesOf(state.job).filter((name) => name !== "runs").map((name) => state[name]).join("\n"));

/** The field at fault, if any, and what to say. */
export function explain(error, state) {
  if (error instanceof Misread) return [fields[error.field], error.message];
  if (!(error instanceof Refusal)) return [undefined, `The server could not be reached, or the request failed: ${error.message}`];
  if (error.status === 401) return [fields.key, fields.key.value ? "The server refused this key." : "This server needs its key."];
  const [, key, line] = (error.first.pointer ?? "").split("/");
  const own = fieldFor(state.job, key);
  const name = key && state.more && (!own || state.more.includes(`"${key}"`)) ? "more" : own;
  // A message may start with the pointer, for which the field's label will stand.
  const message = name === own ? error.message.replace(`${error.first.pointer?.slice(1)}: `, "") : error.message;
  const where = name === own && ["constraints", "runs"].includes(key) && line ? `Line ${Number(line) + 1}. ` : "";
  return [fields[name], where + reworder(state)(message)];
}

export function showError(error, state, ...remedies) {
  const [field, message] = explain(error, state);
  field?.closest("details")?.setAttribute("open", "");
  const label = field?.closest(".field").querySelector("b:not([hidden])").textContent;
  errorBox.replaceChildren(label ? `${label}: ` : "", message, " ", ...remedies);
  if (field) {
    field.ariaInvalid = "true";
    field.closest(".field").closest(".row, form > *").after(errorBox);
    underline(field, error.first?.position);
  }
  errorBox.scrollIntoView({ block: "nearest" });
}

export function clearError() {
  errorBox.replaceChildren();
  document.getElementById("run").before(errorBox);
  for (const field of fields) field.ariaInvalid = null;
  for (const field of [fields.function, fields.model]) underline(field);
}

fields.optimizer.append(...OPTIMIZERS.map((name) => new Option(name)));
form.addEventListener("input", ({ target }) => underline(target));
for (const field of [fields.function, fields.model]) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
}
