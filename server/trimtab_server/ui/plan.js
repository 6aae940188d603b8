// The scheduler's dry run of a job.

import { path, post } from "./api.js";
import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { count, number, qualified } from "./format.js";
import { bullets, empty, notice, withCode } from "./parts.js";

const NAMES_SHOWN = 8;
// A plan's count, what it means, and its tone.
const EFFECTS = [
  ["Place", "to start", "good"],
  ["Canary", "to start as canary", "busy"],
  ["DestructiveUpdate", "to replace", "warn"],
  ["InPlaceUpdate", "to update in place", "busy"],
  ["Migrate", "to move", "busy"],
  ["Stop", "to stop", "bad"],
  ["Ignore", "unchanged"],
];

export function planJob(job) {
  return post(path`/job/${job.ID}/plan`, { Job: job, Diff: true }, { namespace: job.Namespace });
}

/** The plan's view, for an action that a token may be allowed without being allowed to plan. */
export async function planIfAllowed(session, job, options) {
  if (session.may("plan", job.Namespace)) return planView(await planJob(job), options);
  return empty("Your token does not allow a plan, so the placement was not tried.");
}

export function planView(plan, { diff = true } = {}) {
  const groups = Object.entries(plan.Annotations.DesiredTGUpdates);
  const evicted = (plan.Annotations.PreemptedAllocs ?? []).map(
    (alloc) => `${qualified(alloc.Namespace, alloc.Name)} on ${alloc.NodeName}`,
  );
  const moved = plan.Moves.map((move) => `${move.Name} from ${move.Source} to ${move.Destination}`);
  return [
    effectsView(
      groups.map(([name, counts]) => [
        name,
        EFFECTS.map(([key, ...rest]) => [counts[key], ...rest]),
      ]),
    ),
    plan.Why?.Groups.filter((group) => group.Reason).map(unplaced),
    evicted.length > 0 &&
      notice("bad", `It evicts ${count(evicted.length, "allocation")}:`, firstFew(evicted)),
    moved.length > 0 &&
      notice("busy", `It moves ${count(moved.length, "allocation")}:`, firstFew(moved)),
    plan.NextPeriodicLaunch &&
      h("p", `Its next run is at ${new Date(plan.NextPeriodicLaunch).toLocaleString()}.`),
    plan.Warnings && notice("warn", "Warnings:", bullets(plan.Warnings.split("\n"))),
    diff &&
      plan.Diff.Type !== "Added" &&
      (diffView(plan.Diff) || empty("The job itself does not change.")),
  ];
}

/** `groups` are [name, effects], and each effect is [allocations, what happens to them, tone]. */
export function effectsView(groups) {
  const effect = ([n, text, tone]) =>
    n > 0 && h("span.badge", { class: tone }, `${number(n)} ${text}`);
  const group = ([name, effects]) =>
    h(
      "li",
      h("span", "Group ", h("b", name)),
      effects.some(([n]) => n) ? effects.map(effect) : h("span.detail", "no allocations change"),
    );
  return h("ul.effects", groups.map(group));
}

export function firstFew(items) {
  const rest = items.length - NAMES_SHOWN;
  return bullets([
    ...items.slice(0, NAMES_SHOWN),
    ...(rest > 0 ? [`and ${number(rest)} more`] : []),
  ]);
}

function unplaced({ Group, Unplaced, Summary, Remedies }) {
  const what = Unplaced ? `${number(Unplaced)} of group ${Group}` : `Group ${Group}`;
  return notice(
    "warn",
    h("b", `${what} cannot be placed: `),
    withCode(Summary),
    bullets(Remedies.map(withCode)),
  );
}
