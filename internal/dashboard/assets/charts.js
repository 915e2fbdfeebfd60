// A stream's last few minutes. The relay keeps no history, so it starts when the page is opened.

import { h, patch } from "./dom.js";
import { clock, compact, count, duration, estimate, rate } from "./format.js";

const span = 300; // seconds kept
const leastSpan = 60; // seconds shown
const gap = 6; // seconds without a sample that break a line

export const colourOf = (index) => `series-${index % 6}`;

// A measure is a chart's vertical scale and axis, in uPlot's terms.
const linear = (least, incrs, tick) => ({
  scale: { range: (_plot, _min, max) => [0, Math.max(1.1 * max, least)] },
  axis: { incrs, space: 24, values: (_, values) => values.map(tick) },
});
const steps = (from, to) => Array.from({ length: to - from }, (_, i) => [1, 2, 5].map((n) => Number(`${n}e${from + i}`))).flat();
const inEvents = linear(2, steps(0, 15), compact);
const inSeconds = linear(0.01, [...steps(-3, 1), 10, 30, 60, 300, 1800, 3600, 86400], duration);

// Estimates run from seconds to years, and the short ones matter most.
const inEstimates = {
  scale: { distr: 4, range: (_plot, _min, max) => [0, Math.max(2 * max, 7200)] },
  axis: { splits: (_plot, _axis, _min, max) => [0, 60, 3600, 30 * 86400].filter((s) => s < max), filter: (_, all) => all, values: (_, values) => values.map(duration) },
};

// Less than a second's work is only what is in flight.
export const drainSeconds = (sink) => (sink.backlog <= sink.rate ? 0 : sink.drain_seconds);

// Each chart's lines are the stream's own, and those of each sink. A second line of a sink is dashed.
const charts = [
  { title: "Events a second", ...inEvents, format: rate, stream: { in: (s) => s.rate }, sink: { "": (k) => k.rate, limit: (k) => k.rate_limit || null } },
  { title: "Backlog", ...inEvents, format: count, filled: true, sink: { "": (k) => k.backlog } },
  { title: "Time to drain or to fill", ...inEstimates, format: estimate, stream: { "buffer fills": (s) => (s.blocked ? 0 : s.fill_seconds) }, sink: { drains: drainSeconds } },
  { title: "Limit on writes at once", ...inEvents, format: count, stepped: true, sink: { "": (k) => k.concurrency } },
  { title: "Write latency", ...inSeconds, format: duration, sink: { p99: (k) => k.latency?.p99, p50: (k) => k.latency?.p50 } },
];

function linesOf(chart, stream) {
  const own = Object.entries(chart.stream ?? {}).map(([label, read]) => ({ label, colour: "series-in", value: read(stream) }));
  return own.concat(Object.entries(stream.sinks).flatMap(([name, sink], i) =>
    Object.entries(chart.sink).map(([suffix, read], nth) => ({ label: `${name} ${suffix}`, colour: colourOf(i), dashed: nth > 0, value: read(sink) }))));
}

// A History has, for each chart, its lines and their values at each of times.
export class History {
  times = [];
  lines = charts.map(() => []);

  record(time, stream) {
    const last = this.times.at(-1);
    if (time <= last) return;
    if (time - last > gap) this.#add(last + 0.001, stream, () => null);
    this.#add(time, stream, (line) => line.value ?? null);
    const expired = this.times.findIndex((t) => t >= time - span);
    for (const values of [this.times, ...this.lines.flat().map((line) => line.values)]) values.splice(0, expired);
  }

  #add(time, stream, valueOf) {
    this.lines = charts.map((chart, i) => linesOf(chart, stream).map((line) => {
      const values = this.lines[i].find((old) => old.label === line.label)?.values ?? this.times.map(() => null);
      values.push(valueOf(line));
      return { ...line, values };
    }));
    this.times.push(time);
  }
}

// A canvas cannot use the stylesheet's colours, so it asks for them at each drawing.
const ink = (name, alpha = "") => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim() + alpha;

class Chart {
  #kind;
  #plot;
  #lines = [];
  #area = h("div.plot");
  #legend = h("div.legend");

  constructor(kind) {
    this.#kind = kind;
    this.element = h("figure", h("figcaption", kind.title), this.#area, this.#legend);
  }

  draw(times, lines) {
    const size = { width: this.#area.clientWidth, height: this.#area.clientHeight };
    if (String(lines.map((line) => line.label)) !== String(this.#lines.map((line) => line.label))) this.clear();
    this.#lines = lines;
    const data = [[...times], ...lines.map((line) => [...line.values])];
    this.#plot ??= new uPlot(this.#options(size), data, this.#area);
    if (size.width !== this.#plot.width || size.height !== this.#plot.height) this.#plot.setSize(size);
    this.#plot.setData(data);
    this.#label();
  }

  clear() {
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  // The legend has the values under the pointer, or else the newest.
  #label() {
    const index = this.#plot?.cursor.idx ?? -1;
    patch(this.#legend, this.#lines.filter((line) => !line.dashed || line.values.some((v) => v !== null)).map((line) => {
      const value = line.values.at(index) ?? null;
      return h("span", h(`i.swatch.${line.colour}.${line.dashed ? "dashed" : ""}`), line.label, " ", h("b", value === null ? "–" : this.#kind.format(value)));
    }));
  }

  #options(size) {
    const { scale, axis, filled, stepped } = this.#kind;
    const look = { stroke: ink("faint"), font: "11px system-ui, sans-serif", ticks: { show: false }, grid: { stroke: ink("grid"), width: 1 } };
    return {
      ...size,
      padding: [10, 26, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: { setCursor: [() => this.#label()] },
      scales: {
        x: { time: false, range: ({ data: [times] }) => [Math.min(times[0], times.at(-1) - leastSpan), times.at(-1)] },
        y: scale,
      },
      axes: [
        { ...look, size: 22, gap: 4, space: 80, incrs: [15, 30, 60, 120, 300], grid: { show: false }, values: (_, times) => times.map(clock) },
        { ...look, ...axis, size: 50, gap: 4 },
      ],
      series: [{}, ...this.#lines.map(({ colour, dashed }) => ({
        stroke: ink(colour),
        fill: filled || colour === "series-in" ? ink(colour, "22") : undefined,
        width: dashed || colour === "series-in" ? 1.25 : 2,
        dash: dashed ? [4, 4] : undefined,
        points: { show: false },
        ...(stepped && { paths: uPlot.paths.stepped({ align: 1 }) }),
      }))],
    };
  }
}

// Charts hold canvases only between draw and clear.
export class Charts {
  #all = charts.map((kind) => new Chart(kind));
  element = h("div.charts", this.#all.map((chart) => chart.element));

  draw({ times, lines }) {
    this.#all.forEach((chart, i) => chart.draw(times, lines[i]));
  }

  clear() {
    for (const chart of this.#all) chart.clear();
  }
}
