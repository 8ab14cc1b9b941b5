// Sends one change at a time, and says what is known about it.
// A change keeps its idempotency key until it is visible, so sending it again counts once.

import { call, randomId } from "./api.js";
import { byId, html } from "./dom.js";
import { duration, sentence } from "./format.js";

const SETTLE_MS = 600; // rows move after a change, so the second click of a pair would hit another item

export class Writer {
  #busy = false;
  #unknown = null; // a change that may or may not have been stored
  #waiting = null; // a change that Kafka has, and lookups do not reflect yet
  #latest = null;
  #throughKafka = false;

  /** `reload` redraws what a change may have touched. */
  constructor(reload) {
    this.reload = reload;
  }

  /** `done` names the change in the past tense; `undo` is the events that take it back. */
  async write(events, done, undo = null) {
    if (this.#busy) return;
    const repeated = JSON.stringify(events) === JSON.stringify(this.#unknown?.events);
    const change = repeated ? this.#unknown : { events, done, undo, key: randomId() };
    [this.#latest, this.#unknown, this.#waiting] = [change, null, null];
    this.#setBusy(true);
    say("muted", "Sending…");
    await this.#send(change, performance.now());
    setTimeout(() => this.#setBusy(false), SETTLE_MS);
  }

  /** Once a consumer runs again, asks whether the waiting change has become visible. */
  followStatus({ topic, kafka_problem, consumers }) {
    this.#throughKafka = Boolean(topic);
    const change = this.#waiting;
    if (!change || kafka_problem || consumers.every(({ problem }) => problem)) return;
    this.#waiting = null;
    this.#send(change, null);
  }

  /** `started` is null when the change is only asked about, as Kafka has it already. */
  async #send(change, started) {
    const { events, done, undo, key } = change;
    const sent = call("POST", "events", { wait: true }, events, { "Idempotency-Key": key });
    const { visible, error } = await sent.catch((error) => ({ error }));
    if (change !== this.#latest) return;
    if (visible) {
      const delay = started && html("strong", {}, duration((performance.now() - started) / 1000));
      const way = this.#throughKafka ? ", through Kafka" : ", straight to Redis";
      await this.reload();
      const back = undo && html("button", { onclick: () => this.write(undo, "Undone") }, "Undo");
      say("good", delay ? [`${done}: visible in `, delay, way] : `${done}: now visible`, back);
    } else if (!error || !started) {
      this.#waiting = change;
      say("warn", "Kafka has the change, but it is not applied yet. The lists will follow when it is.");
    } else if (error.status < 500) {
      say("bad", `Not saved. ${sentence(error.message)}`);
    } else {
      this.#unknown = change;
      const retry = html("button", { onclick: () => this.write(events) }, "Retry");
      say("warn", `This may or may not have been saved; a retry counts once. ${sentence(error.message)}`, retry);
    }
  }

  #setBusy(busy) {
    this.#busy = busy;
    for (const area of document.querySelectorAll(".items, #outcome, #forget")) area.ariaDisabled = busy;
  }
}

function say(tone, message, button = null) {
  const outcome = byId("outcome");
  if (outcome.contains(document.activeElement)) outcome.focus({ preventScroll: true });
  outcome.className = tone;
  outcome.replaceChildren(html("span", {}, message), ...(button ? [button] : []));
}
