// "Is it healthy?": the verdict, the totals and the live charts.

import { Chart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { age, clock, compact, count, duration, plural, precise } from "./format.js";

const BEHIND_SECONDS = 10;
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
  hint: "from event to visible",
  series: [{ key: "delay_p50", label: "median" }, { key: "delay_p99", label: "p99" }],
  format: duration,
  least: 0.01,
});
const accuracy = overTime({
  title: "Accuracy",
  hint: "predicted before learnt",
  series: [{ key: "rmse", label: "live RMSE" }],
  format: precise,
  fromZero: false,
});
byId("charts").append(...[throughput, lag, freshness, accuracy].map((chart) => chart.node));

export function showCharts(status, timeline, generations) {
  // A system that has just started fills its charts, rather than their right edge.
  const start = timeline.findIndex((point) => point.events_per_second !== null);
  const points = timeline.slice(Math.max(Math.min(start, timeline.length - LEAST_POINTS), 0));
  const marks = generations.map(({ created, number }) => ({ x: created, label: `retrain ${number}` }));
  const absent = status.topic ? "No consumer has reported" : "No Kafka is set, so nothing is consumed";
  const quiet = start < 0 ? absent : "Nothing measured in this period";
  throughput.update(points, marks, quiet);
  lag.update(points, marks, quiet);
  freshness.update(points, marks, quiet);
  accuracy.update(points, marks, status.feedback === "implicit" ? "Implicit feedback has no RMSE" : quiet);
}

export function showStatus(status) {
  const total = (name, value, aside) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value, aside && html("small", { class: "muted" }, aside)));
  const trained = status.generation !== null;
  show(
    byId("totals"),
    total(status.feedback === "implicit" ? "Interactions" : "Ratings", count(status.ratings)),
    total("Users", count(status.users)),
    total("Items", count(status.items)),
    total("Generation", trained ? count(status.generation) : "–", trained ? age(status.generation_age) : "untrained"),
    total("Consumers", count(status.consumers.length), status.lag === null ? null : `lag ${compact(status.lag)}`),
    total("Rejected", count(status.rejected)),
  );
  Object.assign(byId("namespace"), { textContent: status.namespace, hidden: false });
  showFindings(findings(status));
}

export function showOutage(error) {
  const verdict = error.status === 503 ? "Store unavailable" : "No connection";
  showFindings([{ tone: "bad", verdict, detail: `${error.message} This page keeps trying.` }]);
}

/** What is wrong, worst first. */
function findings({ kafka_problem, topic, consumers, lag, ratings }) {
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
  if (!ratings) {
    add("muted", "No ratings yet", "Run “stream-lfm load FILE”, publish to the topic, or POST to /v1/events.");
  }
  return found;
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
