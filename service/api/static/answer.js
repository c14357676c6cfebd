// An answer as elements. Every text goes in as a text node, never as markup.

const MOST_ITEMS = 12;
const MOST_ROWS = 200;
const MOST_NOTES = 5;
const FACTS = ["value", "derivative", "tangent", "x", "gradient", "steps", "optimizer", "lr", "variables", "hessian"];

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A number to 7 digits, or the start of a list or an object of them. */
export function brief(value) {
  if (value === null || value === undefined) return "none";
  if (typeof value === "number") {
    const rounded = Number(value.toPrecision(7));
    return rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) > 1e7) ? rounded.toExponential() : String(rounded);
  }
  if (typeof value !== "object") return String(value);
  const isList = Array.isArray(value);
  const items = isList ? value : Object.entries(value);
  const texts = items.slice(0, MOST_ITEMS).map((item) => (isList ? brief(item) : `${item[0]} = ${brief(item[1])}`));
  if (items.length > MOST_ITEMS) texts.push("…");
  return isList ? `[${texts.join(", ")}]` : texts.join(", ");
}

/** `tryRate` takes a rate, and the index of its run if there are runs. */
export function verdict(answer, tryRate) {
  const notes = answer.notes.slice(0, MOST_NOTES).map((note) => element("p", {}, note.detail));
  if (!answer.status) return notes;
  const status = element("strong", { className: `status ${answer.status}` }, answer.status);
  return [element("p", {}, status, " ", answer.message, " ", rateButton(answer, answer.best, tryRate)), ...notes];
}

export function numbers(answer, tryRate) {
  const facts = [
    ...FACTS.filter((name) => name in answer).map((name) => [name, answer[name]]),
    ...Object.entries({ ...answer.formulas }).map(([name, text]) => [`${name} formula`, text]),
    ...Object.entries({ ...answer.fit }).filter(([name]) => name !== "variables"),
  ];
  const list = facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, brief(value))]);
  const parts = [element("dl", {}, ...list)];
  if (answer.runs) {
    const columns = ["optimizer", "lr", "status", "steps", "value", "x"];
    const row = (run, index) => [index, ...columns.map((name) => run[name]), rateButton(run, index, tryRate)];
    parts.push(table("Runs", ["run", ...columns, ""], answer.runs.length, (i) => row(answer.runs[i], i)));
  }
  if (answer.minima) {
    const columns = ["x", "value", "count"];
    parts.push(table("Minima", columns, answer.minima.length, (i) => columns.map((name) => answer.minima[i][name])));
  }
  if (answer.history) parts.push(historyTable(answer));
  return parts;
}

function rateButton({ suggested_lr: lr }, run, tryRate) {
  return lr ? element("button", { type: "button", onclick: () => tryRate(lr, run) }, `Run with rate ${lr}`) : "";
}

function historyTable({ history: { step, x, value, gradient_norm }, runs }) {
  const point = (i) => (Array.isArray(x) ? x[i] : Object.fromEntries(Object.keys(x).map((name) => [name, x[name][i]])));
  const row = (i) => [step[i], point(i), value[i], gradient_norm[i]];
  const title = runs ? "History of the best run" : "History";
  return table(title, ["step", "x", "value", "gradient_norm"], step.length, row);
}

/** Of a long table, the first rows and the last one. */
function table(title, headings, count, rowAt) {
  const indices = Array.from({ length: Math.min(count, MOST_ROWS) }, (_, i) => (i < MOST_ROWS - 1 ? i : count - 1));
  const cell = (value) => element("td", {}, value instanceof Node ? value : brief(value));
  const caption = count > MOST_ROWS ? `${title} (${MOST_ROWS} of ${count.toLocaleString("en")} rows)` : title;
  const content = element(
    "table",
    {},
    element("caption", {}, caption),
    element("thead", {}, element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)))),
    element("tbody", {}, ...indices.map((index) => element("tr", {}, ...rowAt(index).map(cell)))),
  );
  // A box that scrolls must be reachable by keyboard.
  return element("div", { className: "table", tabIndex: 0, role: "region", ariaLabel: title }, content);
}
