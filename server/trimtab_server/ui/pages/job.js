// A job's first tab: its problems, groups, deployment, allocations, logs and events.

import { deploymentActions } from "../actions/deployment.js";
import { isParent, scaleGroup } from "../actions/job.js";
import { COLUMNS } from "../allocations.js";
import { ThrottledQuery, get, path } from "../api.js";
import { h } from "../dom.js";
import { eventsCard } from "../events.js";
import { megabytes, megahertz, number, serviceAddress, sum } from "../format.js";
import { healthCounts, problemList } from "../health.js";
import { LogCard } from "../logs.js";
import {
  ListLimit,
  action,
  badge,
  card,
  empty,
  filterBox,
  jobLink,
  link,
  meter,
  problem,
  table,
  time,
  withCode,
} from "../parts.js";
import { whyCard } from "../placement.js";
import { jobTab } from "./job-frame.js";

export const jobPage = jobTab("Overview", (page, id, namespace) => {
  const why = new ThrottledQuery(page, () => get(path`/job/${id}/why`, { namespace }));
  const shown = new ListLimit(10, page.reload);
  const runsShown = new ListLimit(20, page.reload);
  const verdictsShown = new ListLimit(10, page.draw);
  const eventsShown = new ListLimit(10, page.draw);
  const log = new LogCard(page);
  let logged = null;
  let match = "";

  const setMatch = (text) => {
    match = text;
    page.reloadSoon();
  };

  async function load() {
    why.refresh();
    const query = { namespace, match, limit: shown.limit, runs: runsShown.limit };
    return { activity: await get(path`/ui/job/${id}`, query) };
  }

  /** The health is fresh, and `why` adds the evidence, which takes longer to fetch. */
  function problemsCard({ Problems }) {
    const explained = (fresh) =>
      why.answer?.Health.Problems.find(
        (each) => each.Cause === fresh.Cause && each.Group === fresh.Group,
      ) ?? fresh;
    const subject = ({ Group }) => h("b", Group ? `Group ${Group}` : "Last run");
    const list = Problems.map((fresh) => ({
      ...fresh,
      Stderr: explained(fresh).Stderr,
      Use: explained(fresh).Use,
    }));
    return Problems.length > 0 && card("Problems", null, problemList(list, subject));
  }

  function allocationsCard({ Total, Allocations }, mayReadLogs) {
    const logButton = (alloc) => {
      const onclick = () => {
        logged = alloc;
        page.draw();
        document.querySelector(".log")?.focus();
      };
      const props = {
        "aria-label": `Logs of ${alloc.Name}`,
        "aria-pressed": String(alloc.ID === logged.ID),
      };
      return h("button.small", { ...props, onclick }, "Logs");
    };
    const columns = [...Object.values(COLUMNS), mayReadLogs && ["", logButton, "figure"]];
    const list = [table(Allocations, columns, (alloc) => alloc.ID), shown.more(Total)];
    const none = empty(match ? "No allocation matches." : "It has no allocations.");
    const filter = filterBox("Filter by name, ID or node", match, setMatch);
    return card("Allocations", filter, Total ? list : none);
  }

  function logsCard(job) {
    const planned = job.TaskGroups.find((group) => group.Name === logged.TaskGroup)?.Tasks ?? [];
    const started = logged.TaskStates && Object.keys(logged.TaskStates);
    return log.view(logged, started ?? planned.map((task) => task.Name));
  }

  function view(session, { job, health, deployment, activity }) {
    if (isParent(job)) return [problemsCard(health), runsCard(namespace, activity, runsShown)];
    // The log stays with its allocation when that leaves the table.
    const allocs = activity.Allocations;
    logged = allocs.find((alloc) => alloc.ID === logged?.ID) ?? logged ?? allocs[0];
    const mayReadLogs = session.may("read-logs", namespace);
    return [
      problemsCard(health),
      problem(why.error),
      why.answer?.Groups.map((group) => whyCard(group, verdictsShown)),
      groupsCard(page, session, job, health),
      deployment && deploymentCard(deployment, deploymentActions(page, session, deployment)),
      allocationsCard(activity, mayReadLogs),
      mayReadLogs && logged && logsCard(job),
      eventsCard(activity.Events, eventsShown),
    ];
  }

  return { load, view };
});

