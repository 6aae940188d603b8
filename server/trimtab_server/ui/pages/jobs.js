// Every job, those in trouble first.

import { h } from "../dom.js";
import { count, matches, number } from "../format.js";
import {
  ListLimit,
  badge,
  empty,
  filterBox,
  heading,
  jobLink,
  jobState,
  table,
  time,
} from "../parts.js";

export function jobsPage({ draw }) {
  const shown = new ListLimit(100, draw);
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    draw();
  };
  return {
    title: "Jobs",
    view({ jobs }) {
      const found = jobs
        .filter((job) => matches(filter, `${job.label} ${job.Type} ${jobState(job)}`))
        .sort((a, b) => !a.Trouble - !b.Trouble);
      const list = [jobTable(shown.of(found)), shown.more(found.length)];
      return [
        heading(
          "Jobs",
          count(jobs.length, "job"),
          filterBox("Filter by name, type or state", filter, setFilter),
        ),
        h(
          "section.card",
          found.length ? list : empty(jobs.length ? "No job matches." : "There are no jobs."),
        ),
      ];
    },
  };
}

function jobTable(jobs) {
  const columns = [
    ["Job", (job) => [jobLink(job), job.Trouble && h("p.detail", job.Trouble)]],
    ["State", (job) => badge(jobState(job))],
    ["Type", (job) => job.Type],
    ["Running", (job) => number(job.Running), "figure"],
    ["Unplaced", (job) => number(job.Unplaced), "figure"],
    ["Priority", (job) => job.Priority, "figure"],
    ["Version", (job) => job.Version, "figure"],
    ["Submitted", (job) => time(job.SubmitTime), "figure"],
  ];
  return table(jobs, columns, (job) => job.Key);
}
