// Rows of items, and lists of them that keep the keyboard's place and show what moved.

import { html } from "./dom.js";
import { decimal, plural } from "./format.js";

export const nameOf = ({ title, item }) => title || item;

export function row(entry, detail, before, ...after) {
  const name = nameOf(entry);
  const tags = entry.tags.slice(0, 2).map((tag) => html("span", { class: "tag" }, tag));
  const about = html(
    "div",
    { class: "about" },
    html("p", { class: "title", title: name }, html("bdi", {}, name), before ? tags : null),
    html("p", { class: "detail", title: detail }, detail),
  );
  return html("li", { "data-item": entry.item }, before, about, after);
}

export function why({ reasons, peers }, scale) {
  if (peers?.length) {
    const names = peers.slice(0, 2).map(({ user }) => user).join(", ");
    return `Liked by ${names}${peers.length > 2 ? ` and ${plural(peers.length - 2, "other")}` : ""}`;
  }
  if (!reasons?.length) return "Popular now";
  const weighty = reasons.filter(({ contribution }) => contribution >= reasons[0].contribution / 3);
  const names = weighty.map((reason) => `${nameOf(reason)} (${decimal(reason.rating)}${scale.unit})`);
  return `Because of ${names.join(", ")}`;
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
  const focusedButton = [...(old[focusedRow]?.querySelectorAll("button") ?? [])].indexOf(document.activeElement);
  const tops = new Map(old.map((node) => [node.dataset.item, node.offsetTop]));
  list.replaceChildren(...rows);
  rows[Math.min(focusedRow, rows.length - 1)]?.querySelectorAll("button")[focusedButton]?.focus({ preventScroll: true });
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const node of rows) {
    const top = tops.get(node.dataset.item);
    const start = top === undefined ? { opacity: 0 } : { transform: `translateY(${top - node.offsetTop}px)` };
    node.animate([{ ...start, offset: 0 }], { duration: 350, easing: "ease-out" });
  }
}
