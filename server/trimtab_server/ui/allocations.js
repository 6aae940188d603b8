// Allocations, as the /v1/ui routes give them.

import { h } from "./dom.js";
import { allocationAddress, qualified, sum } from "./format.js";
import { badge, nodeLink, shortId, time, withCode } from "./parts.js";

export const isLive = (alloc) => ["pending", "running"].includes(alloc.ClientStatus);

export function allocationState(alloc) {
  const canary = isLive(alloc) && alloc.DeploymentStatus?.Canary;
  return [badge(alloc.Health), alloc.Phase && badge(alloc.Phase), canary && badge("canary")];
}

/** `mark` comes before the name. */
export function allocationName(alloc, mark) {
  const name = h("span", qualified(alloc.Namespace, alloc.Name));
  const why = alloc.Cause || alloc.DesiredDescription;
  return [
    h("a.job-link", { href: allocationAddress(alloc.ID) }, mark, name),
    why && h("p.detail", withCode(why)),
  ];
}

const restarts = (alloc) => sum(Object.values(alloc.TaskStates ?? {}), (task) => task.Restarts);

export const COLUMNS = {
  name: ["Name", (alloc) => allocationName(alloc)],
  id: ["ID", (alloc) => shortId(alloc.ID)],
  state: ["State", allocationState],
  node: ["Node", (alloc) => nodeLink(alloc.NodeID, alloc.NodeName)],
  version: ["Version", (alloc) => alloc.JobVersion, "figure"],
  restarts: ["Restarts", restarts, "figure"],
  created: ["Created", (alloc) => time(alloc.CreateTime), "figure"],
};
