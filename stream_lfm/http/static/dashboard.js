// Signs in if the server asks, then keeps the sections current.

import { get, hasKey, latestOnly, setKey } from "./api.js";
import { byId, segments } from "./dom.js";
import { followStatus } from "./explorer.js";
import { showCharts, showOutage, showStatus } from "./health.js";
import { showGenerations, showRejects } from "./model.js";

const POLL_MS = 2000;
const main = document.querySelector("main");
const range = segments(byId("range"), () => refresh());

const refresh = latestOnly(
  async () => [
    await get("status"),
    ...(await Promise.all([get("timeline", { seconds: range() }), get("generations"), get("rejects")])),
  ],
  ([status, { points }, { generations }, { rejects }]) => {
    reveal(main);
    main.classList.remove("stale");
    showStatus(status);
    showCharts(status, points, generations);
    showGenerations(generations, status.time);
    showRejects(rejects, status.time);
    followStatus(status);
  },
  (error) => {
    if (error.status === 401) return askForKey();
    reveal(main);
    main.classList.add("stale");
    showOutage(error);
  },
);

function reveal(view) {
  for (const other of [main, byId("sign-in")]) other.hidden = other !== view;
}

function askForKey() {
  reveal(byId("sign-in"));
  byId("verdict").hidden = true;
  byId("key-error").textContent = hasKey() ? "The server refused that key." : "";
  byId("key").focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
  refresh();
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden && byId("sign-in").hidden) await refresh();
}
