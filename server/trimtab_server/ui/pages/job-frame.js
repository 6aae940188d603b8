// What all of a job's tabs share: its name, its health and its actions.

import { isActive } from "../actions/deployment.js";
import { isParent, startJob, stopJob } from "../actions/job.js";
import { dispatchJob, launchJob } from "../actions/launch.js";
import { restartJob } from "../actions/restart.js";
import { get, path } from "../api.js";
import { h } from "../dom.js";
import { jobAddress, qualified } from "../format.js";
import { healthCounts } from "../health.js";
import { action, badge, heading, link, tabs, time } from "../parts.js";

const TABS = {
  Overview: "",
  Use: "use",
  Source: "definition",
  Versions: "versions",
  History: "history",
};

export const mayEdit = (session, namespace) =>
  ["parse", "plan", "run"].every((name) => session.may(name, namespace));

/**
 * Makes a page from one tab's `make(page, id, namespace)`, which returns `{ load, view }`. Its view
 * gets `{ job, health, deployment }` beside what it has loaded itself.
 */
export function jobTab(name, make) {
  return (page, id, namespace = "default") => {
    const tab = make(page, id, namespace);
    const addresses = Object.entries(TABS).map(([text, end]) => [
      text,
      jobAddress(namespace, id, end),
    ]);
    return {
      title: qualified(namespace, id),
      refreshMs: tab.refreshMs,
      async load(session) {
        const [job, health, deployment, own] = await Promise.all([
          get(path`/job/${id}`, { namespace }),
          get(path`/job/${id}/health`, { namespace }),
          get(path`/job/${id}/deployment`, { namespace }),
          tab.load(session),
        ]);
        return { job, health, deployment, ...own };
      },
      view: (session, loaded) => [
        heading([id, badge(loaded.health.Status)], detail(loaded), actions(page, session, loaded)),
        tabs(Object.fromEntries(addresses), name),
        tab.view(session, loaded),
      ],
    };
  };
}

function detail({ job, health }) {
  const counts = healthCounts(health);
  const schedule = job.Periodic && (job.Periodic.Specs?.join(", ") || job.Periodic.Spec);
  return [
    counts && `${counts} · `,
    job.ParentID
      ? ["a run of ", link(jobAddress(job.Namespace, job.ParentID), job.ParentID)]
      : `${job.Type} job`,
    ` in namespace ${job.Namespace}`,
    schedule && [" · runs at ", h("code", schedule)],
    ` · priority ${job.Priority} · version ${job.Version}, submitted `,
    time(job.SubmitTime),
  ];
}

function actions(page, session, { job, deployment }) {
  const may = (name) => session.may(name, job.Namespace);
  const edit =
    !job.ParentID &&
    mayEdit(session, job.Namespace) &&
    h("a.button", { href: jobAddress(job.Namespace, job.ID, "edit") }, "Edit");
  if (job.Stop) {
    const start = () => startJob(page, session, job);
    return [
      edit,
      may("run") && !job.ParentID && action("Start", start, { kind: "primary", key: "stop" }),
    ];
  }
  const takesDispatch = job.ParameterizedJob && !job.Dispatched;
  const restartable = job.Status === "running" && !isParent(job) && !isActive(deployment);
  return [
    edit,
    restartable && may("restart") && action("Restart", () => restartJob(page, job)),
    may("stop") && action("Stop", () => stopJob(page, job), { key: "stop" }),
    takesDispatch &&
      may("dispatch") &&
      action("Dispatch", () => dispatchJob(page, session, job), { kind: "primary" }),
    job.Periodic &&
      !takesDispatch &&
      may("launch") &&
      action("Run now", () => launchJob(page, session, job), { kind: "primary" }),
  ];
}
