// Draining a node, and setting whether it takes new work.

import { get, path, post } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { count, qualified } from "../format.js";
import { action, notice } from "../parts.js";
import { firstFew } from "../plan.js";

const MINUTE = 60e9;
const DEADLINES = {
  "1 hour": 60 * MINUTE,
  "10 minutes": 10 * MINUTE,
  "No deadline": 0,
  "Stop everything now": -1,
};

const readPlan = async (node) => (await get(path`/node/${node.ID}/drain/plan`)).Allocations;

export function nodeActions(page, session, node) {
  const change = (what, body) => post(path`/node/${node.ID}/${what}`, body).then(page.reload);
  if (node.Drain) {
    return (
      session.may("drain") &&
      action("Stop draining", () => stopDrain(node, change), { key: "drain" })
    );
  }
  const other = node.SchedulingEligibility === "eligible" ? "ineligible" : "eligible";
  return [
    session.may("eligibility") &&
      action(`Make ${other}`, () => setEligibility(node, other, change), { key: "eligibility" }),
    session.may("drain") && action("Drain", () => drain(session, node, change), { key: "drain" }),
  ];
}

function setEligibility(node, eligibility, change) {
  confirm({
    title: `Make ${node.Name} ${eligibility}?`,
    async preview() {
      const allocs = count((await readPlan(node)).length, "allocation");
      const later =
        eligibility === "eligible" ? "can be placed on it again" : "are not placed on it";
      return { view: h("p", `It keeps its ${allocs}, and new ones ${later}.`) };
    },
    verb: `Make ${eligibility}`,
    act: () => change("eligibility", { Eligibility: eligibility }),
  });
}

function stopDrain(node, change) {
  confirm({
    title: `Stop draining ${node.Name}?`,
    body: h("p", "Allocations that have not moved stay, and the node becomes eligible again."),
    verb: "Stop draining",
    act: () => change("drain", { MarkEligible: true }),
  });
}

function drain(session, node, change) {
  const deadlines = Object.entries(DEADLINES).map(([text, value]) => h("option", { value }, text));
  confirm({
    title: `Drain ${node.Name}?`,
    body: [
      h(
        "p",
        "Its allocations move to other nodes, and it becomes ineligible. Any that remain at the deadline are stopped.",
      ),
      h("label", "Deadline", h("select", { name: "deadline" }, deadlines)),
      h(
        "label.check",
        h("input", { type: "checkbox", name: "system" }),
        "Leave system jobs running",
      ),
    ],
    async preview() {
      const [allocs, claims] = await Promise.all([readPlan(node), readClaims(session, node)]);
      return { view: drainPreview(allocs, claims) };
    },
    verb: "Drain",
    danger: true,
    act: (fields) =>
      change("drain", {
        DrainSpec: {
          Deadline: Number(fields.get("deadline")),
          IgnoreSystemJobs: fields.has("system"),
        },
      }),
  });
}

function readClaims(session, node) {
  const query = { namespace: "*", filter: `NodeID == ${JSON.stringify(node.ID)}` };
  return session.maySomewhere("read-claims") ? get("/volumes/claims", query) : [];
}

function drainPreview(allocs, claims) {
  const name = (alloc) => qualified(alloc.Namespace, alloc.Name);
  const staying = allocs.filter((alloc) => alloc.Stays);
  const line = (alloc) =>
    name(alloc) + (alloc.Restarts.length ? `, which restarts ${alloc.Restarts.join(", ")}` : "");
  const outage = (alloc) =>
    notice(
      "warn",
      `Moving ${name(alloc)} leaves ${alloc.Outages.join(", ")} with nothing serving for a time.`,
    );
  const data = (claim) =>
    `${qualified(claim.Namespace, claim.JobID)}.${claim.TaskGroupName}[${claim.AllocIndex}]: ${claim.Data}`;
  return [
    h("p", allocs.length ? `It runs ${count(allocs.length, "allocation")}:` : "It runs nothing."),
    firstFew(allocs.map(line)),
    staying.length > 0 &&
      notice(
        "warn",
        "The drain waits for work that cannot move:",
        firstFew(staying.map((alloc) => `${name(alloc)}: ${alloc.Stays}`)),
      ),
    allocs.filter((alloc) => !alloc.Stays && alloc.Outages.length).map(outage),
    claims.length > 0 &&
      notice(
        "warn",
        "It holds data. A disk moves with its allocation; the drain waits for one that writes to a volume.",
        firstFew(claims.map(data)),
      ),
  ];
}
