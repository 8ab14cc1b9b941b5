// "Is it any good?": be a user, rate something, and watch the list change.

import { get, latestOnly, randomId } from "./api.js";
import { byId, empty, html, segments, show } from "./dom.js";
import { age, count, date, exact, plural, precise, sentence } from "./format.js";
import { fillList, movement, nameOf, row, why } from "./items.js";
import { rater, scaleOf } from "./rater.js";
import { Writer } from "./writes.js";

const USER = "stream-lfm-user";
const GUESTS = "stream-lfm-guests"; // the users that this browser made up, which it may change and forget
const GUESTS_KEPT = 100;
const LIST_LENGTH = 10;
const HISTORY_LENGTH = 500;
const WINDOW_SECONDS = 15 * 60;
const TYPING_PAUSE_MS = 120;

const unlock = byId("unlock").querySelector("input");
const eventType = byId("event-type").querySelector("select");
const windowLength = segments(byId("mode"), () => loadUser());
const writer = new Writer(() => Promise.all([loadUser(true), loadFound()]));

let status = null;
let scale = null;
let user = null;
let listed = null; // the recommended ids now shown
let wholeHistory = false;
let failed = false;

const guests = () => JSON.parse(localStorage.getItem(GUESTS)) ?? [];
const isGuest = () => guests().includes(user);
const userPath = (someone, list) => `users/${encodeURIComponent(someone)}/${list}`;

function newGuest() {
  const guest = `guest-${randomId().slice(0, 7)}`;
  localStorage.setItem(GUESTS, JSON.stringify([guest, ...guests()].slice(0, GUESTS_KEPT)));
  return guest;
}

/** The items with the user's own entry for each, which may be older than the history shown. */
async function withOwn(someone, page) {
  const allow = page.items.map(({ item }) => ["allow", item]);
  const own = allow.length ? await get(userPath(someone, "ratings"), [...allow, ["events", true]]) : page;
  const items = page.items.map((entry) => ({ ...entry, own: own.items.find(({ item }) => item === entry.item) }));
  return { ...page, items, user: someone };
}

const loadUser = latestOnly(
  () => {
    const [someone, kind] = [user, windowLength() ? { window: windowLength() } : { reasons: 2 }];
    return Promise.all([
      get(userPath(someone, "recommendations"), { n: LIST_LENGTH, ...kind }).then((page) => withOwn(someone, page)),
      get(userPath(someone, "ratings"), { n: HISTORY_LENGTH, all: wholeHistory, events: true }),
    ]);
  },
  ([page, history], afterChange) => {
    showRecommended(page, afterChange ? listed : null);
    showHistory(page.user, history);
    showEditing();
  },
  (error) => showFailure(error, "recommended", "history"),
);

const loadFound = latestOnly(
  async () => withOwn(user, await get("items", { search: byId("search").value.trim(), n: 25 })),
  (page) => {
    showFound(page);
    showEditing();
  },
  (error) => showFailure(error, "found"),
);

function showFailure(error, ...lists) {
  failed = true;
  for (const list of lists) fillList(byId(list), [empty("li", "Could not be loaded", error.message)]);
}

/** The events that put a user's entry for an item back as it was. */
function restoring(pair, own) {
  if (own && !scale.implicit) return [{ ...pair, rating: own.rating }];
  const events = (own?.events ?? []).toSorted((one, other) => one.timestamp - other.timestamp);
  return [{ op: "delete", ...pair }, ...events.map(({ type, quantity }) => ({ ...pair, type, quantity }))];
}

function raterFor(someone, entry) {
  const [pair, name] = [{ user: someone, item: entry.item }, nameOf(entry)];
  const onRate = (rating) => {
    const done = scale.implicit ? `Added an event for ${name}` : `Gave ${exact(rating)}${scale.unit} to ${name}`;
    writer.write([{ ...pair, rating, type: eventType.value || undefined }], done, restoring(pair, entry.own));
  };
  return rater({ scale, name, current: entry.own?.rating, onRate });
}

const isOld = () => status.latest_event !== null && status.time - status.latest_event > WINDOW_SECONDS;

function showRecommended({ items, source, note, user: someone }, earlier) {
  const peersFellBack = windowLength() && source !== "window";
  const popular = isOld() ? `Popular as of ${date(status.latest_event)}` : "Popular now";
  const otherwise = peersFellBack ? "Not from peers" : source === "fallback" ? popular : "No single item explains this";
  const rows = items.map((entry, place) =>
    row(
      entry,
      why(entry, scale, otherwise),
      html("span", { class: "rank" }, count(place + 1)),
      movement(entry.item, place, earlier),
      !scale.implicit && html("span", { class: "figure predicted", title: "Predicted rating" }, `≈ ${precise(entry.predicted_rating)}`),
      raterFor(someone, entry),
    ),
  );
  const advice = status.items ? "This user has had every available item." : "Lists appear once there are events.";
  fillList(byId("recommended"), rows.length ? rows : [empty("li", "Nothing to recommend", advice)]);
  Object.assign(byId("source"), { textContent: source, hidden: !rows.length });
  const notes = [peersFellBack && "This list is not from peers.", note && sentence(note)].filter(Boolean);
  Object.assign(byId("note"), { textContent: notes.join(" "), hidden: !notes.length });
  byId("whose").textContent = someone;
  listed = items.map(({ item }) => item);
}

