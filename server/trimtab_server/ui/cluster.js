// The nodes and the jobs on them, made ready for drawing as bars.

import { get } from "./api.js";
import { byName, qualified } from "./format.js";
import { severity } from "./health.js";

const COLOURS = 12; // --job-0 and on, in bars.css

const colours = new Map(); // job's key -> its number, which it keeps while the tab is open

export async function readCluster() {
  const { Jobs, Moves, Nodes } = await get("/ui/overview");
  const jobs = new Map(Jobs.map((job) => [job.Key, job]));
  for (const key of colours.keys()) if (!jobs.has(key)) colours.delete(key);
  prepareBars(Nodes ?? [], Jobs);
  return {
    seesNodes: Nodes !== null,
    nodes: (Nodes ?? []).sort(
      (a, b) => byName(a.Datacenter, b.Datacenter) || byName(a.Name, b.Name),
    ),
    jobs: Jobs.sort((a, b) => severity(a.Health) - severity(b.Health) || byName(a.label, b.label)),
    moves: Moves.map((move) => ({ ...move, job: jobs.get(move.Job) })),
  };
}

/** Gives each job its `label` and `colour`, and each node its `shares`. */
export function prepareBars(nodes, jobs) {
  assignColours(jobs);
  for (const job of jobs) job.label = qualified(job.Namespace, job.ID);
  const byKey = new Map(jobs.map((job) => [job.Key, job]));
  for (const node of nodes) {
    node.shares = node.Shares.map(([key, phase, allocations, CPU, Memory]) => ({
      job: byKey.get(key),
      phase,
      allocations,
      CPU,
      Memory,
    }));
  }
}

/** Oldest first, each job takes the colour that is least used. A run has its parent's. */
function assignColours(jobs) {
  const uses = Array(COLOURS).fill(0);
  for (const colour of colours.values()) uses[colour] += 1;
  for (const job of jobs.toSorted((a, b) => a.Key - b.Key)) {
    const owner = job.Parent || job.Key;
    if (!colours.has(owner)) {
      const colour = uses.indexOf(Math.min(...uses));
      colours.set(owner, colour);
      uses[colour] += 1;
    }
    job.colour = `var(--job-${colours.get(owner)})`;
  }
}
