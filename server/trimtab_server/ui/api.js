// The server's HTTP API, and the token that goes with each request.

const ANSWER_MS = 60_000;
const QUIET_MS = 20_000;

/** The server answered, with an error. */
export class Refused extends Error {
  constructor(status, text) {
    super(text.trim() || `The server answered with status ${status}.`);
    this.status = status;
  }
}

/** Kept for this tab only, and never put in an address or a cookie. */
export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  set: (secret) => sessionStorage.setItem("token", secret),
};

/** A template tag that keeps each value within one segment: path`/job/${id}/why`. */
export function path(literals, ...values) {
  return String.raw(literals, ...values.map(encodeURIComponent));
}

/** A successful response, with its body unread. `route` starts after /v1. */
export async function open(route, query, { signal, body } = {}) {
  const response = await fetch(`/v1${route}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      ...(token.get() && { "X-Nomad-Token": token.get() }),
      ...(body && { "Content-Type": "application/json" }),
    },
    cache: "no-store",
    signal: signal ?? AbortSignal.timeout(ANSWER_MS),
  });
  if (!response.ok) throw new Refused(response.status, await response.text());
  return response;
}

export const get = async (route, query) => (await open(route, query)).json();
export const post = async (route, body, query) => (await open(route, query, { body })).json();
export const indexOf = (response) => Number(response.headers.get("X-Nomad-Index"));

export async function* textOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece; !(piece = await reader.read()).done; ) yield piece.value;
}

export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", end);
  });
}

/**
 * Wait for an event later than `index`, for the stream to break, or for QUIET_MS to pass.
 *
 * The stream is dropped at the first event and resumed after the next read. So a commit of 10,000
 * allocations costs the server one overview, and not 10,000 events that the page has no use for.
 */
export async function nextChange(index, signal) {
  const heard = new AbortController();
  const until = AbortSignal.any([signal, heard.signal]);
  const timer = setTimeout(() => heard.abort(), QUIET_MS);
  try {
    const query = { namespace: "*", index: index + 1 };
    const response = await open("/event/stream", query, { signal: until });
    if (indexOf(response) !== index) return; // also after a restore, when it may have gone back
    for await (const text of textOf(response)) if (/[^{}\s]/.test(text)) return;
  } catch {
    // The read that follows tells what is wrong.
  } finally {
    clearTimeout(timer);
    heard.abort();
  }
}

/**
 * A query that is expensive for the scheduler. It runs in the background, at most once a second
 * and for at most a tenth of the time. The last answer, or else the error, stays until the next.
 */
export class ThrottledQuery {
  #ask;
  #page;
  #wanted = false;
  #busy = false;

  constructor(page, ask) {
    this.#page = page;
    this.#ask = ask;
  }

  async refresh() {
    this.#wanted = true;
    if (this.#busy) return;
    this.#busy = true;
    while (this.#wanted && !this.#page.closed.aborted) {
      this.#wanted = false;
      const began = performance.now();
      [this.answer, this.error] = await this.#ask().then(
        (answer) => [answer, null],
        (error) => [null, error],
      );
      this.#page.draw();
      await pause(Math.max(1000, 9 * (performance.now() - began)), this.#page.closed);
    }
    this.#busy = false;
  }
}
