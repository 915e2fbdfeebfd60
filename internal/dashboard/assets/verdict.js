// The top of the page: the bottleneck, the alerts and the link.

import { byId, h, patch, set } from "./dom.js";
import { bits, clip } from "./format.js";

// A key is stuck on a failing event, or held behind a dead letter.
function freeKey({ stream, sink }, streams) {
  if (!streams[stream].sinks[sink].blocker) return "Retry or purge the sink's dead letters, and the keys behind them go on.";
  return ["Mend the cause, or make the event a dead letter with ", h("code", `weir sink skip ${stream} ${sink}`)];
}

// Where order lets nothing overtake, one bad event looks like an outage.
function mendSink({ stream, sink }, streams) {
  const advice = "Events wait in the buffer. Mend the cause, and delivery resumes by itself.";
  if (!streams[stream].sinks[sink].blocker?.suspected) return advice;
  return [advice, " If only that event is at fault: ", h("code", `weir sink skip ${stream} ${sink}`)];
}

// For each kind of bottleneck: how grave it is, its name, and the next step.
const kinds = {
  sink_catching_up: ["info", "Catching up", () => "Nothing needs doing."],
  sink_slow: ["warn", "Sink is slow", () => "Events wait in the buffer. Compare the sink's latency and limits below."],
  sink_busy: ["warn", "Sink is busy", () => "The relay has slowed down for it, and events wait in the buffer."],
  sink_down: ["bad", "Sink is down", mendSink],
  key_stuck: ["warn", "Key is stuck", freeKey],
  source_down: ["bad", "Source is down", () => "The relay keeps trying to reach it."],
  disk_full: ["bad", "Disk is full", () => "Free some space on the data directory's disk. Senders are told to try again."],
  buffer_failing: ["bad", "Buffer is failing", () => "Senders are told to try again. The relay's log has more."],
  link_saturated: ["warn", "Link is saturated", () => "Streams share it by their priority."],
  reader_slow: ["warn", "Reader is slow", () => "It holds back no sink."],
};

const calm = ["ok", "All clear", () => ""];
const tones = { critical: "bad", warning: "warn", info: "info" };

export const toneOfPlace = (at) => (kinds[at?.kind] ?? calm)[0];
export const toneOfAlert = (alert) => tones[alert.severity];

const goTo = (stream, label) => set(h("button", label), { "data-show": stream });

export function showVerdict({ bottleneck, bottleneck_at: at, alerts, link, streams }) {
  const [tone, name, advise] = kinds[at?.kind] ?? (alerts.length > 0 ? ["info", "No bottleneck", () => ""] : calm);
  document.title = `${name} · Weir`;
  byId("verdict").className = `banner ${tone}`;
  patch(byId("verdict"),
    h("strong.kind", name),
    h("p.sentence", clip(bottleneck, 2000)),
    at && h("div.row", h("p.advice", advise(at, streams)), at.stream && goTo(at.stream, "Show stream")));

  byId("alerts").hidden = alerts.length === 0;
  patch(byId("alerts"), alerts.map((alert) =>
    h(`li.${toneOfAlert(alert)}`, h("span.badge", alert.severity), h("p", clip(alert.sentence, 500), " ", h("small", alert.name)), goTo(alert.stream, "Show"))));

  const limit = link.rate > 0 ? ` at ${bits(link.rate)}` : "";
  patch(byId("link"), link.saturated ? h(`span.badge.warn.${at?.kind === "link_saturated" ? "solid" : ""}`, `Link saturated${limit}`) : limit && `Link limited${limit}`);
}
