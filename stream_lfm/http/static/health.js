// "Is it healthy?": the verdict, the totals and the live charts.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { age, clock, compact, count, duration, percent, plural, precise, sentence } from "./format.js";
import { HIT_RATES } from "./quality.js";

const BEHIND_SECONDS = 10;
const REJECTED_SHARE = 0.1;
const LEAST_POINTS = 15;

const overTime = (options) => new Chart({ x: "time", formatX: clock, ...options });
const throughput = overTime({
  title: "Throughput",
  hint: "per second",
  series: [{ key: "events_per_second", label: "events" }, { key: "rejects_per_second", label: "rejects" }],
  format: compact,
  least: 1,
});
const lag = overTime({
  title: "Lag",
  hint: "waiting in Kafka",
  series: [{ key: "lag_events", label: "events" }],
  format: compact,
  least: 10,
});
const freshness = overTime({
  title: "Freshness",
  hint: "until visible",
  series: [{ key: "delay_p50", label: "median" }, { key: "delay_p99", label: "p99" }],
  format: duration,
  least: 0.01,
});
const hits = overTime({
  title: "Hit rate",
  hint: "in the top ten",
  series: HIT_RATES,
  format: percent,
  least: 0.01,
});
const accuracy = overTime({
  title: "Accuracy",
  hint: "before learning",
  series: [{ key: "rmse", label: "live RMSE" }],
  format: precise,
  fromZero: false,
});
const charts = [throughput, lag, freshness, hits, accuracy];
byId("charts").append(...charts.map((chart) => chart.node));

export function showCharts(status, timeline, generations) {
  // A system that has just started fills its charts, rather than their right edge.
  const start = timeline.findIndex((point) => point.events_per_second !== null);
  const points = timeline.slice(Math.max(Math.min(start, timeline.length - LEAST_POINTS), 0));
  const marks = generations.map(({ created, number }) => ({ x: created, label: `retrain ${number}` }));
  const absent = status.topic ? "No consumer has reported" : "No Kafka is set, so nothing is consumed";
  const quiet = start < 0 ? absent : "Nothing measured in this period";
  for (const chart of charts) chart.update(points, marks, quiet);
  accuracy.node.hidden = status.feedback === "implicit";
}

export function showStatus(status, timeline, quality) {
  const total = (name, value, aside) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value, aside && html("small", { class: "muted" }, aside)));
  const trained = status.generation !== null;
  show(
    byId("totals"),
    total(status.feedback === "implicit" ? "User–item pairs" : "Ratings", count(status.ratings)),
    total("Users", count(status.users)),
    total("Items", count(status.items)),
    total("Generation", trained ? count(status.generation) : "–", trained ? age(status.generation_age) : "untrained"),
    total("Consumers", count(status.consumers.length), status.lag === null ? null : `lag ${count(status.lag)}`),
    total("Rejected", count(status.rejected)),
  );
  Object.assign(byId("namespace"), { textContent: status.namespace, hidden: false });
  showFindings(findings(status, timeline, quality));
}

export function showOutage(error) {
  const verdict = error.status === 503 ? "Store unavailable" : "No answer";
  showFindings([{ tone: "bad", verdict, detail: `${sentence(error.message)} This page keeps trying.` }]);
}

/** What is wrong, worst first. */
function findings({ kafka_problem, topic, consumers, lag, ratings, feedback }, timeline, quality) {
  const found = [];
  const add = (tone, verdict, detail) => found.push({ tone, verdict, detail });
  if (kafka_problem) add("bad", "Kafka unavailable", kafka_problem);
  else if (topic && !consumers.length) {
    const waiting = lag ? `${plural(lag, "record")} waiting in` : "Nothing reads";
    add(lag ? "bad" : "warn", "No consumer", `${waiting} topic “${topic}”. Start one with “stream-lfm consume”.`);
  }
  for (const problem of new Set(consumers.map(({ problem }) => problem).filter(Boolean))) {
    add("warn", "Consumer not ready", problem);
  }
  const behind = Math.max(0, ...consumers.map(({ lag_seconds }) => lag_seconds));
  if (behind > BEHIND_SECONDS) add("warn", "Behind", `New events take ${duration(behind)} to be applied.`);
  const rejected = rejectedShare(timeline);
  if (rejected >= REJECTED_SHARE) {
    const detail = `${percent(rejected)} of the latest records could not be read. “Recent rejects” says why.`;
    add(rejected > 0.5 ? "bad" : "warn", "Records rejected", detail);
  }
  if (quality?.dropped) add("warn", "Hit rate fell", "The lists have been well below their usual hit rate for a while.");
  if (!ratings) {
    add("muted", feedback === "implicit" ? "No events yet" : "No ratings yet", "Run “stream-lfm load FILE”, publish to the topic, or POST to /v1/events.");
  }
  return found;
}

/** Over the last minute that had any records. */
function rejectedShare(timeline) {
  const busy = timeline.filter((point) => point.events_per_second || point.rejects_per_second);
  const latest = busy.filter(({ time }) => time > busy.at(-1).time - 60);
  const sum = (key) => latest.reduce((total, point) => total + point[key], 0);
  return sum("rejects_per_second") / (sum("rejects_per_second") + sum("events_per_second") || 1);
}

function showFindings(found) {
  const { tone, verdict } = found[0] ?? { tone: "good", verdict: "Healthy" };
  Object.assign(byId("verdict"), { className: `pill ${tone}`, hidden: false });
  show(byId("verdict"), new Text(verdict));
  show(
    byId("alerts"),
    ...found.map(({ tone, verdict, detail }) =>
      html("p", { class: tone }, html("strong", {}, `${verdict}. `), html("span", {}, detail)),
    ),
  );
}
