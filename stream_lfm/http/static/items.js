// Rows of items, and lists of them that keep the keyboard's place and show what moved.

import { html } from "./dom.js";
import { exact, plural } from "./format.js";

const ANIMATED_ROWS = 25;

export const nameOf = ({ title, item }) => title || item;

export function row(entry, detail, before, ...after) {
  const tags = entry.tags.slice(0, 2).map((tag) => html("span", { class: "tag" }, tag));
  const about = html(
    "div",
    { class: "about" },
    html("p", { class: "title" }, html("bdi", {}, nameOf(entry)), " ", before ? tags : null),
    html("p", { class: "detail" }, detail),
  );
  return html("li", { "data-item": entry.item }, before, about, after);
}

/** `otherwise` is said of an item that has neither peers nor reasons. */
export function why({ reasons, peers }, scale, otherwise) {
  if (peers?.length) {
    const names = peers.slice(0, 2).map(({ user }) => user).join(", ");
    return `Liked by ${names}${peers.length > 2 ? ` and ${plural(peers.length - 2, "other")}` : ""}`;
  }
  if (!reasons?.length) return otherwise;
  const weighty = reasons.filter(({ contribution }) => contribution >= reasons[0].contribution / 3);
  const named = (reason) => nameOf(reason) + (scale.implicit ? "" : ` (${exact(reason.rating)}${scale.unit})`);
  return `Because of ${weighty.map(named).join(", ")}`;
}

/** How an item's place differs from that in the earlier list. */
export function movement(item, place, earlier) {
  const from = earlier?.indexOf(item) ?? place;
  if (from === place) return null;
  const pill = (tone, text) => html("span", { class: `pill move ${tone}` }, text);
  if (from < 0) return pill("series-0", "new");
  return from > place ? pill("good", `▲ ${from - place}`) : pill("muted", `▼ ${place - from}`);
}

export function fillList(list, rows) {
  const old = [...list.children];
  const focusedRow = old.findIndex((node) => node.contains(document.activeElement));
  const controls = (node) => [...(node?.querySelectorAll("button, input") ?? [])];
  const focusedControl = controls(old[focusedRow]).indexOf(document.activeElement);
  const tops = new Map(old.map((node) => [node.dataset.item, node.offsetTop]));
  list.replaceChildren(...rows);
  const control = controls(rows[Math.min(focusedRow, rows.length - 1)])[focusedControl];
  if (focusedRow >= 0) (control ?? list).focus({ preventScroll: true });
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const shifts = rows.slice(0, ANIMATED_ROWS).map((node) => tops.get(node.dataset.item) - node.offsetTop);
  shifts.forEach((shift, place) => {
    const start = Number.isNaN(shift) ? { opacity: 0 } : { transform: `translateY(${shift}px)` };
    rows[place].animate([{ ...start, offset: 0 }], { duration: 350, easing: "ease-out" });
  });
}
