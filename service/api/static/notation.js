// Values as people type them, and back. `evaluate` gives the number of a constant formula, such as pi/2.

export class Misread extends Error {}

export const OPTIMIZERS = ["gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "newton", "auto"];
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const NAME = /^[\p{L}_$][\p{L}\p{M}\p{N}_$]*$/u;
const ASSIGNMENT = /^"?([^\s,=:"{}[\]]+)"?\s*[=:]\s*([^]*)$/;
const RUN = new RegExp(`^(${OPTIMIZERS.join("|")})?[, ]*(?:(?:rate|lr)\\b[ =]*(.+?))?[, ]*(?:start\\b[ =]*(.+))?$`, "i");
const PLAIN_RUN = "as above";

const quoted = (text) => `“${text.slice(0, 40)}”`;
export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
export const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

/** One after another, so that a long list of formulas does not flood the server. */
async function each(items, read) {
  const values = [];
  for (const item of items) values.push(await read(item));
  return values;
}

/** The pieces between separators that are outside all brackets, or null if the brackets do not pair. */
function split(text, separators = ",") {
  const pieces = [""];
  let depth = 0;
  for (const letter of text) {
    depth += "([{".includes(letter) - ")]}".includes(letter);
    if (depth < 0) return null;
    if (!depth && separators.includes(letter)) pieces.push("");
    else pieces[pieces.length - 1] += letter;
  }
  return depth ? null : pieces.map((piece) => piece.trim());
}

/** Undefined if it is not JSON. */
export function readJson(text) {
  const finite = (_, value) => {
    // Infinity would be sent as null, which asks for the default.
    if (typeof value === "number" && !Number.isFinite(value)) throw new Misread("A number is too large.");
    return value;
  };
  try {
    return JSON.parse(text, finite);
  } catch (error) {
    if (error instanceof Misread) throw error;
  }
}

