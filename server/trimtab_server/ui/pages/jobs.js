// Every job, the least healthy first. The server filters and sorts them.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, number, sum } from "../format.js";
import { healthCounts } from "../health.js";
import {
  ListLimit,
  badge,
  choice,
  empty,
  filterBox,
  heading,
  jobLink,
  table,
  time,
  withCode,
} from "../parts.js";
import { mayEdit } from "./job-frame.js";

const COLUMNS = [
  [
    "Job",
    (job) => [
      jobLink(job.Namespace, job.ID),
      job.Health.Cause && h("p.detail", withCode(job.Health.Cause)),
    ],
  ],
  ["Health", (job) => badge(job.Health.Status)],
  ["Allocations", (job) => healthCounts(job.Health)],
  ["Type", (job) => job.Kind],
  ["Priority", (job) => job.Priority, "figure minor"],
  ["Version", (job) => job.Version, "figure minor"],
  ["Submitted", (job) => time(job.SubmitTime), "figure"],
];

export function jobsPage(page) {
  const shown = new ListLimit(50, page.reload);
  const query = { namespace: "*", match: "", health: "" };
  const setMatch = (text) => {
    query.match = text;
    page.reloadSoon();
  };
  const setHealth = (status) => {
    query.health = status;
    page.reload();
  };

  function view(session, { Jobs, Total, Counts }) {
    const all = sum(Object.values(Counts), (n) => n);
    const statuses = new Set(["", ...Object.keys(Counts), query.health]);
    const text = (status) => (status ? `${number(Counts[status] ?? 0)} ${status}` : "All");
    const mayRun = session.namespacesFor("run").some((namespace) => mayEdit(session, namespace));
    const list = [table(Jobs, COLUMNS, (job) => `${job.Namespace}/${job.ID}`), shown.more(Total)];
    return [
      heading(
        "Jobs",
        count(all, query.match ? "matching job" : "job"),
        mayRun && h("a.button.primary", { href: "/ui/run" }, "Run a job"),
      ),
      h(
        "section.card",
        h(
          ".card-top",
          choice("Health", [...statuses], query.health, setHealth, text),
          filterBox("Filter by name, type or health", query.match, setMatch),
        ),
        Total
          ? list
          : empty(query.match || query.health ? "No job matches." : "There are no jobs."),
      ),
    ];
  }

  return { title: "Jobs", load: () => get("/ui/jobs", { ...query, limit: shown.limit }), view };
}
