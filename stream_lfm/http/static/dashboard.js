// Signs in if the server asks, then keeps the sections current.

import { get, hasKey, latestOnly, setKey } from "./api.js";
import { byId, segments } from "./dom.js";
import { followStatus } from "./explorer.js";
import { showCharts, showOutage, showStatus } from "./health.js";
import { showGenerations, showModel, showRejects } from "./model.js";
import { showQuality, showQualityFailure } from "./quality.js";

const POLL_MS = 2000;
const QUALITY_POLL_MS = 10_000; // the report reads many users
const LATE_MS = 4000;

const main = document.querySelector("main");
const range = segments(byId("range"), () => refresh());
let quality = null;
let qualityDue = 0;

async function load() {
  const late = setTimeout(() => showFailure(new Error("The server is not answering.")), LATE_MS);
  try {
    const status = await get("status");
    return [status, ...(await Promise.all([get("timeline", { seconds: range() }), get("generations"), get("rejects")]))];
  } finally {
    clearTimeout(late);
  }
}

const refresh = latestOnly(
  load,
  ([status, { points }, { generations }, { rejects }]) => {
    main.hidden = !byId("sign-in").hidden;
    main.classList.remove("stale");
    byId("change-key").hidden = !hasKey();
    showStatus(status, points, quality);
    showCharts(status, points, generations);
    showModel(status);
    showGenerations(generations, status);
    showRejects(rejects, status.time);
    followStatus(status);
    if (Date.now() >= qualityDue) refreshQuality();
  },
  (error) => (error.status === 401 ? askForKey(hasKey() ? "The server refused that key." : "") : showFailure(error)),
);

async function refreshQuality() {
  qualityDue = Infinity;
  await get("quality").then((report) => showQuality((quality = report)), showQualityFailure);
  qualityDue = Date.now() + QUALITY_POLL_MS;
}

function showFailure(error) {
  main.hidden = !byId("sign-in").hidden;
  main.classList.add("stale");
  showOutage(error);
}

function askForKey(problem) {
  [main.hidden, byId("verdict").hidden, byId("sign-in").hidden] = [true, true, false];
  byId("key-error").textContent = problem;
  byId("key").focus();
}

byId("change-key").addEventListener("click", () => askForKey(""));
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
  event.target.hidden = true;
  refresh();
});

await refresh();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden && byId("sign-in").hidden) await refresh();
}
