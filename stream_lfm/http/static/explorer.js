// "Is it any good?": be a user, rate something, and watch the list change.

import { call, get, latestOnly } from "./api.js";
import { byId, empty, html, segments } from "./dom.js";
import { age, count, decimal, duration, plural, precise } from "./format.js";
import { fillList, movement, nameOf, row, why } from "./items.js";
import { rater, scaleOf } from "./rater.js";

const USER = "stream-lfm-user";
const GUEST = "stream-lfm-guest"; // the one user that this tab made up, and so may forget
const LIST_LENGTH = 10;
const TYPING_PAUSE_MS = 120;

let status = null;
let user = sessionStorage.getItem(USER) ?? sessionStorage.getItem(GUEST) ?? newGuest();
let listed = null; // the recommended ids now shown
let rated = new Map();
let found = [];
let failed = false;

const windowLength = segments(byId("mode"), () => loadUser());

function newGuest() {
  const guest = `guest-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  sessionStorage.setItem(GUEST, guest);
  return guest;
}

function say(tone, ...message) {
  byId("outcome").className = `outcome ${tone}`;
  byId("outcome").replaceChildren(...message);
}

function raterFor(entry) {
  return rater({
    scale: scaleOf(status),
    name: nameOf(entry),
    current: rated.get(entry.item),
    disabled: !status.can_write,
    onRate: (rating) => write({ user, item: entry.item, rating }, `Rated ${nameOf(entry)}`),
  });
}

async function write(event, done) {
  const started = performance.now();
  say("muted", "Sending…");
  try {
    const { visible } = await call("POST", "events", { wait: true }, [event]);
    const delay = html("strong", {}, duration((performance.now() - started) / 1000));
    const outcome = visible
      ? ["good", `${done}: visible in `, delay, status.topic ? ", through Kafka" : ", straight to Redis"]
      : ["warn", "Kafka has the event, but no consumer has applied it yet."];
    if (event.user === user) await loadUser(outcome);
  } catch (error) {
    say("bad", `Not saved. ${error.message}`);
  }
}

const loadUser = latestOnly(
  () => {
    const path = `users/${encodeURIComponent(user)}`;
    const kind = windowLength() ? { window: windowLength() } : { reasons: 2 };
    return Promise.all([get(`${path}/recommendations`, { n: LIST_LENGTH, ...kind }), get(`${path}/ratings`, { n: 50 })]);
  },
  ([page, history], outcome) => {
    rated = new Map(history.items.map(({ item, rating }) => [item, rating]));
    showRecommended(page, outcome ? listed : null);
    showHistory(history);
    if (found.length) showFound();
    say(...(outcome ?? ["muted", invitation(page)]));
  },
  (error) => showFailure(error, "recommended", "history"),
);

const loadFound = latestOnly(
  () => get("items", { search: byId("search").value.trim(), n: 25 }),
  ({ items }) => {
    found = items;
    showFound();
  },
  (error) => showFailure(error, "found"),
);

function invitation({ note }) {
  if (note) return `${note[0].toUpperCase()}${note.slice(1)}.`;
  return status.can_write ? "A rating here is a real event for this user." : "This key can only read.";
}

function showFailure(error, ...lists) {
  failed = true;
  for (const list of lists) byId(list).replaceChildren(empty("li", "Could not be loaded", error.message));
}

function showRecommended({ items, source }, earlier) {
  const scale = scaleOf(status);
  const rows = items.map((entry, place) =>
    row(
      entry,
      why(entry, scale),
      html("span", { class: "rank" }, count(place + 1)),
      movement(entry.item, place, earlier),
      !scale.implicit && html("span", { class: "figure predicted", title: "Predicted rating" }, `≈ ${precise(entry.predicted_rating)}`),
      raterFor(entry),
    ),
  );
  const advice = status.items ? "This user has rated every available item." : "Lists appear once there are ratings.";
  fillList(byId("recommended"), rows.length ? rows : [empty("li", "Nothing to recommend", advice)]);
  Object.assign(byId("source"), { textContent: source, hidden: !rows.length });
  listed = items.map(({ item }) => item);
}

function showHistory({ items, total }) {
  const rows = items.map((entry) => {
    const onclick = () => write({ op: "delete", user, item: entry.item }, `Removed ${nameOf(entry)}`);
    return row(
      entry,
      [...entry.tags.slice(0, 1), age(status.time - entry.timestamp)].join(" · "),
      null,
      html("span", { class: "figure" }, `${decimal(entry.rating)} ${scaleOf(status).unit}`),
      html("button", { class: "quiet", "aria-label": `Remove ${nameOf(entry)}`, disabled: !status.can_write, onclick }, "✕"),
    );
  });
  const advice = status.can_write ? "Rate a title, and watch the list change." : "Pick a user who has ratings.";
  fillList(byId("history"), rows.length ? rows : [empty("li", "No ratings yet", advice)]);
  byId("history-count").textContent = total ? count(total) : "";
  byId("forget").hidden = !(total && status.can_write && user === sessionStorage.getItem(GUEST));
}

function showFound() {
  const rows = found.map((entry) =>
    row(entry, [...entry.tags.slice(0, 2), plural(entry.ratings, "rating")].join(" · "), null, raterFor(entry)),
  );
  const nothing = byId("search").value.trim()
    ? empty("li", "No match", "Try part of a title, or an item's exact id.")
    : empty("li", "No items yet", "They appear with their first rating.");
  fillList(byId("found"), rows.length ? rows : [nothing]);
}

function become(someone) {
  byId("user").value = user = someone;
  sessionStorage.setItem(USER, user);
  return loadUser();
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
    else say("muted", "There is no other user yet.");
  } catch (error) {
    say("bad", error.message);
  }
}

/** Lists stay put while they are read; they reload only when they could not be right any more. */
export function followStatus(latest) {
  const stale = !status || failed || (!listed?.length && latest.items !== status.items);
  if (!status) byId("user").value = user;
  status = latest;
  if (!stale) return;
  failed = false;
  loadUser();
  loadFound();
  knownUsers().catch(() => (failed = true));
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
byId("someone").addEventListener("click", pickSomeone);
byId("newcomer").addEventListener("click", () => become(newGuest()));
byId("forget").addEventListener("click", () => write({ op: "forget_user", user }, "Forgotten"));
