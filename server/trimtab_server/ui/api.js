// The server's HTTP API, and the token that goes with each request.

const ANSWER_MS = 60_000;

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
export async function open(route, query, { signal, body, method } = {}) {
  const response = await fetch(`/v1${route}?${new URLSearchParams(query)}`, {
    method: method ?? (body ? "POST" : "GET"),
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
export const remove = (route, query) => open(route, query, { method: "DELETE" });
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

/** For `catch`: a refusal with this status becomes null. */
export const nullOn = (status) => (error) => {
  if (error.status !== status) throw error;
  return null;
};

/**
 * A query that is slow or expensive. It runs in the background, at most once a second and for at
 * most a tenth of the time. Its last answer stays until the next, or until the server refuses.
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
        (error) => [error.status < 500 ? null : this.answer, error],
      );
      this.#page.draw();
      await pause(Math.max(1000, 9 * (performance.now() - began)), this.#page.closed);
    }
    this.#busy = false;
  }
}
