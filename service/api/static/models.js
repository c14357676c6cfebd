// The columns that the service read from a table, and common models written in their names.

import { element, format, tableElement } from "./table.js";

// In these, `x` stands for the predictor, and any other word that is not called is a parameter.
const MODELS = {
  "Straight line": "a*x + b",
  Quadratic: "a*x^2 + b*x + c",
  "Exponential decay": "a*exp(-k*x) + c",
  "Exponential growth": "a*exp(k*x)",
  "Two exponentials": "a1*exp(-k1*x) + a2*exp(-k2*x)",
  "Power law": "a*x^p",
  Logarithm: "a*log(x) + b",
  "Michaelis–Menten": "Vmax*x/(Km + x)",
  "Dose–response": "bottom + (top - bottom)*x^n/(EC50^n + x^n)",
  "Logistic growth": "L/(1 + exp(-k*(x - mid)))",
  "Gaussian peak": "a*exp(-(x - mu)^2/(2*s^2)) + c",
  "Lorentzian peak": "a/(1 + ((x - mu)/w)^2) + c",
  "Sine wave": "a*sin(w*x + phase) + c",
};

const [template, observed, predictor, model, preview] = ["template", "observed", "predictor", "model", "columns"].map(
  (id) => document.getElementById(id),
);
let names = [];

function written(name) {
  const taken = new Set(names.map((column) => column.toLowerCase()));
  // A parameter with a column's name would be read as that column.
  const unused = (word) => (taken.has(word.toLowerCase()) ? unused(`${word}_`) : word);
  const right = MODELS[name].replace(/[A-Za-z]\w*\b(?!\()/g, (word) => (word === "x" ? predictor.value || "x" : unused(word)));
  return `${observed.value || "y"} = ${right}`;
}

function rewrite() {
  if (!template.value) return;
  model.value = written(template.value);
  model.dispatchEvent(new Event("input", { bubbles: true }));
}

function recognise() {
  template.value = Object.keys(MODELS).find((name) => written(name) === model.value) ?? "";
}

/** The observed column and the predictor: those of the model, or y and x, or the first two that hold numbers. */
function likelyPair(numeric) {
  const [left, right] = model.value.split(/[=~]/).map((side) => side.match(/[\p{L}\p{N}_]+/gu) ?? []);
  const isColumn = (name) => names.includes(name);
  const y = [...left, "y", "Y", numeric[1], ...names.toReversed()].find(isColumn);
  const read = left.includes(y) ? (right ?? []) : [];
  return [y, [...read, "x", "X", ...numeric, ...names].find((name) => isColumn(name) && name !== y)];
}

function describe({ name, heading, kind, rows, gaps, first, detail }) {
  const count = rows === undefined ? "" : `${(rows - (gaps ?? 0)).toLocaleString("en")} `;
  const content = element("span", { title: detail ?? "" }, count, kind, gaps ? `, ${gaps} missing` : "");
  const numbers = first?.slice(0, 3).map((number) => (number === null ? "–" : format(number))).join(", ");
  return [element("span", { title: heading }, name), content, numbers ?? ""];
}

export function showNoColumns(message = "") {
  preview.replaceChildren(element("small", {}, message));
}

/** After an edit of the table, a model from the list follows the new columns. One that the user wrote stays. */
export function showColumns({ columns, notes }, edited) {
  const table = { title: "Columns read", headings: ["Name", "Holds", "First"], rows: columns.map(describe) };
  preview.replaceChildren(tableElement(table), ...notes.map((note) => element("small", {}, note.detail)));
  names = columns.map((column) => column.name);
  const pair = likelyPair(columns.filter((column) => column.rows).map((column) => column.name));
  for (const [index, select] of [observed, predictor].entries()) {
    select.replaceChildren(...names.map((name) => new Option(name)));
    select.value = pair[index];
  }
  if (!model.value.trim()) template.selectedIndex = 1;
  if (edited || !model.value.trim()) rewrite();
  else recognise();
}

template.append(...Object.keys(MODELS).map((name) => new Option(name)));
for (const select of [template, observed, predictor]) select.addEventListener("change", rewrite);
model.addEventListener("input", recognise);
