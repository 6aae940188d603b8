// The latest results of an allocation's checks, which only its agent has.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { byName } from "./format.js";
import { badge } from "./parts.js";

const WORDS = { success: "passing", failure: "failing", pending: "pending" };

export async function readChecks(allocId) {
  const checks = Object.values(await get(path`/allocation/${allocId}/checks`));
  return checks.sort((a, b) => byName(a.Service, b.Service) || byName(a.Check, b.Check));
}

export const checkState = (check) => badge(WORDS[check.Status]);

export function checkOutput({ Status, StatusCode, Output }) {
  const status = StatusCode > 0 && h("span.detail", `status ${StatusCode}`);
  if (Status === "failure") return [status, Output && h("pre.evidence", Output)];
  return status || h("span.detail", Output);
}
