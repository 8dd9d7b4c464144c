// Requests to the node that served the page, and the token that they carry.

const TOKEN_KEY = "ostraca-token";
// Longer than the 20 seconds for which a node waits out a failover.
const TIMEOUT_MILLIS = 30_000;

/** The node wants a token, or another one. */
export class Refusal extends Error {}

/** Dispatches "refusal" whenever a request is refused. */
export const requests = new EventTarget();

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  keep: (text) => sessionStorage.setItem(TOKEN_KEY, text),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export async function get(resource, query = {}) {
  const url = new URL(`api/${resource}`, document.baseURI);
  url.search = new URLSearchParams(query);
  const response = await fetch(url, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MILLIS),
  }).catch((cause) => {
    throw new Error("the node does not answer", { cause });
  });
  if (response.ok) return response.json();

  // A proxy in between may answer with something other than JSON.
  const { error = `HTTP ${response.status}` } = await response.json().catch(() => ({}));
  if (response.status !== 401 && response.status !== 403) throw new Error(error);
  requests.dispatchEvent(new Event("refusal"));
  throw new Refusal(error);
}

/** Repeats a request, never two at once. Returns a function that stops it. */
export function poll(resource, query, millis, onAnswer, onFailure) {
  let isStopped = false;
  async function ask() {
    if (isStopped) return;
    try {
      await get(resource, query).then(
        (answer) => isStopped || onAnswer(answer),
        (error) => isStopped || onFailure(error),
      );
    } finally {
      setTimeout(ask, millis);
    }
  }
  ask();
  return () => {
    isStopped = true;
  };
}
