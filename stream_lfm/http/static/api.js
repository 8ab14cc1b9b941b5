// Calls to the server. Addresses are relative, so the pages also work under a proxy's prefix.

const KEY = "stream-lfm-key";
const TIMEOUT_MS = { read: 10_000, write: 30_000 };

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);

export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function send(method, address, body, extraHeaders) {
  const headers = { "Content-Type": "application/json", ...extraHeaders };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const signal = AbortSignal.timeout(method === "GET" ? TIMEOUT_MS.read : TIMEOUT_MS.write);
  return fetch(address, { method, headers, body, signal });
}

/** The answer's JSON; a failure throws an Error with the server's message and `status`. */
export async function call(method, path, query = {}, body = undefined, headers = {}) {
  const address = `v1/${path}?${new URLSearchParams(query)}`;
  const response = await send(method, address, JSON.stringify(body), headers).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = (path, query) => call("GET", path, query);

/** Wraps a loader so that only its latest call is shown, whatever order the answers come in. */
export function latestOnly(load, onAnswer, onError) {
  let latest = 0;
  return async (...parameters) => {
    const turn = ++latest;
    try {
      const answer = await load(...parameters);
      if (turn === latest) onAnswer(answer, ...parameters);
    } catch (error) {
      if (turn === latest) onError(error);
    }
  };
}
