// One job: its placement failures, its deployment, allocations, logs and events.

import { ThrottledQuery, get, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, jobAddress, nodeAddress, number, qualified } from "../format.js";
import { Log } from "../logs.js";
import {
  ListLimit,
  allocationState,
  badge,
  card,
  choice,
  confirm,
  empty,
  filterBox,
  heading,
  jobState,
  meter,
  problem,
  stat,
  swatch,
  table,
  time,
} from "../parts.js";

const NAMES_SHOWN = 4;
const LAUNCHES_SHOWN = 20;

/** An allocation's address leads to its job, narrowed to it. */
export function allocationPage({ go, closed }, id) {
  return {
    title: "Allocation",
    async load() {
      const alloc = await get(path`/allocation/${id}`);
      const address = `${jobAddress(alloc.Namespace, alloc.JobID)}?${new URLSearchParams({ match: id })}`;
      if (!closed.aborted) go(address, { replace: true });
    },
    view: () => null,
  };
}

export function jobPage(page, id, namespace = "default") {
  const read = (route, query) => get(route, { namespace, ...query });
  const why = new ThrottledQuery(page, () => read(path`/job/${id}/why`));
  const shown = new ListLimit(10, page.reload);
  const verdictsShown = new ListLimit(10, page.draw);
  const eventsShown = new ListLimit(10, page.draw);
  const log = new Log(page.closed);
  const logged = { alloc: null, task: "", type: "stdout" };
  let match = new URLSearchParams(location.search).get("match") ?? "";

  const setLogged = (change) => {
    Object.assign(logged, change);
    page.draw();
  };
  const setMatch = (text) => {
    match = text;
    page.reload();
  };

  async function load() {
    const [job, summary, deployment, activity] = await Promise.all([
      read(path`/job/${id}`),
      read(path`/job/${id}/summary`),
      read(path`/job/${id}/deployment`),
      read(path`/ui/job/${id}`, { match, limit: shown.limit }),
    ]);
    const launcher = job.Periodic || (job.ParameterizedJob && !job.Dispatched);
    const newest = { prefix: `${id}/`, reverse: true, per_page: LAUNCHES_SHOWN };
    const launches =
      launcher && (await read("/jobs", newest)).filter((child) => child.ParentID === id);
    if (!launcher) why.refresh();
    return { job, summary, deployment, activity, launches };
  }

  function allocationsCard(cluster, { Total, Allocations }) {
    const showLog = (alloc) => () => {
      setLogged({ alloc });
      document.querySelector(".log").focus();
    };
    const logButton = (alloc) => {
      const props = {
        "aria-label": `Logs of ${alloc.Name}`,
        "aria-pressed": String(alloc.ID === logged.alloc.ID),
      };
      return h("button.small", { ...props, onclick: showLog(alloc) }, "Logs");
    };
    const restarts = (alloc) =>
      Object.values(alloc.TaskStates ?? {}).reduce((n, task) => n + task.Restarts, 0);
    const columns = [
      [
        "Name",
        (alloc) => [
          alloc.Name,
          alloc.DesiredDescription && h("p.detail", alloc.DesiredDescription),
        ],
      ],
      ["ID", (alloc) => h("code", { title: alloc.ID }, alloc.ID.slice(0, 8))],
      ["State", (alloc) => allocationState(alloc, cluster)],
      ["Node", (alloc) => h("a", { href: nodeAddress(alloc.NodeID) }, alloc.NodeName)],
      ["Version", (alloc) => alloc.JobVersion, "figure"],
      ["Restarts", restarts, "figure"],
      ["Created", (alloc) => time(alloc.CreateTime), "figure"],
      ["", logButton, "figure"],
    ];
    const list = [table(Allocations, columns, (alloc) => alloc.ID), shown.more(Total)];
    const none = empty(match ? "No allocation matches." : "It has no allocations.");
    return card(
      "Allocations",
      filterBox("Filter by name, node or state", match, setMatch),
      Total ? list : none,
    );
  }

  function logsCard(job) {
    const { alloc, type } = logged;
    const planned = job.TaskGroups.find((group) => group.Name === alloc.TaskGroup)?.Tasks ?? [];
    const tasks = alloc.TaskStates
      ? Object.keys(alloc.TaskStates)
      : planned.map((task) => task.Name);
    const task = tasks.includes(logged.task) ? logged.task : tasks[0];
    const tools = [
      h("span.detail", `${alloc.Name} on ${alloc.NodeName}`),
      tasks.length > 1 && choice("Task", tasks, task, (task) => setLogged({ task })),
      choice("Stream", ["stdout", "stderr"], type, (type) => setLogged({ type })),
    ];
    return card(
      "Logs",
      tools,
      task ? log.view(alloc.ID, task, type) : empty("No task has started."),
    );
  }

  function view(cluster, { job, summary, deployment, activity, launches }) {
    const line = cluster.findJob(namespace, id);
    // The log stays with its allocation when that leaves the table.
    const allocs = activity.Allocations;
    logged.alloc =
      allocs.find((alloc) => alloc.ID === logged.alloc?.ID) ?? logged.alloc ?? allocs[0];
    const top = heading(
      [swatch(line), id, badge(line ? jobState(line) : job.Status)],
      [
        `${job.Type} job in namespace ${namespace} · priority ${job.Priority} · version ${job.Version}, submitted `,
        time(job.SubmitTime),
      ],
    );
    if (launches) return [top, launchesCard(launches)];
    return [
      top,
      h(
        "dl.stats",
        job.TaskGroups.map((group) => groupStat(job, group, summary.Summary[group.Name])),
      ),
      problem(why.error),
      why.answer?.Groups.map((group) => whyCard(group, verdictsShown)),
      deployment && deploymentCard(deployment, page.reload),
      allocationsCard(cluster, activity),
      logged.alloc && logsCard(job),
      activity.Events.length > 0 && eventsCard(activity.Events, eventsShown),
    ];
  }

  return { title: qualified(namespace, id), load, view };
}

