// The tables of an answer, the one that matters most first.

import { isObject } from "./notation.js";
import { format, rough, toError } from "./table.js";

const GOODNESS = {
  rows: "Rows",
  degrees_of_freedom: "Degrees of freedom",
  sum_of_squares: "Sum of squares",
  r_squared: "R²",
  p_value: "p-value",
  log_likelihood: "Log-likelihood",
  aic: "AIC",
  bic: "BIC",
};

/** The numbers of a point, in the order of the answer's `variables`. */
const flat = (point) => [isObject(point) ? Object.values(point) : point].flat(Infinity);
const zip = (...columns) => columns[0].map((_, row) => columns.map((column) => column[row]));
const numbered = (name, count) => Array.from({ length: count }, (_, index) => (count > 1 ? `${name} [${index}]` : name));
const isSolving = (request) => !(request.function ?? request.model ?? request.log_likelihood)?.trim();
export const statusWord = (status) => status.replaceAll("_", " ");

function derivative({ value, derivative, tangent }, { at, order = 1 }) {
  const name = order > 1 ? `Derivative of order ${order}` : "Derivative";
  const rows = zip(...[at, value, derivative, tangent.slope, tangent.intercept].map(flat));
  return [{ title: "Derivative", headings: ["At", "Value", name, "Tangent's slope", "Intercept"], rows, cards: true }];
}

function gradient(answer, { at, points }) {
  const { variables } = answer;
  const each = (field) => (points ? answer[field] : [answer[field]]);
  const lead = (point, ...cells) => (points ? [point, ...cells] : cells);
  const slopes = (point, index) => [
    ["Formula", each("value")[index], ""],
    ...zip(variables, flat(inOrder(point, each("gradient")[index])), flat(each("gradient")[index])),
  ];
  const rows = (points ?? [at]).flatMap((point, index) => slopes(point, index).map((row) => lead(index + 1, ...row)));
  const curvatures = (matrix, index) => matrix.map((row, place) => lead(index + 1, variables[place], ...row));
  return [
    { title: "Gradient", headings: lead("Point", "Name", "Value", "Partial derivative"), rows },
    answer.hessian && { title: "Hessian", headings: lead("Point", "", ...variables), rows: each("hessian").flatMap(curvatures) },
  ];
}

/** Named points of one request may list their names in different orders. */
const inOrder = (point, like) => (isObject(point) && like ? Object.keys(like).map((name) => point[name]) : point);

function descent(answer, request, rateButton) {
  return [
    answer.runs && runs(answer, rateButton),
    answer.minima?.length && minima(answer, request),
    result(answer, request),
    answer.constraints && constraints([answer], request),
    answer.history && history(answer, request),
  ];
}

function result({ variables, x, value, gradient, fit, steps, optimizer }, request) {
  if (fit) {
    const row = ([name, number, error]) => [name, toError(number, error), toError(error, error)];
    const rows = [...zip(variables, flat(x), flat(fit.standard_errors)).map(row), ["Formula", value, ""]];
    const note = `${fit.degrees_of_freedom} degrees of freedom.`;
    return { title: "Parameters", note, headings: ["Name", "Value", "Standard error"], rows };
  }
  if (isSolving(request)) return { title: "Result", headings: ["Name", "Value"], rows: zip(variables, flat(x)) };
  const rows = [["Formula", value, ""], ...zip(variables, flat(x), flat(gradient).map(rough))];
  const note = `At step ${steps.toLocaleString("en")} of ${optimizer}.`;
  return { title: "Result", note, headings: ["Name", "Value", "Slope"], rows };
}

function runs({ runs, best, variables }, rateButton) {
  const advised = runs.some((run) => run.suggested_lr);
  const rows = runs.map((run, index) => [
    index === best ? `${index + 1} (best)` : index + 1,
    ...[run.optimizer, run.lr, statusWord(run.status), run.steps, ...[run.value, ...flat(run.x)].map(rough)],
    ...(advised ? [rateButton(run, index)] : []),
  ]);
  const headings = ["Run", "Optimizer", "Rate", "Status", "Steps", "Value", ...variables, ...(advised ? [""] : [])];
  return { title: "Runs", headings, rows, cards: true, best: (index) => index === best };
}

function minima({ minima, variables }, request) {
  if (isSolving(request)) {
    return { title: "Solutions", headings: [...variables, "Starts"], rows: minima.map(({ x, count }) => [...flat(x), count]), cards: true };
  }
  const [title, word] = request.maximize ? ["Maxima", "highest"] : ["Minima", "lowest"];
  // Values that differ only by rounding are shown alike.
  const tied = (number) => ({ number, text: format(minima[0].value) });
  const rows = minima.map(({ x, value, count, best }) => [best ? word : "local", ...flat(x), best ? tied(value) : value, count]);
  return { title, headings: ["Kind", ...variables, "Value", "Starts"], rows, cards: true, best: (index) => minima[index].best };
}

