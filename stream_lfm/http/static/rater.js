// The buttons that rate one item, on the scale that the data has.

import { html } from "./dom.js";
import { decimal } from "./format.js";

const STARS = { look: "stars", values: [1, 2, 3, 4, 5], face: () => "★", unit: "★" };

export function scaleOf({ feedback, lowest_rating: low, highest_rating: high }) {
  if (feedback === "implicit") return { look: "numbers", values: [1], face: () => "+1", unit: "×", implicit: true };
  if (low === null || (low >= 0 && high > 1 && high <= 5)) return STARS;
  const round = Number.isInteger(low) && Number.isInteger(high) ? Math.round : (x) => Number(x.toPrecision(3));
  const values = new Set([0, 1, 2, 3, 4].map((step) => round(low + ((high - low) * step) / 4)));
  return { look: "numbers", values: [...values], face: decimal, unit: "" };
}

/** One tab stop; the arrow keys move within it. */
export function rater({ scale, name, current, disabled, onRate }) {
  const buttons = scale.values.map((value, place) =>
    html(
      "button",
      {
        "aria-label": scale.implicit ? `Add an interaction with ${name}` : `Rate ${name} ${value}`,
        "aria-pressed": scale.implicit ? null : String(value === Math.round(current) || value === current),
        tabindex: place ? -1 : 0,
        disabled,
        onclick: () => onRate(value),
        onkeydown: ({ key }) => buttons[place + { ArrowLeft: -1, ArrowRight: 1 }[key]]?.focus(),
      },
      scale.face(value),
    ),
  );
  return html("div", { class: `rater ${scale.look}`, role: "toolbar", "aria-label": `Rate ${name}` }, buttons);
}
