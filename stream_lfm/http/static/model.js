// The blend's signals, the settings in force, training history, generations and rejects.

import { Chart } from "./chart.js";
import { byId, empty, html, show, table } from "./dom.js";
import { age, count, duration, percent, precise } from "./format.js";

const STATE_TONES = { live: "good", refused: "bad" };

const training = new Chart({
  title: "RMSE per iteration",
  hint: "on training data",
  x: "iteration",
  formatX: (iteration) => `iteration ${iteration}`,
  series: [{ key: "rating", label: "rating head" }, { key: "ranking", label: "ranking head" }],
  format: precise,
  fromZero: false,
});
byId("training").append(training.node);

export function showModel({ signals, settings, factors }) {
  const shares = Object.entries(signals).sort(([, one], [, other]) => other - one);
  const bars = shares.map(([name, value]) =>
    html("label", { class: "signal" }, name.replaceAll("_", " "), html("meter", { value }), percent(value)),
  );
  show(byId("signals"), ...(bars.length ? bars : [empty("p", "Starting weights", "A retrain learns the blend once there is enough data.")]));

  const text = (value) => (typeof value === "object" ? JSON.stringify(value) : `${value}`);
  const unset = (name) => html("span", { class: "muted" }, name === "factors" && factors ? `unset; now ${factors}` : "unset");
  const setting = ([name, value]) =>
    html("div", {}, html("dt", {}, html("code", {}, name)), html("dd", {}, value === null ? unset(name) : text(value)));
  show(byId("settings"), ...Object.entries(settings).map(setting));
}

export function showGenerations(generations, { time: now, feedback }) {
  const implicit = feedback === "implicit";
  byId("training").hidden = implicit;
  const points = new Map();
  for (const { iteration, head, rmse } of generations.find(({ state }) => state === "live")?.history ?? []) {
    points.set(iteration, { ...points.get(iteration), iteration, [head]: rmse });
  }
  training.update([...points.values()], [], "Nothing has been trained yet");

  const rows = generations.map((generation) => [
    count(generation.number),
    html("span", { class: `pill ${STATE_TONES[generation.state] ?? "muted"}` }, generation.state),
    age(now - generation.created),
    duration(generation.seconds),
    count(generation.ratings),
    count(generation.factors),
    generation.refused ? `${generation.trigger}; ${generation.refused}` : generation.trigger,
  ]);
  show(
    byId("generations"),
    rows.length
      ? table(["No.", "State", "Trained", "Took", implicit ? "Pairs" : "Ratings", "Factors", "Trigger"], rows)
      : empty("p", "No generation yet", "The first is trained as soon as events arrive."),
  );
}

export function showRejects(rejects, now) {
  const rows = rejects.map((reject) => [
    age(now - reject.stored_at),
    html("span", { class: "pill warn" }, reject.kind),
    reject.place,
    reject.reason,
    html("code", {}, reject.record),
  ]);
  show(
    byId("rejects"),
    rows.length
      ? table(["When", "Kind", "Where", "Reason", "Record"], rows)
      : empty("p", "Nothing was rejected", "Records that cannot be read are set aside and listed here."),
  );
}