/** For each fit or run, and each row of each constraint. */
function constraints(owners, request) {
  // With nothing to minimise, every price is 0.
  const priced = !isSolving(request);
  const rowsOf = ({ active, slack, multiplier }, index) =>
    zip(
      numbered(request.constraints[index], flat(slack).length),
      flat(active).map((is) => (is ? "yes" : "no")),
      ...(priced ? [slack, multiplier] : [slack]).map((numbers) => flat(numbers).map(rough)),
    );
  const note = priced ? "The price is the change of the best value for each unit added to the right side." : "";
  const headings = ["Constraint", "Active", "Slack", ...(priced ? ["Price"] : [])];
  return { title: "Constraints", note, cards: true, ...grouped(owners, headings, (owner) => owner.constraints?.flatMap(rowsOf)) };
}

function history(answer, request) {
  const measures = ({ value, gradient_norm: norm, violation, track }) => [
    ...(isSolving(request) ? [] : [["Value", value], ["Gradient norm", norm]]),
    ...(violation ? [["Violation", violation]] : []),
    ...Object.entries(track ?? {}),
  ];
  const rowsOf = ({ history }, run) =>
    (history?.step ?? []).map((step, row) => [
      ...(answer.runs ? [run + 1] : []),
      step,
      ...flat(isObject(history.x) ? Object.values(history.x).map((column) => column[row]) : history.x[row]),
      ...measures(history).map(([, column]) => column[row]),
    ]);
  const all = answer.runs ?? [answer];
  const names = [...answer.variables, ...measures(answer.history).map(([name]) => name)];
  const [rows, count] = [all.flatMap(rowsOf), all.reduce((sum, run) => sum + run.steps + 1, 0)];
  const note = rows.length < count ? `${rows.length.toLocaleString("en")} of ${count.toLocaleString("en")} rows.` : "";
  return { title: "History", note, headings: [...(answer.runs ? ["Run"] : []), "Step", ...names], rows };
}

/** The rows of each fit, led by its group if there are groups. */
function grouped(fits, headings, rowsOf) {
  const lead = (label, cells) => ("group" in fits[0] ? [label, ...cells] : cells);
  const rows = fits.flatMap((fit) => (rowsOf(fit) ?? []).map((row) => lead(String(fit.group), row)));
  return { headings: lead("Group", headings), rows };
}

function estimates(names, values, errors, intervals) {
  const ends = flat(intervals);
  return zip(names, flat(values), flat(errors)).map(([name, value, error], index) => [
    name,
    ...[value, error, ends[2 * index], ends[2 * index + 1]].map((number) => toError(number, error)),
  ]);
}

function fit(answer, request) {
  const fits = answer.groups ?? [answer];
  const level = `${Number((100 * (request.confidence ?? 0.95)).toPrecision(8))}%`;
  const table = (title, first, rowsOf) => ({
    title,
    cards: true,
    ...grouped(fits, [first, "Value", "Standard error", `${level} low`, `${level} high`], rowsOf),
  });
  const derived = ([name, { value, standard_error: error, interval }]) =>
    estimates(numbered(name, flat(value).length), value, error, interval);
  const predicted = ({ prediction: found }) =>
    found && estimates([...found.value.keys()], found.value, found.standard_error, found.interval);
  const profiles = ({ variables, profile_intervals: found }) =>
    found && variables.map((name, index) => [name, ...flat(found).slice(2 * index, 2 * index + 2).map(rough)]);
  const residuals = answer.fitted && zip([...answer.fitted.keys()], answer.fitted, answer.residuals);
  return [
    table("Parameters", "Parameter", (one) =>
      estimates(one.variables ?? one.undetermined, one.parameters, one.standard_errors, one.intervals),
    ),
    table("Derived", "Name", (one) => Object.entries(one.derived ?? {}).flatMap(derived)),
    table("Predictions", "Row", predicted),
    { title: "Profile intervals", ...grouped(request.shared ? [answer] : fits, ["Parameter", "Low", "High"], profiles) },
    constraints(fits, request),
    goodness(request.shared ? [...fits, { ...answer, group: "all together" }] : fits),
    residuals && { title: "Residuals", headings: ["Row", "Fitted", "Residual"], rows: residuals },
  ];
}

function goodness(fits) {
  const keys = Object.keys(GOODNESS).filter((key) => fits.some((one) => key in one));
  const remarks = (one) => [...(one.status === "converged" ? [] : [one.message]), ...one.notes.map((note) => note.detail)];
  const remarked = fits.length > 1 && fits.some((one) => remarks(one).length);
  const cell = (one, key) => (Number.isInteger(one[key]) ? one[key] : rough(one[key]));
  const headings = ["Status", ...keys.map((key) => GOODNESS[key]), ...(remarked ? ["Notes"] : [])];
  const row = (one) => [statusWord(one.status), ...keys.map((key) => cell(one, key)), remarks(one).join(" ")];
  return { title: "Goodness of fit", cards: true, ...grouped(fits, headings, (one) => [row(one).slice(0, headings.length)]) };
}

/** `rateButton` takes a run and its index. */
export function tablesOf({ endpoint, request }, answer, rateButton) {
  const tables = { derivative, gradient, descent, fit }[endpoint](answer, request, rateButton);
  const texts = Object.entries(answer.formulas ?? {}).flatMap(([name, text]) =>
    typeof text === "string" ? [[name, text]] : Object.entries(text).map(([key, part]) => [`${name} ${key}`, part]),
  );
  return [...tables, { title: "Formulas", headings: ["Of", "Formula"], rows: texts }].filter((table) => table?.rows?.length);
}