function groupStat(job, group, counts = {}) {
  const { Running = 0, Starting = 0, Queued = 0 } = counts;
  const wanted = job.Type === "service" && !job.Stop ? group.Count : Running + Starting + Queued;
  const words = {
    Starting: "starting",
    Queued: "unplaced",
    Unknown: "unknown",
    Failed: "failed",
    Lost: "lost",
    Complete: "complete",
  };
  const others = Object.entries(words)
    .filter(([key]) => counts[key])
    .map(([key, word]) => `${number(counts[key])} ${word}`);
  const value = [
    number(Running),
    h("small", ` running, ${number(wanted)} wanted`),
    meter(Running / wanted, "good"),
  ];
  return stat(
    `Group ${group.Name}`,
    value,
    others.join(" · ") || count(group.Tasks.length, "task"),
  );
}

function whyCard(group, shown) {
  const waits = group.Reason !== "";
  if (!waits && !group.Notes.length) return null;
  const names = ({ Nodes }) => {
    const rest = Nodes.length - NAMES_SHOWN;
    return Nodes.slice(0, NAMES_SHOWN).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
  };
  const columns = [
    ["Nodes", names],
    ["What rules them out", (verdict) => verdict.Detail, "wide"],
  ];
  const points = (title, items) =>
    items.length > 0 &&
    h(
      ".points",
      waits && h("h3", title),
      h(
        "ul",
        items.map((item) => h("li", item)),
      ),
    );
  return card(
    waits ? `Why group ${group.Group} is not placed` : `Notes on group ${group.Group}`,
    h("span.detail", `${number(group.Placed)} of ${number(group.Wanted)} placed`),
    waits && h("p.notice.warn", group.Summary),
    points("What would help", group.Remedies),
    points("Notes", group.Notes),
    waits &&
      group.Nodes.length > 0 && [
        table(shown.of(group.Nodes), columns),
        shown.more(group.Nodes.length),
      ],
  );
}

function deploymentCard(deployment, reload) {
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
  const promote = () =>
    confirm({
      title: `Promote version ${deployment.JobVersion}?`,
      body: h("p", "The remaining allocations are replaced with the canaries' version."),
      verb: "Promote",
      act: () => post(path`/deployment/promote/${deployment.ID}`, { All: true }).then(reload),
    });
  const waits =
    deployment.Status === "running" && groups.some((g) => g.DesiredCanaries && !g.Promoted);
  const tools = [
    h("span.detail", `Version ${deployment.JobVersion}: ${deployment.StatusDescription}`),
    badge(deployment.Status),
    waits && h("button.primary", { onclick: promote }, "Promote…"),
  ];
  return card(
    "Deployment",
    tools,
    table(groups, columns, (group) => group.name),
  );
}

function eventsCard(events, shown) {
  const columns = [
    ["When", (event) => time(event.Time)],
    ["Allocation", (event) => event.Allocation],
    ["Task", (event) => event.Task],
    ["Event", (event) => h("span", { class: event.Failed && "failed" }, event.Type)],
    ["Message", (event) => event.Message, "wide"],
  ];
  return card("Events", null, table(shown.of(events), columns), shown.more(events.length));
}

function launchesCard(launches) {
  const columns = [
    ["Job", (child) => h("a", { href: jobAddress(child.Namespace, child.ID) }, child.ID)],
    ["State", (child) => badge(child.Status)],
    ["Launched", (child) => time(child.SubmitTime), "figure"],
  ];
  const list = table(launches, columns, (child) => child.ID);
  return card(
    "Latest launches",
    null,
    launches.length ? list : empty("It has launched nothing yet."),
  );
}
