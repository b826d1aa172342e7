// Calls the proxy's routes. The key stays in this tab, and is sent in a header only.

import { query } from "./links.js";

const KEY = "memex-key";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY));

// A server that made a key for its owner puts it in the fragment of its link, which the browser never sends.
if (location.hash.startsWith("#key=")) {
  setKey(location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

/** Call a route under /memex/v1. `path` is a list of segments. Empty parameters are left out. */
export async function call(method, path, params = {}, body = undefined) {
  const headers = {
    "content-type": "application/json",
    ...(hasKey() && { "x-memex-key": sessionStorage.getItem(KEY) }),
  };
  const url = `memex/v1/${path.map(encodeURIComponent).join("/")}?${query(params)}`;
  const reply = await fetch(url, { method, headers, body: JSON.stringify(body), cache: "no-store" }).catch(() => {
    throw new Refusal("The proxy does not answer.", 0);
  });
  const answer = await reply.json().catch(() => null);
  if (reply.ok && answer) return answer;
  throw new Refusal(answer?.error?.message ?? `The proxy answered ${reply.status}.`, reply.status);
}

export const get = (path, params) => call("GET", path, params);
