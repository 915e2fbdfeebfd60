// The dialog of a stream's dead letters. It holds one page of them, however many there are.

import { deadLines, parseLetter, retryDead } from "./api.js";
import { byId, h, patch, set } from "./dom.js";
import { clip, count, counted } from "./format.js";

const pageLetters = 50;
const pageLength = 4 << 20; // characters, after which a page ends early
const excerpt = 1000; // characters of a text that are shown unasked

const choice = byId("dead-sink");

let view; // What the dialog is about: { name, stream, starts, next, retrying }. starts has each page's first letter, up to this page.
let loading = new AbortController();

export function openDead(name, stream) {
  view = { name, stream, starts: [0] };
  patch(byId("dead-title"), `Dead letters of ${name}`);
  choice.replaceChildren();
  tell("");
  describe();
  byId("dead").showModal();
  load();
}

export function updateDead(status) {
  if (!byId("dead").open || !Object.hasOwn(status.streams, view.name)) return;
  view.stream = status.streams[view.name];
  describe();
}

function describe() {
  const sinks = Object.entries(view.stream.sinks);
  const option = (value, label, n) => set(h("option", `${label} (${count(n)})`), { value });
  patch(choice, option("", "All", view.stream.dead), sinks.map(([name, sink]) => option(name, `Sink ${name}`, sink.dead)));
  const retriable = sinks.reduce((sum, [name, sink]) => sum + (["", name].includes(choice.value) ? sink.dead : 0), 0);
  byId("dead-retry").disabled = view.retrying || retriable === 0;
  patch(byId("dead-retry"), view.retrying ? "Retrying…" : `Retry ${counted(retriable, "letter")}`);
}

function tell(message, tone = "") {
  byId("dead-outcome").className = tone;
  patch(byId("dead-outcome"), clip(message, excerpt));
}

async function readPage(start, signal) {
  const letters = [];
  let passed = 0, length = 0;
  for await (const line of deadLines(view.name, choice.value, signal)) {
    if (passed++ < start) continue;
    if (letters.length === pageLetters || length > pageLength) return { letters, next: start + letters.length };
    letters.push(parseLetter(line));
    length += line.length;
  }
  return { letters };
}

async function load() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const start = view.starts.at(-1);
  byId("letters").replaceChildren();
  byId("dead-previous").disabled = byId("dead-next").disabled = true;
  patch(byId("dead-range"), "Reading…");
  try {
    const { letters, next } = await readPage(start, signal);
    if (signal.aborted) return;
    view.next = next;
    byId("letters").replaceChildren(...letters.map(drawLetter));
    byId("dead-next").disabled = !next;
    patch(byId("dead-range"), letters.length > 0 ? `${count(start + 1)} to ${count(start + letters.length)}` : "No dead letters");
  } catch (error) {
    if (signal.aborted) return;
    patch(byId("dead-range"));
    tell(`The letters could not be read: ${error.message}`, "bad");
  }
  byId("dead-previous").disabled = start === 0;
}

function folded(selector, text) {
  const element = h(selector, clip(text, excerpt));
  if (text.length <= excerpt) return element;
  const unfold = h("button", `Show all ${count(text.length)} characters`);
  unfold.addEventListener("click", () => {
    element.textContent = text;
    unfold.remove();
  });
  return [element, unfold];
}

function drawLetter(letter) {
  const origin = letter.sink ? `sink ${letter.sink}` : "intake";
  return h("li",
    h("p.note", h("b", origin), ` · ${letter.received_at}`, letter.attempts && ` · ${counted(letter.attempts, "attempt")}`, ` · ${letter.id}`),
    folded("p.cause.bad", letter.error),
    letter.base64 && h("p.note", "It is not UTF-8, so this is base64:"),
    letter.file && h("p.note", "It is too large to list, and is on the relay's machine in:"),
    folded("pre", letter.event ?? letter.text ?? letter.base64 ?? letter.file ?? ""),
    !letter.sink && h("p.note", "A letter from intake cannot be retried: mend it and send it again."));
}

function turnTo(starts) {
  view.starts = starts;
  load();
}

async function retry() {
  const mine = view;
  mine.retrying = true;
  tell("");
  describe();
  const outcome = await retryDead(mine.name, choice.value).then(
    (done) => [`${done.message}.`, "info"],
    (error) => [`The retry did not finish: ${error.message}`, "bad"]);
  mine.retrying = false;
  if (view !== mine) return;
  tell(...outcome);
  describe();
  turnTo([0]);
}

choice.addEventListener("change", () => {
  describe();
  turnTo([0]);
});
byId("dead-next").addEventListener("click", () => turnTo([...view.starts, view.next]));
byId("dead-previous").addEventListener("click", () => turnTo(view.starts.slice(0, -1)));
byId("dead-retry").addEventListener("click", retry);
byId("dead-close").addEventListener("click", () => byId("dead").close());
byId("dead").addEventListener("close", () => loading.abort());
