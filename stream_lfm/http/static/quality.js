// "Do the lists work?": hit rates by the hour, and what followed impressions, by label.

import { Chart } from "./chart.js";
import { byId, empty, html, show, table } from "./dom.js";
import { count, decimal, duration, percent } from "./format.js";

export const HIT_RATES = [{ key: "hit_rate", label: "ours" }, { key: "trending_hit_rate", label: "trending" }];

const hourly = new Chart({
  title: "Hit rate by the hour",
  hint: "before learning each event",
  x: "time",
  formatX: (time) => new Date(time * 1000).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit" }),
  series: HIT_RATES,
  format: percent,
  least: 0.01,
});
byId("hit-rates").append(hourly.node);

export function showQuality({ hours, labels, differences, click_window, sampled }) {
  const point = (hour) => ({ time: hour.time, ...Object.fromEntries(HIT_RATES.map(({ key }) => [key, hour[key].value])) });
  hourly.update(hours.map(point), [], "Consumers measure this as events arrive");

  const sample = sampled < 1 ? `; from ${percent(sampled)} of users` : "";
  byId("label-terms").textContent = `a click counts within ${duration(click_window)}; 95% intervals${sample}`;
  const types = [...new Set(labels.flatMap(({ type_rates }) => Object.keys(type_rates)))];
  const rows = labels.map((one) => [
    html("bdi", {}, nameOf(one.label)),
    count(one.users),
    count(one.impressions),
    count(one.clicks),
    ...[one.click_rate, ...types.map((type) => one.type_rates[type])].map((rate) => (rate ? withInterval(rate) : "–")),
  ]);
  const shown = rows.length
    ? [table(["Label", "Users", "Impressions", "Clicks", "Click rate", ...types], rows), ...differences.map(comparison)]
    : [empty("p", "No impressions yet", "Send what was shown, with a label for each page or variant.")];
  show(byId("labels"), ...shown);
}

export function showQualityFailure(error) {
  show(byId("labels"), empty("p", "Could not be loaded", error.message));
}

const nameOf = (label) => label || "(no label)";

const withInterval = ({ value, low, high }) =>
  html("span", {}, percent(value), html("small", { class: "muted" }, ` ${percent(low)} to ${percent(high)}`));

function comparison({ label, baseline, click_rate: { value, low, high }, significant }) {
  const points = (share) => `${share > 0 ? "+" : ""}${decimal(100 * share)}`;
  return html(
    "p",
    {},
    html("span", { class: `pill ${significant ? "good" : "muted"}` }, significant ? "Differs" : "Could be chance"),
    ` ${nameOf(label)} against ${nameOf(baseline)}: ${points(value)} points of click rate`,
    html("small", { class: "muted" }, ` ${points(low)} to ${points(high)}`),
  );
}