function showHistory(someone, { items, total }) {
  const rows = items.map((entry) => {
    const pair = { user: someone, item: entry.item };
    const onclick = () => writer.write([{ op: "delete", ...pair }], `Removed ${nameOf(entry)}`, restoring(pair, entry));
    const types = Object.entries(entry.types ?? {}).map(([type, times]) => `${type}: ${count(times)}`);
    return row(
      entry,
      [...entry.tags.slice(0, 1), ...types, age(status.time - entry.timestamp)].join(" · "),
      null,
      html("span", { class: "figure" }, scale.implicit ? `total ${exact(entry.rating)}` : `${exact(entry.rating)} ${scale.unit}`),
      html("button", { class: "quiet", "aria-label": `Remove ${nameOf(entry)}`, onclick }, "✕"),
    );
  });
  const nothing = scale.implicit
    ? empty("li", "No events yet", "Press +1 on a title, and watch the list change.")
    : empty("li", "No ratings yet", "Rate a title, and watch the list change.");
  fillList(byId("history"), rows.length ? rows : [nothing]);
  byId("history-count").textContent = total ? count(total) : "";
  Object.assign(byId("more"), { hidden: total <= items.length, textContent: `Show all ${count(total)}` });
}

function showFound({ items, user: someone }) {
  const rows = items.map((entry) => {
    const detail = [...entry.tags.slice(0, 2), plural(entry.ratings, scale.implicit ? "user" : "rating")];
    if (scale.implicit && entry.own) detail.push(`own total ${exact(entry.own.rating)}`);
    return row(entry, detail.join(" · "), null, raterFor(someone, entry));
  });
  const nothing = byId("search").value.trim()
    ? empty("li", "No match", "Try part of a title, or an item's exact id.")
    : empty("li", "No items yet", "They appear with their first event.");
  fillList(byId("found"), rows.length ? rows : [nothing]);
}

/** Says whose data a click would change, and turns the controls off unless that is plainly meant. */
function showEditing() {
  const typed = byId("user").value;
  const [editable, advice] = !status.can_write ? [false, "This key can only read."]
    : typed !== user ? [false, `These are still the lists of ${user}. Press Show to see the user you typed.`]
    : isGuest() ? [true, `${user} is a guest that this browser made up. Each change is a real event.`]
    : [unlock.checked, `${user} is a real user, and a change here alters their data.`];
  byId("editing").textContent = advice;
  byId("unlock").hidden = !status.can_write || typed !== user || isGuest();
  byId("forget").hidden = !isGuest();
  for (const control of document.querySelectorAll(".items :is(button, input), #forget")) control.disabled = !editable;
}

function become(someone) {
  if (someone !== user) for (const list of document.querySelectorAll(".items")) list.replaceChildren();
  byId("user").value = user = someone;
  sessionStorage.setItem(USER, user);
  unlock.checked = wholeHistory = false;
  const others = guests().filter((guest) => guest !== user);
  const options = others.map((guest) => html("option", {}, guest));
  byId("guests").replaceChildren(html("option", { value: "", hidden: true }, "Earlier guests"), ...options);
  byId("guests").hidden = !others.length;
  showEditing();
  loadUser();
  loadFound();
}

async function knownUsers() {
  const { users } = await get("users", { n: 30 });
  byId("known-users").replaceChildren(...users.map((value) => html("option", { value })));
  return users;
}

async function pickSomeone() {
  try {
    const others = (await knownUsers()).filter((one) => one !== user);
    if (others.length) become(others[Math.floor(Math.random() * others.length)]);
    else byId("editing").textContent = "There is no other user yet.";
  } catch (error) {
    byId("editing").textContent = sentence(error.message);
  }
}

/** Lists stay put while they are read; they reload only when they could not be right any more. */
export function followStatus(latest) {
  const changed = (field) => latest[field] !== status[field];
  const stale = !status || failed || changed("can_write") || changed("feedback") || (!listed?.length && changed("items"));
  [status, scale] = [latest, scaleOf(latest)];
  writer.followStatus(status);
  byId("peers").textContent = isOld() ? `Peers, 15 min on ${date(status.latest_event)}` : "Peers, last 15 min";
  show(eventType, ...status.event_types.map((name) => html("option", {}, name)));
  byId("event-type").hidden = !status.event_types.length;
  if (!stale) return;
  failed = false;
  knownUsers().catch(() => (failed = true));
  if (user === null) return become(sessionStorage.getItem(USER) ?? guests()[0] ?? newGuest());
  loadUser();
  loadFound();
}

let typing;
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(loadFound, TYPING_PAUSE_MS);
});
byId("who").addEventListener("submit", (event) => {
  event.preventDefault();
  become(byId("user").value);
});
byId("user").addEventListener("input", showEditing);
unlock.addEventListener("change", showEditing);
byId("someone").addEventListener("click", pickSomeone);
byId("newcomer").addEventListener("click", () => become(newGuest()));
byId("guests").addEventListener("change", ({ target }) => become(target.value));
byId("more").addEventListener("click", () => {
  wholeHistory = true;
  loadUser();
});
byId("forget").addEventListener("click", () => writer.write([{ op: "forget_user", user }], `Forgot ${user}`));
