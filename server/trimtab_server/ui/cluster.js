// The overview that every page starts from, made easy to look things up in.

import { indexOf, open } from "./api.js";
import { byName, qualified } from "./format.js";

const COLOURS = 12; // --job-0 and on, in bars.css

const colours = new Map(); // job's key -> its number, which it keeps while the tab is open

export async function readCluster() {
  const response = await open("/ui/overview");
  const { Region, ACL, Jobs, Moves, Nodes } = await response.json();
  const jobs = new Map(Jobs.map((job) => [job.Key, job]));
  assignColours(jobs);
  for (const job of Jobs) job.label = qualified(job.Namespace, job.ID);
  for (const node of Nodes ?? []) {
    node.shares = node.Shares.map(([key, phase, allocations, CPU, Memory]) => ({
      job: jobs.get(key),
      phase,
      allocations,
      CPU,
      Memory,
    }));
  }
  return {
    index: indexOf(response),
    region: Region,
    acl: ACL,
    seesNodes: Nodes !== null,
    nodes: (Nodes ?? []).sort(
      (a, b) => byName(a.Datacenter, b.Datacenter) || byName(a.Name, b.Name),
    ),
    jobs: Jobs.sort((a, b) => byName(a.label, b.label)),
    moves: Moves.map((move) => ({ ...move, job: jobs.get(move.Job) })),
    phases: new Map(
      Moves.flatMap((move) => [
        [move.SourceID, "leaving"],
        [move.CopyID, "arriving"],
      ]),
    ),
    findJob: (namespace, id) => Jobs.find((job) => job.Namespace === namespace && job.ID === id),
  };
}

/** Oldest first, each job takes the colour that is least used. A child has its parent's. */
function assignColours(jobs) {
  const uses = Array(COLOURS).fill(0);
  for (const [key, colour] of colours) {
    if (jobs.has(key)) uses[colour] += 1;
    else colours.delete(key);
  }
  for (const job of [...jobs.values()].sort((a, b) => a.Key - b.Key)) {
    const parent = jobs.get(job.Parent);
    if (!parent && !colours.has(job.Key)) {
      const colour = uses.indexOf(Math.min(...uses));
      colours.set(job.Key, colour);
      uses[colour] += 1;
    }
    job.colour = parent?.colour ?? `var(--job-${colours.get(job.Key)})`;
  }
}
