// The controls that rate one item, on the scale that the data has.

import { html } from "./dom.js";
import { exact } from "./format.js";

export function scaleOf({ feedback, lowest_rating: low, highest_rating: high }) {
  const implicit = feedback === "implicit";
  const stars = !implicit && (low === null || (low >= 0 && high > 1 && high <= 5));
  return { implicit, stars, unit: stars ? "★" : "", range: stars || implicit ? null : `${exact(low)}–${exact(high)}` };
}

export function rater({ scale, name, current, onRate }) {
  if (scale.implicit) {
    const add = html("button", { "aria-label": `Add an event for ${name}`, onclick: () => onRate(1) }, "+1");
    return html("div", { class: "rater numbers" }, add);
  }
  const box = html("input", {
    type: "number",
    step: "any",
    required: true,
    min: scale.stars && 0,
    max: scale.stars && 5,
    value: current,
    placeholder: scale.range ?? "–",
    title: "Type any rating, and press Enter",
    "aria-label": `Rating of ${name}`,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onRate(box.valueAsNumber);
  };
  const controls = scale.stars ? [...stars(name, current, onRate), box] : [box, html("button", {}, "Rate")];
  return html("form", { class: `rater ${scale.stars ? "stars" : "numbers"}`, onsubmit }, controls);
}

/** One tab stop; the arrow keys move within it. */
function stars(name, current, onRate) {
  const buttons = [1, 2, 3, 4, 5].map((value, place) => {
    const attributes = {
      type: "button",
      "aria-label": `Rate ${name} ${value}`,
      "aria-pressed": String(value === current),
      tabindex: place ? -1 : 0,
      onclick: () => onRate(value),
      onkeydown: ({ key }) => buttons[place + { ArrowLeft: -1, ArrowRight: 1 }[key]]?.focus(),
    };
    const button = html("button", attributes, "★");
    button.style.setProperty("--fill", `${100 * Math.max(0, Math.min((current ?? 0) - place, 1))}%`);
    return button;
  });
  return buttons;
}
