// What the token allows, and when the cluster has changed.

import { indexOf, open } from "./api.js";

const QUIET_MS = 20_000;

export async function readSession() {
  const response = await open("/ui/session");
  const { Region, ACL, TokenName, Actions, Namespaces } = await response.json();
  const byNamespace = new Map(Object.entries(Namespaces));
  const may = (action, namespace) =>
    (namespace ? (byNamespace.get(namespace) ?? []) : Actions).includes(action);
  const namespacesFor = (action) => [...byNamespace.keys()].filter((name) => may(action, name));
  return {
    index: indexOf(response),
    region: Region,
    acl: ACL,
    tokenName: TokenName,
    may,
    namespacesFor,
    maySomewhere: (action) => may(action) || namespacesFor(action).length > 0,
  };
}

/** Waits for a change after `index`, for the connection to break, or for `ms` to pass. */
export async function nextChange(index, signal, ms = QUIET_MS) {
  const until = AbortSignal.any([signal, AbortSignal.timeout(2 * ms)]);
  try {
    await (await open("/ui/session", { index, wait: `${ms}ms` }, { signal: until })).text();
  } catch {
    // The read that follows tells what is wrong.
  }
}
