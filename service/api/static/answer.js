// Shows one answer. Its tables, figure and downloads all come from it, with no further request.

import { statusWord, tablesOf } from "./results.js";
import { MAX_ROWS, button, element, tableElement, toCsv } from "./table.js";

const MAX_NOTES = 8;
// The history is cut to about this many numbers.
const MAX_HISTORY_SIZE = 50_000;
// Narrower than this, a figure's two panels are stacked.
const SIDE_BY_SIDE_PIXELS = 640;
const PNG_SCALE = 2;

const results = document.getElementById("results");

/** The request, with what the page needs to show its answer. */
export function forDisplay({ endpoint, request }) {
  const width = Math.min(Math.max(results.clientWidth, 320), 1600);
  const stacked = width + { descent: 330, fit: 200, derivative: 90, gradient: 90 }[endpoint];
  const height = width < SIDE_BY_SIDE_PIXELS ? stacked : Math.max(440, Math.round(width * 0.52));
  const extras = ["descent", "gradient"].includes(endpoint) ? ["figure", "variables"] : ["figure"];
  return {
    ...(endpoint === "descent" && { history_rows: historyRows(request) }),
    ...request,
    include: [].concat(request.include ?? [], extras),
    view: { width, height, ...request.view },
  };
}

function historyRows({ init_x: start, runs }) {
  const size = JSON.stringify(start ?? runs?.[0] ?? 0).split(",").length;
  return Math.max(2, Math.floor(Math.min(MAX_ROWS, MAX_HISTORY_SIZE / size) / (runs?.length || 1)));
}

export function clearAnswer(...instead) {
  URL.revokeObjectURL(document.getElementById("figure")?.src ?? "");
  results.replaceChildren(...instead);
  results.inert = false;
}

/** `reword` is for the service's messages. `tryRate` takes a rate, and the index of its run if there are runs. */
export function showAnswer(call, { figure, ...answer }, reword, tryRate) {
  const { request } = call;
  const subject = request.model ?? request.function ?? request.log_likelihood ?? request.constraints.join(", ");
  const save = (blob, ending) => download(blob, `${slug(`${call.endpoint} ${subject}`)}${ending}`);
  const rateButton = ({ suggested_lr: lr }, run) => (lr ? button(`Run with rate ${lr}`, () => tryRate(lr, run)) : "");
  const [first, ...others] = tablesOf(call, answer, rateButton).map((table) => {
    const csv = button("CSV", () => save(toCsv(table), `-${slug(table.title)}.csv`));
    return tableElement(table, Object.assign(csv, { ariaLabel: `${table.title} as CSV` }));
  });
  const svg = new Blob([figure], { type: "image/svg+xml" });
  const image = element("img", { id: "figure", src: URL.createObjectURL(svg), alt: `Figure of ${subject.slice(0, 200)}` });
  const downloads = element(
    "div",
    { id: "downloads", className: "actions" },
    "Download",
    button("SVG", () => save(svg, ".svg")),
    button("PNG", async () => save(await toPng(image), ".png")),
    button("JSON", () => save(new Blob([JSON.stringify(answer)], { type: "application/json" }), ".json")),
  );
  clearAnswer(verdict(answer, reword, rateButton), first, image, downloads, ...others);
}

function verdict(answer, reword, rateButton) {
  const details = answer.notes.map(({ detail }) => reword(detail));
  if (details.length > MAX_NOTES) details.splice(MAX_NOTES, Infinity, "The JSON answer has more notes.");
  const parts = details.map((detail) => element("p", {}, detail));
  if (answer.status) {
    const status = element("strong", { className: `status ${answer.status}` }, statusWord(answer.status));
    parts.unshift(element("p", {}, status, " ", reword(answer.message), " ", rateButton(answer, answer.best)));
  }
  return element("div", { id: "verdict", role: "status" }, ...parts);
}

const slug = (text) => text.slice(0, 60).match(/[\p{L}\p{N}]+/gu).join("-").toLowerCase();

async function toPng(image) {
  await image.decode();
  const canvas = new OffscreenCanvas(PNG_SCALE * image.naturalWidth, PNG_SCALE * image.naturalHeight);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
