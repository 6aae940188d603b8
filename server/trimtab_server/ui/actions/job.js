// Stopping, starting, scaling and reverting a job. Each preview reads the job anew, and the change
// is refused if the job is then no longer what was previewed.

import { get, nullOn, path, post, remove } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { count, qualified } from "../format.js";
import { empty } from "../parts.js";
import { effectsView, planIfAllowed, planView } from "../plan.js";

export const nameOf = (job) => qualified(job.Namespace, job.ID);
export const isParent = (job) => Boolean(job.Periodic || (job.ParameterizedJob && !job.Dispatched));
export const readAgain = (job) => get(path`/job/${job.ID}`, { namespace: job.Namespace });

export function readSource(job, version = job.Version) {
  return get(path`/job/${job.ID}/submission`, { namespace: job.Namespace, version }).catch(
    nullOn(404),
  );
}

export function stopJob(page, job) {
  const namespace = job.Namespace;
  const stopped = ([name, { Running, Starting, Unknown }]) => [
    name,
    [[Running + Starting + Unknown, "to stop", "bad"]],
  ];
  confirm({
    title: `Stop ${nameOf(job)}?`,
    body: h("p", "Its versions and its claims on storage are kept, so it can be started again."),
    async preview() {
      const { Summary, Children } = await get(path`/job/${job.ID}/summary`, { namespace });
      if (!isParent(job)) return { view: effectsView(Object.entries(Summary).map(stopped)) };
      const runs = count(Children.Pending + Children.Running, "unfinished run");
      return { view: h("p", `It launches no more runs. Its ${runs} will go on.`) };
    },
    verb: "Stop",
    danger: true,
    act: () => remove(path`/job/${job.ID}`, { namespace }).then(page.reload),
  });
}

export function startJob(page, session, job) {
  confirm({
    title: `Start ${nameOf(job)}?`,
    async preview() {
      const started = { ...(await readAgain(job)), Stop: false };
      return { started, view: await planIfAllowed(session, started, { diff: false }) };
    },
    verb: "Start",
    act: async (_, { started }) => {
      await runJob(started, await readSource(started), started.JobModifyIndex);
      page.reload();
    },
  });
}

/** Registers the job, unless its modify index is no longer `index`. A new job's is 0. */
export function runJob(job, submission, index) {
  const body = { Job: job, Submission: submission, EnforceIndex: true, JobModifyIndex: index };
  return post("/jobs", body, { namespace: job.Namespace });
}

export function scaleGroup(page, job, group) {
  const { Min = 0, Max } = group.Scaling ?? {};
  const field = {
    type: "number",
    name: "count",
    value: group.Count,
    min: Min,
    max: Max,
    required: true,
  };
  confirm({
    title: `Scale group ${group.Name} of ${nameOf(job)}?`,
    body: [
      h("label", "Count", h("input", field)),
      group.Scaling &&
        empty(
          `Its scaling block allows ${Min} to ${Max}. An autoscaler may change the count again.`,
        ),
      h("label", "Reason (optional)", h("input", { name: "reason", autocomplete: "off" })),
    ],
    async preview(fields) {
      const query = {
        namespace: job.Namespace,
        group: group.Name,
        count: Number(fields.get("count")),
      };
      const plan = await get(path`/ui/scale-plan/${job.ID}`, query);
      const change = h("p", `The count goes from ${plan.PreviousCount} to ${query.count}.`);
      return { index: plan.JobModifyIndex, view: [change, planView(plan, { diff: false })] };
    },
    verb: "Scale",
    act(fields, { index }) {
      const body = {
        Target: { Group: group.Name },
        Count: Number(fields.get("count")),
        Message: fields.get("reason"),
        JobModifyIndex: index,
      };
      return post(path`/job/${job.ID}/scale`, body, { namespace: job.Namespace }).then(page.reload);
    },
  });
}

export function revertJob(page, session, version) {
  confirm({
    title: `Revert ${nameOf(version)} to version ${version.Version}?`,
    body: h("p", "A copy of that version becomes the newest, and is deployed like any other."),
    wide: true,
    async preview() {
      const { Version } = await readAgain(version);
      return { prior: Version, view: await planIfAllowed(session, { ...version, Stop: false }) };
    },
    verb: "Revert",
    act(_, { prior }) {
      const body = { JobVersion: version.Version, EnforcePriorVersion: prior };
      return post(path`/job/${version.ID}/revert`, body, { namespace: version.Namespace }).then(
        page.reload,
      );
    },
  });
}