function groupsCard(page, session, job, { Groups }) {
  const healthOf = (group) =>
    Groups.find((each) => each.Name === group.Name) ?? { Status: "waiting" };
  const share = ({ Healthy, Complete, Wanted }) => (Healthy + Complete) / Wanted;
  const reserved = (group, field) => sum(group.Tasks, (task) => task.Resources[field]);
  const size = (group) => {
    const cores = reserved(group, "Cores");
    return `${cores ? `${cores} cores` : megahertz(reserved(group, "CPU"))} · ${megabytes(reserved(group, "MemoryMB"))}`;
  };
  const services = (group) => {
    const names = [group, ...group.Tasks]
      .flatMap((owner) => owner.Services ?? [])
      .map(({ Name }) => Name);
    // Only an agent can resolve a name that has a variable in it.
    const shown = (name) =>
      name.includes("${") ? name : link(serviceAddress(job.Namespace, name), name);
    return [...new Set(names)].map((name, i) => [i > 0 && ", ", shown(name)]);
  };
  const scale = (group) =>
    action("Scale", () => scaleGroup(page, job, group), {
      kind: "small",
      label: `Scale ${group.Name}…`,
    });
  const scalable = !job.Stop && ["service", "batch"].includes(job.Type) && !job.ParentID;
  const columns = [
    ["Group", (group) => h("b", group.Name)],
    ["Health", (group) => badge(healthOf(group).Status)],
    [
      "Allocations",
      (group) =>
        h(".progress", meter(share(healthOf(group)), "good"), healthCounts(healthOf(group))),
    ],
    ["Tasks", (group) => group.Tasks.map((task) => task.Name).join(", "), "wrap"],
    job.TaskGroups.some((group) => services(group).length) && ["Services", services, "wrap"],
    ["Each reserves", size, "figure"],
    scalable && session.may("scale", job.Namespace) && ["", scale, "figure"],
  ];
  return card(
    "Groups",
    null,
    table(job.TaskGroups, columns, (group) => group.Name),
  );
}

function deploymentCard(deployment, actions) {
  const groups = Object.entries(deployment.TaskGroups).map(([name, group]) => ({ name, ...group }));
  const canaries = (group) => {
    if (!group.DesiredCanaries) return "none";
    return group.Promoted
      ? "promoted"
      : `${group.PlacedCanaries?.length ?? 0} of ${group.DesiredCanaries}`;
  };
  const columns = [
    ["Group", (group) => group.name],
    ["Progress", (group) => meter(group.HealthyAllocs / group.DesiredTotal, "good"), "wide"],
    [
      "Healthy",
      (group) => `${number(group.HealthyAllocs)} of ${number(group.DesiredTotal)}`,
      "figure",
    ],
    ["Placed", (group) => number(group.PlacedAllocs), "figure"],
    ["Unhealthy", (group) => number(group.UnhealthyAllocs), "figure"],
    ["Canaries", canaries, "figure"],
  ];
  const tools = [
    h("span.detail", `Version ${deployment.JobVersion}: ${deployment.StatusDescription}`),
    badge(deployment.Status),
    actions,
  ];
  return card(
    "Deployment",
    tools,
    table(groups, columns, (group) => group.name),
  );
}

function runsCard(namespace, { Runs, HasMoreRuns }, shown) {
  const columns = [
    ["Run", (run) => [jobLink(namespace, run.ID), run.Cause && h("p.detail", withCode(run.Cause))]],
    ["Outcome", (run) => badge(run.Outcome)],
    ["Launched", (run) => time(run.Launched), "figure"],
    ["Ended", (run) => run.Ended > 0 && time(run.Ended), "figure"],
  ];
  const list = [table(Runs, columns, (run) => run.ID), shown.moreIf(HasMoreRuns)];
  return card("Latest runs", null, Runs.length ? list : empty("It has launched nothing yet."));
}