export function oneLine(value) {
  if (Array.isArray(value)) return `[${value.map(oneLine).join(", ")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  return `{${Object.entries(value).map(([name, item]) => `${JSON.stringify(name)}: ${oneLine(item)}`).join(", ")}}`;
}

function plainNumber(typed) {
  const text = typed.trim().replaceAll("−", "-");
  return NUMBER.test(text) && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

export const readNumberOrFormula = (text) => plainNumber(text) ?? text.trim();

export async function readNumber(text, evaluate) {
  // As a formula, `3 -4` would be -1, and `1e` a product.
  const doubtful = /^\s*$|[;=]|[\d.]\s+[-+−]?[\d.]|\de\s*$/.test(text);
  const number = plainNumber(text) ?? (doubtful ? undefined : await evaluate(text));
  if (number !== undefined) return number;
  throw new Misread(`${quoted(text)} is not a number. Write one like 0.1, 1e-3 or pi/2, with a comma between two.`);
}

/** Brackets show that `1,200` is a list, but no list has a member like the `000` of `1,000`. */
function refuseCommaInNumber(text) {
  const bare = text.replace(/[[(][^]*?[\])]/g, "");
  const found = bare.match(/(?<![\w.])[1-9]\d{0,2}(,\d{3})+(?!\d)/) ?? text.match(/\d{1,20},0\d+/);
  if (!found) return;
  const advice = "Write one number without commas, like 1000 or 0.05, and put a space after a comma between two.";
  throw new Misread(`The comma in ${quoted(found[0])} could be part of a number. ${advice}`);
}

/** JSON, or `2`, `-3, 4`, `(pi/2, 4)`, `a = 1, w = [0, 0]`. */
export async function readPoint(typed, evaluate) {
  const json = readJson(typed);
  if (json !== undefined) return json;
  refuseCommaInNumber(typed);
  const text = typed.trim();
  const inner = /^[([{][^]*[)\]}]$/.test(text) && split(text.slice(1, -1));
  const items = inner || split(text);
  if (!items) throw new Misread("The brackets do not pair.");
  const pairs = items.map((item) => item.match(ASSIGNMENT));
  if (pairs.every(Boolean)) {
    if (new Set(pairs.map((pair) => pair[1])).size < pairs.length) throw new Misread("A name is given twice.");
    return Object.fromEntries(await each(pairs, async ([, name, value]) => [name, await readPoint(value, evaluate)]));
  }
  if (pairs.some(Boolean)) throw new Misread("Name every value or none, and put a list in brackets: w = [1, 2], b = 0.");
  if (items.length > 1 || (inner && text.startsWith("["))) return each(items, (item) => readPoint(item, evaluate));
  return inner ? readPoint(items[0], evaluate) : readNumber(text, evaluate);
}

export function writePoint(point, separator = ", ") {
  if (isObject(point)) return Object.entries(point).map(([name, value]) => `${name} = ${oneLine(value)}`).join(separator);
  const text = oneLine(point);
  return Array.isArray(point) && point.length > 1 ? text.slice(1, -1) : text;
}

export const looksLikeTable = (text) => lines(text).length > 2 && !/[={[]/.test(text);

/** Named values, on one line or several. */
export async function readNamed(text, evaluate) {
  if (looksLikeTable(text)) throw new Misread("This is a table, which the form “Fit” reads.");
  const values = await readPoint((split(text, ",\n") ?? [text]).filter(Boolean).join(", "), evaluate);
  if (isObject(values)) return values;
  throw new Misread("Give each value a name, like k = 0.5 or t = [0, 1, 2].");
}

export function readFormulas(text) {
  const pairs = lines(text).map((line) => line.match(/^([^=]+?)\s*=\s*(.+)$/)?.slice(1));
  if (pairs.every(Boolean)) return Object.fromEntries(pairs);
  throw new Misread("Write one on each line, like half_life = log(2)/k.");
}

export const writeFormulas = (formulas) => Object.entries(formulas).map((pair) => pair.join(" = ")).join("\n");

/** The name and the texts of the low and high sides in `0 <= x <= 1`, `x >= 0` or `x = 2`. */
function boundParts(item) {
  const signs = new Set(item.match(/[<≤>≥]/g)?.map((sign) => ">≥".includes(sign)));
  const parts = item.split(/[<>]=?|[≤≥]|==?/).map((part) => part.trim());
  const isVariable = (part) => NAME.test(part) && !/^(pi|π|e|inf)$/.test(part);
  if (signs.has(true)) parts.reverse();
  if (parts.length === 2 && !signs.size) parts.unshift(parts[1]);
  else if (parts.length === 2 && (isVariable(parts[0]) || !NAME.test(parts[1]))) parts.unshift(undefined);
  if (parts.length < 4 && signs.size < 2 && NAME.test(parts[1] ?? "")) return [parts[1], parts[0], parts[2]];
  const advice = "Write 0 <= x <= 1 or x >= 0. Anything else is a constraint.";
  throw new Misread(`${quoted(item)} is not a bound on one variable. ${advice}`);
}

/** The parts of each bound on a line. In `x, y >= 0`, a bare name has the bound that follows it. */
function boundsOnLine(line) {
  const items = (split(line) ?? [line]).filter(Boolean);
  const bounds = items.map((item, index) => {
    const next = NAME.test(item) && items.slice(index).find((other) => !NAME.test(other));
    return next ? boundParts(next).with(0, item) : boundParts(item);
  });
  // In `-5 <= x, y <= 5`, only a comma stands between two names.
  const names = bounds.map(([name]) => name);
  const endsInName = (index) => !NAME.test(items[index]) && items[index].endsWith(names[index]);
  const adjoins = (name, index) => name !== names[index] && endsInName(index) && items[index + 1].startsWith(name);
  if (!names.slice(1).some(adjoins)) return bounds;
  throw new Misread(`${quoted(line)} could bound each name on both sides, or on one. Give each variable its own line.`);
}

export async function readBounds(text, evaluate) {
  const bounds = new Map();
  for (const [name, ...sides] of (split(text, "\n") ?? [text]).flatMap(boundsOnLine)) {
    const ends = bounds.get(name) ?? [null, null];
    for (const [index, side] of sides.entries()) {
      if (side === undefined || [/^[-−](inf|∞)$/i, /^\+?(inf|∞)$/i][index].test(side)) continue;
      if (ends[index] !== null) throw new Misread(`${name} has two bounds on one side.`);
      ends[index] = await readPoint(side, evaluate);
    }
    bounds.set(name, ends);
  }
  return Object.fromEntries(bounds);
}

export function writeBounds(bounds) {
  const line = ([name, [low, high]]) => {
    if (high === null) return `${name} >= ${low === null ? "-inf" : oneLine(low)}`;
    return `${low === null ? "" : `${oneLine(low)} <= `}${name} <= ${oneLine(high)}`;
  };
  return Object.entries(bounds).map(line).join("\n");
}

export const readRuns = (text, evaluate) =>
  each(lines(text), async (line) => {
    const json = line.toLowerCase() === PLAIN_RUN ? {} : readJson(line);
    if (isObject(json)) return json;
    const [whole, optimizer, rate, start] = line.match(RUN) ?? [];
    if (!whole) throw new Misread(`${quoted(line)} is not a run. Write one like: adam, rate 0.1, start -3, 4`);
    return {
      ...(optimizer && { optimizer: optimizer.toLowerCase() }),
      ...(rate && { lr: readNumberOrFormula(rate) }),
      ...(start && { init_x: await readPoint(start, evaluate) }),
    };
  });

function writeRun(run) {
  const { optimizer, lr, init_x: start, ...others } = run;
  if (Object.keys(others).length) return oneLine(run);
  const parts = [optimizer, lr !== undefined && `rate ${lr}`, start !== undefined && `start ${writePoint(start)}`];
  return parts.filter(Boolean).join(", ") || PLAIN_RUN;
}

export const writeRuns = (runs) => runs.map(writeRun).join("\n");
