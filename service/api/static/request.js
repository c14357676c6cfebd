// Between the form's text, a request and its curl line. The service judges the values; this only reads them.

export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

const pointField = (endpoint) => (endpoint === "descent" ? "init_x" : "at");
const SETTINGS = { derivative: ["order"], gradient: [], descent: ["optimizer", "lr", "step_num", "maximize"] };
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** The form's field for a JSON pointer in an error. */
export function fieldAt(pointer, endpoint) {
  const name = pointer.split("/")[1];
  if (name === pointField(endpoint)) return "point";
  return ["function", ...SETTINGS[endpoint]].includes(name) ? name : name && "more";
}

export function toRequest(state) {
  const request = { function: state.function };
  if (state.point.trim()) request[pointField(state.endpoint)] = readPoint(state.point);
  for (const name of SETTINGS[state.endpoint]) {
    const text = state[name].trim();
    if (!text) continue;
    request[name] = name === "optimizer" ? text : name === "maximize" || readNumber(name, text);
  }
  return { ...request, ...readMore(state.more) };
}

export function toState(endpoint, request) {
  const { function: formula, [pointField(endpoint)]: point, ...rest } = request;
  const state = { endpoint, function: formula, point: writePoint(point) };
  for (const name of SETTINGS[endpoint]) {
    state[name] = String(rest[name] ?? "");
    delete rest[name];
  }
  return { ...state, more: writeMore(rest) };
}

/** The state with a new rate for one of its runs, or for the request if it has none. */
export function withRate(state, lr, run) {
  const more = readMore(state.more);
  if (run !== undefined) more.runs[run].lr = lr;
  else if ("lr" in more) more.lr = lr;
  else return { ...state, lr: String(lr) };
  return { ...state, more: writeMore(more) };
}

export function curlLine(url, request, hasKey) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  // Lines get pasted into chats and slides, so this names the key and does not hold it.
  const key = hasKey ? ' -H "Authorization: Bearer $DESCENT_API_KEY"' : "";
  return `curl ${quoted(url)}${key} -d ${quoted(oneLine(request))}`;
}

function oneLine(value) {
  if (Array.isArray(value)) return `[${value.map(oneLine).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map(member).join(", ")}}`;
}

const member = ([name, value]) => `${JSON.stringify(name)}: ${oneLine(value)}`;

function readNumber(field, typed) {
  const text = typed.trim().replaceAll("−", "-");
  if (NUMBER.test(text) && Number.isFinite(Number(text))) return Number(text);
  throw new FieldError(field, `“${text.slice(0, 40)}” is not a number. Write it like 100, 0.1 or 1e-3.`);
}

/** JSON, or as people write a point: `2`, `-3, 4`, `(-3, 4)`, `a = 1, w = [0, 0]`. */
function readPoint(typed) {
  refuseCommaInNumber(typed);
  const json = typed
    .replace(/^\s*\((.*)\)\s*$/, "$1")
    .replace(/"[^"]*"|([^\s,=:{}[\]]+)(\s*[=:])?/g, (whole, word, assigned) => {
      if (!word) return whole;
      return assigned ? `${JSON.stringify(word)}:` : readNumber("point", word);
    });
  for (const text of [json, `[${json}]`, `{${json}}`]) {
    try {
      return JSON.parse(text);
    } catch {
      continue;
    }
  }
  throw new FieldError("point", "Write the point like 2, or -3, 4, or a = 1, b = 2.");
}

/** Brackets show that `1,200` is a list, but no list has a member like the `000` of `1,000`. */
function refuseCommaInNumber(typed) {
  const bare = typed.replace(/[[(].*?[\])]/g, "");
  const found = bare.match(/(?<![\w.])[1-9]\d{0,2}(,\d{3})+(?!\d)/) ?? typed.match(/\d{1,20},0\d+/);
  if (!found) return;
  const advice = "Write one number without commas, like 1000 or 0.05, and put a space after a comma between two.";
  throw new FieldError("point", `The comma in “${found[0].slice(0, 40)}” could be part of a number. ${advice}`);
}

function writePoint(point) {
  if (Array.isArray(point)) return point.join(", ");
  if (typeof point !== "object") return String(point);
  return Object.entries(point).map(([name, value]) => `${name} = ${oneLine(value)}`).join(", ");
}

function readMore(text) {
  let more;
  try {
    more = JSON.parse(text.trim() || "{}", refuseOverflow);
  } catch (error) {
    if (error instanceof FieldError) throw error;
    throw new FieldError("more", `More fields must be JSON: ${error.message}`);
  }
  if (more && typeof more === "object" && !Array.isArray(more)) return more;
  throw new FieldError("more", 'More fields must be one object, like {"bounds": {"x": [0, 1]}}.');
}

/** Infinity would be sent as null, which asks for the default. */
function refuseOverflow(name, value) {
  if (typeof value !== "number" || Number.isFinite(value)) return value;
  throw new FieldError("more", "A number in More fields is too large. The largest is about 1.8e308.");
}

function writeMore(more) {
  const lines = Object.entries(more).map(([name, value]) =>
    name === "runs" ? `"runs": [\n  ${value.map(oneLine).join(",\n  ")}\n]` : member([name, value]),
  );
  return lines.length ? `{${lines.join(",\n ")}}` : "";
}
