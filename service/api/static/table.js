// Tables as elements and as files. Every text goes in as a text node, never as markup.
//
// A table has a `title`, `headings` and `rows`. A cell is a number, a text, an element, or a number with its `text`.

export const MAX_ROWS = 1001;
const MAX_COLUMNS = 60;
const DIGITS = 10;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (label, onclick) => element("button", { type: "button", onclick }, label);

export function format(number, digits = DIGITS) {
  const rounded = Number(number.toPrecision(digits));
  return rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e10) ? rounded.toExponential() : String(rounded);
}

export const rough = (number) => (typeof number === "number" ? { number, text: format(number, 6) } : number);

/** A number down to the second digit of its error. One far below its error keeps two digits, and is not shown as 0. */
export function toError(number, error) {
  if (typeof number !== "number" || !(error > 0)) return number;
  const exponent = (value, digits) => Number(value.toExponential(digits).split("e")[1]);
  const last = exponent(error, 1) - 1;
  const digits = exponent(number) - last + 1;
  if (digits > 15) return { number, text: format(number, 15) };
  if (digits < 1) return { number, text: format(number, 2) };
  if (last <= 0 && last > -9) return { number, text: number.toFixed(-last) };
  return { number, text: Math.abs(number) < 1e6 && last > 0 ? format(number, digits) : number.toExponential(digits - 1) };
}

function shown(cell) {
  if (cell instanceof Node) return cell;
  return typeof cell === "number" ? format(cell) : (cell?.text ?? String(cell ?? "–"));
}

function csvCell(cell) {
  const value = cell instanceof Node ? "" : (cell?.number ?? cell ?? "");
  if (typeof value !== "string") return value;
  // An apostrophe keeps a spreadsheet from running the text. Some regions also split a line at semicolons.
  const text = value.replace(/(^|[;\t\r\n])(?=[ "]*[-+=@＝＋－＠])/g, "$1'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function toCsv({ headings, rows }) {
  const text = [headings, ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  // Excel reads UTF-8 only after a byte order mark, which other readers would rather not meet.
  return new Blob([/[^\0-~]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
}

/** On a narrow screen, each row of a table with `cards` is a block of labelled values. `best` marks rows. */
export function tableElement({ title, note = "", headings, rows, cards, best = () => false }, ...tools) {
  const columns = headings.slice(0, MAX_COLUMNS);
  const cell = (row, heading, index) => {
    const made = element("td", {}, shown(row[index]));
    made.dataset.label = heading;
    return made;
  };
  const line = (row, index) =>
    element("tr", { className: best(index) ? "best" : "" }, ...columns.map((...place) => cell(row, ...place)));
  const content = element(
    "table",
    { className: cards ? "cards" : "", ariaLabel: title },
    element("thead", {}, element("tr", {}, ...columns.map((heading) => element("th", { scope: "col" }, heading)))),
    element("tbody", {}, ...rows.slice(0, MAX_ROWS).map(line)),
  );
  const cut = rows.length > MAX_ROWS || headings.length > MAX_COLUMNS ? " Only the start is shown; the CSV has it all." : "";
  return element(
    "section",
    { className: "table" },
    element("div", { className: "actions" }, element("h2", {}, title), element("small", {}, note, cut), ...tools),
    // A box that scrolls must be reachable by keyboard.
    element("div", { className: "scroll", tabIndex: 0 }, content),
  );
}
