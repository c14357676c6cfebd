// Between the form's state (its texts by field name), a request and a link. The service judges the values.

import * as notation from "./notation.js";

const { Misread, OPTIMIZERS, isObject, oneLine } = notation;

const codec = (read, write = String) => ({ read, write });
const TEXT = codec((text) => text);
const NUMBER = codec(notation.readNumber);
const NUMBER_OR_FORMULA = codec(notation.readNumberOrFormula);
const POINT = codec(notation.readPoint, notation.writePoint);
const BOUNDS = codec(notation.readBounds, notation.writeBounds);
const LINES = codec(notation.lines, (items) => items.join("\n"));
const tick = (value) => codec(() => value, () => "on");

// For each field of the form: the field of the request, and how its text is read and written.
const FORMULA = {
  function: ["function", TEXT],
  data: ["data", codec(notation.readNamed, (data) => notation.writePoint(data, "\n"))],
};
const DESCENT = { ...FORMULA, point: ["init_x", POINT], maximize: ["maximize", tick(true)], bounds: ["bounds", BOUNDS] };

// `extras` are the boxes that add a word to `include`.
export const JOBS = {
  derivative: {
    endpoint: "derivative",
    fields: { ...FORMULA, point: ["at", POINT], order: ["order", NUMBER] },
    extras: ["formulas"],
  },
  gradient: { endpoint: "gradient", fields: { ...FORMULA, point: ["at", POINT] }, extras: ["hessian", "formulas"] },
  descent: {
    endpoint: "descent",
    fields: {
      ...DESCENT,
      optimizer: ["optimizer", codec((name) => OPTIMIZERS.find((known) => known === name))],
      lr: ["lr", NUMBER_OR_FORMULA],
      step_num: ["step_num", NUMBER],
      runs: ["runs", codec(notation.readRuns, notation.writeRuns)],
    },
    extras: [],
  },
  minimise: {
    endpoint: "descent",
    fields: { ...DESCENT, constraints: ["constraints", LINES], starts: ["starts", NUMBER] },
    extras: ["fit"],
  },
  fit: {
    endpoint: "fit",
    fields: {
      model: ["model", TEXT],
      table: ["data", TEXT],
      sigma: ["sigma", NUMBER_OR_FORMULA],
      by: ["by", TEXT],
      shared: ["shared", codec((text) => text.split(/[\s,]+/).filter(Boolean), (names) => names.join(", "))],
      guesses: ["start", codec(notation.readNamed, notation.writePoint)],
      fit_bounds: ["bounds", BOUNDS],
      fit_constraints: ["constraints", LINES],
      derived: ["derived", codec(notation.readFormulas, notation.writeFormulas)],
      predict: ["predict", TEXT],
      huber: ["loss", tick("huber")],
    },
    extras: ["residuals"],
  },
};

export const namesOf = (job) => [...Object.keys(JOBS[job].fields), ...JOBS[job].extras, "more"];
export const fieldFor = (job, key) => Object.entries(JOBS[job].fields).find(([, [other]]) => other === key)?.[0];

async function inField(field, read) {
  try {
    return await read();
  } catch (error) {
    throw error instanceof Misread ? Object.assign(error, { field }) : error;
  }
}

function readMore(text = "") {
  const more = notation.readJson(text.trim() || "{}");
  if (isObject(more)) return more;
  throw new Misread('Write one JSON object, like {"tolerance": 0.001}.');
}

export async function toRequest(state, evaluate) {
  const { fields, extras } = JOBS[state.job];
  const request = {};
  for (const [name, [key, { read }]] of Object.entries(fields)) {
    if (state[name].trim()) request[key] = await inField(name, () => read(state[name], evaluate));
  }
  if (state.job === "fit" && state.file) request.data = state.file;
  return inField("more", () => {
    const more = readMore(state.more);
    const twice = Object.keys(request).find((key) => key in more);
    if (twice) throw new Misread(`“${twice}” is also given in the form above. Remove one of the two.`);
    const ticked = extras.filter((name) => state[name]);
    return { ...request, ...more, ...(ticked.length && { include: ticked.concat(more.include ?? []) }) };
  });
}

const sorted = (_, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort()) : value);

/** The text that reads back as this very value, if there is one. */
async function textFor(value, { read, write }) {
  try {
    const text = write(value);
    const again = await read(text, () => undefined);
    return text.trim() && JSON.stringify(again, sorted) === JSON.stringify(value, sorted) ? text : "";
  } catch {
    return "";
  }
}

/** The fields that a request sets. What no field can hold goes under More. */
export async function toState(job, request) {
  const [state, rest] = [{ job }, { ...request }];
  for (const [name, [key, kind]] of Object.entries(JOBS[job].fields)) {
    if (!(key in request)) continue;
    state[name] = await textFor(request[key], kind);
    if (state[name]) delete rest[key];
  }
  for (const name of JOBS[job].extras) {
    if (!Array.isArray(rest.include) || !rest.include.includes(name)) continue;
    state[name] = "on";
    rest.include = rest.include.filter((other) => other !== name);
    if (!rest.include.length) delete rest.include;
  }
  const members = Object.entries(rest).map(([key, value]) => `${JSON.stringify(key)}: ${oneLine(value)}`);
  return { ...state, more: members.length ? `{${members.join(",\n ")}}` : "" };
}

export function hashOf(state) {
  const names = ["job", ...namesOf(state.job)].filter((name) => state[name]);
  return `#${new URLSearchParams(names.map((name) => [name, state[name]]))}`;
}

/** A link names a `job`, or else an `endpoint`, with a `more` that wins over its other fields. */
export async function stateOf(hash) {
  const given = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  if (Object.hasOwn(JOBS, given.job)) return given;
  let more;
  try {
    more = readMore(given.more);
  } catch {
    more = null;
  }
  const stepped = ["optimizer", "lr", "step_num", "runs"].some((name) => given[name] || more?.[name]);
  const descentJob = stepped ? "descent" : "minimise";
  const job = ["derivative", "gradient", "fit"].includes(given.endpoint) ? given.endpoint : descentJob;
  return { ...given, job, ...(more && (await toState(job, more))) };
}
