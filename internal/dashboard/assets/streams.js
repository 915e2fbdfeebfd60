// The list of streams. Each is a line that opens, and only what is open and on the screen is charted.

import { Charts, History } from "./charts.js";
import { openDead } from "./dead.js";
import { byId, h, patch } from "./dom.js";
import { drawFlow, toneOfState } from "./flow.js";
import { count, counted, rate } from "./format.js";
import { toneOfAlert, toneOfPlace } from "./verdict.js";

const few = 4; // So many streams all start open, and need no filter.
const gravestFirst = ["bad", "warn", "ok"];

const list = byId("streams");
const cards = new Map();

class Card {
  #history = new History();
  #summary = h("summary");
  #flow = h("div.flow");
  #charts = new Charts();
  #watcher = new IntersectionObserver((entries) => {
    this.#visible = entries.at(-1).isIntersecting;
    this.draw();
  }, { rootMargin: "300px" });
  #visible = false;
  #latest;
  #wasMarked = false;
  element = h("details.stream.card", this.#summary, this.#flow, this.#charts.element);

  constructor(name, open) {
    this.name = this.element.dataset.stream = name;
    this.element.open = open;
    this.element.addEventListener("toggle", () => this.draw());
    this.#summary.addEventListener("click", (event) => {
      if (!event.target.matches("button")) return;
      event.preventDefault();
      openDead(name, this.#latest.stream);
    });
    this.#watcher.observe(this.element);
  }

  update(time, stream, status) {
    const at = status.bottleneck_at?.stream === this.name ? status.bottleneck_at : null;
    const mine = (item) => item.stream === this.name;
    const parts = [...Object.values(stream.sinks), ...Object.values(stream.sources ?? {})];
    const tones = [stream.blocked && "bad", toneOfPlace(at), ...parts.map((part) => toneOfState(part.state)), ...status.alerts.filter(mine).map(toneOfAlert)];
    this.tone = gravestFirst.find((tone) => tones.includes(tone)) ?? "ok";
    this.rank = 2 * gravestFirst.indexOf(this.tone) - (at && this.tone !== "ok" ? 1 : 0);
    if (at && !this.#wasMarked) this.element.open = this.#wasMarked = true;

    this.#latest = { stream, at, readers: status.link.slow_readers.filter(mine) };
    this.#history.record(time, stream);
    this.#summarise(stream);
    this.draw();
  }

  #summarise(stream) {
    const sinks = Object.entries(stream.sinks);
    const unwell = [...sinks, ...Object.entries(stream.sources ?? {})].filter(([, part]) => part.state !== "ok");
    const figure = (name, value) => h("span.figure", h("small", name), " ", value);
    patch(this.#summary,
      h("h2", h(`i.dot.${this.tone}`), this.name),
      h("span.states",
        stream.blocked && h("span.badge.bad", "refusing events"),
        unwell.map(([name, part]) => h(`span.badge.${toneOfState(part.state)}`, `${name} is ${part.state}`)),
        stream.dead > 0 && h("button.letters", counted(stream.dead, "dead letter"))),
      figure("in", rate(stream.rate)),
      figure("backlog", count(Math.max(0, ...sinks.map(([, sink]) => sink.backlog)))));
  }

  draw() {
    const { stream, readers, at } = this.#latest;
    if (this.element.open) patch(this.#flow, drawFlow(stream, readers, at));
    if (this.element.open && this.#visible) this.#charts.draw(this.#history);
    else this.#charts.clear();
  }

  remove() {
    this.#watcher.disconnect();
    this.#charts.clear();
    this.element.remove();
  }
}

export function showStreams(time, status) {
  const streams = new Map(Object.entries(status.streams));
  for (const [name, card] of cards) {
    if (streams.has(name)) continue;
    card.remove();
    cards.delete(name);
  }
  for (const [name, stream] of streams) {
    if (!cards.has(name)) cards.set(name, new Card(name, streams.size <= few));
    cards.get(name).update(time, stream, status);
  }
  [...cards.values()].sort((a, b) => a.rank - b.rank || a.name.localeCompare(b.name, "en", { numeric: true })).forEach((card, i) => {
    if (list.children[i] !== card.element) list.insertBefore(card.element, list.children[i]);
  });
  byId("empty").hidden = cards.size > 0;
  byId("finder").hidden = cards.size <= few && !byId("filter").value;
  filter();
}

function filter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const all = [...cards.values()];
  for (const card of all) card.element.hidden = !card.name.includes(wanted);
  const shown = all.filter((card) => !card.element.hidden).length;
  const unwell = all.filter((card) => card.tone !== "ok").length;
  patch(byId("tally"), wanted && `${count(shown)} of `, counted(all.length, "stream"), unwell > 0 && `, ${count(unwell)} in trouble`);
}

function reveal(name) {
  const { element } = cards.get(name);
  byId("filter").value = "";
  filter();
  element.open = true;
  element.scrollIntoView();
  element.firstChild.focus();
}

function redraw() {
  for (const card of cards.values()) card.draw();
}

byId("filter").addEventListener("input", filter);
byId("live").addEventListener("click", ({ target }) => cards.has(target.dataset.show) && reveal(target.dataset.show));
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
