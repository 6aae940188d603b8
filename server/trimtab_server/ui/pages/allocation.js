// One allocation: its tasks, checks, logs, use and events.

import { rescheduleAllocation, restartAllocation } from "../actions/restart.js";
import { allocationState, isLive } from "../allocations.js";
import { ThrottledQuery, get, path } from "../api.js";
import { USE_REFRESH_MS, UseCharts } from "../chart.js";
import { checkOutput, checkState, readChecks } from "../checks.js";
import { h } from "../dom.js";
import { eventsCard } from "../events.js";
import { allocationAddress, dateOf, jobAddress, serviceAddress } from "../format.js";
import { LogCard } from "../logs.js";
import {
  ListLimit,
  action,
  badge,
  card,
  heading,
  link,
  nodeLink,
  notice,
  problem,
  table,
  tabs,
  time,
  withCode,
} from "../parts.js";

export const readAllocation = (id) => get(path`/ui/allocation/${id}`);

/** What the allocation's tabs share. */
export function allocationTop(page, session, alloc, tab) {
  const may = (name) => session.may(name, alloc.Namespace);
  const wanted = alloc.DesiredStatus === "run" && !alloc.NextAllocation;
  const address = allocationAddress(alloc.ID);
  const detail = [
    `Version ${alloc.JobVersion} of `,
    link(jobAddress(alloc.Namespace, alloc.JobID), alloc.JobID),
    " on ",
    nodeLink(alloc.NodeID, alloc.NodeName),
    " · created ",
    time(alloc.CreateTime),
    alloc.PreviousAllocation && [
      " · ",
      link(allocationAddress(alloc.PreviousAllocation), "previous"),
    ],
    alloc.NextAllocation && [" · ", link(allocationAddress(alloc.NextAllocation), "replacement")],
    " · ",
    h("code", alloc.ID),
  ];
  return [
    heading(
      [alloc.Name, allocationState(alloc)],
      detail,
      wanted &&
        isLive(alloc) &&
        may("restart") &&
        action("Restart", () => restartAllocation(page, alloc)),
      wanted &&
        alloc.ClientStatus !== "complete" &&
        may("reschedule") &&
        action("Reschedule", () => rescheduleAllocation(page, alloc)),
    ),
    may("read-files") && tabs({ Overview: address, Files: `${address}/fs` }, tab),
  ];
}

export function allocationPage(page, id) {
  const checks = new ThrottledQuery(page, () => readChecks(id));
  const charts = new UseCharts(page);
  const log = new LogCard(page);
  const eventsShown = new ListLimit(10, page.draw);

  function view(session, { alloc, use }) {
    const tone = ["waiting", "unknown"].includes(alloc.Health) ? "warn" : "bad";
    const runs = alloc.ClientStatus === "running";
    return [
      allocationTop(page, session, alloc, "Overview"),
      alloc.Cause && notice(tone, withCode(alloc.Cause)),
      alloc.DesiredStatus !== "run" &&
        notice("busy", `It was stopped: ${alloc.DesiredDescription}`),
      tasksCard(alloc),
      runs && checks.error && card("Checks", null, problem(checks.error)),
      runs && !checks.error && checks.answer?.length > 0 && checksCard(alloc, checks.answer),
      session.may("read-logs", alloc.Namespace) && log.view(alloc, alloc.Tasks),
      card(
        "Use",
        h("span.detail", "Peak memory and mean CPU in each 5 minutes"),
        charts.view(alloc.Name, use),
      ),
      eventsCard(eventsOf(alloc), eventsShown),
    ];
  }

  return {
    title: "Allocation",
    refreshMs: USE_REFRESH_MS,
    async load() {
      const [alloc, use] = await Promise.all([
        readAllocation(id),
        get(path`/allocation/${id}/use`),
      ]);
      if (alloc.ClientStatus === "running") checks.refresh();
      this.title = alloc.Name;
      return { alloc, use };
    },
    view,
  };
}

function tasksCard({ Tasks, TaskStates }) {
  const tasks = Tasks.map((name) => ({
    name,
    State: "pending",
    Restarts: 0,
    ...TaskStates?.[name],
  }));
  const lastEvent = ({ Events }) =>
    Events?.length > 0 && `${Events.at(-1).Type}: ${Events.at(-1).DisplayMessage}`;
  const columns = [
    ["Task", (task) => h("b", task.name)],
    ["State", (task) => badge(task.Failed ? "failed" : task.State)],
    ["Last event", lastEvent, "wide"],
    ["Restarts", (task) => task.Restarts, "figure"],
    ["Started", ({ StartedAt }) => StartedAt && dateOf(StartedAt) > 0 && time(StartedAt), "figure"],
  ];
  return card(
    "Tasks",
    null,
    table(tasks, columns, (task) => task.name),
  );
}

function checksCard(alloc, checks) {
  const columns = [
    ["Service", (check) => link(serviceAddress(alloc.Namespace, check.Service), check.Service)],
    ["Check", (check) => check.Check],
    ["State", checkState],
    ["Result", checkOutput, "wide"],
  ];
  return card(
    "Checks",
    null,
    table(checks, columns, (check) => check.ID),
  );
}

function eventsOf({ TaskStates }) {
  const events = Object.entries(TaskStates ?? {}).flatMap(([Task, { Events }]) =>
    (Events ?? []).map(({ Time, Type, DisplayMessage, FailsTask }) => ({
      Time,
      Task,
      Type,
      Message: DisplayMessage,
      Failed: FailsTask,
    })),
  );
  return events.sort((a, b) => b.Time - a.Time);
}
