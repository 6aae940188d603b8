// Measured use against what is reserved, with advice: of the cluster, and of one job.

import { isParent } from "../actions/job.js";
import { ThrottledQuery, get, path } from "../api.js";
import { AMOUNT } from "../bars.js";
import { FIELDS, USE_REFRESH_MS, UseCharts } from "../chart.js";
import { h } from "../dom.js";
import {
  count,
  jobAddress,
  megabytes,
  megahertz,
  number,
  percent,
  qualified,
  sum,
} from "../format.js";
import {
  ListLimit,
  arrow,
  badge,
  card,
  choice,
  empty,
  heading,
  meter,
  nodeLink,
  problem,
  stat,
  table,
  time,
} from "../parts.js";
import { jobTab } from "./job-frame.js";


const useLink = ({ Namespace, JobID }) =>
  h("a.job-link", { href: jobAddress(Namespace, JobID, "use") }, qualified(Namespace, JobID));

export function usePage(page) {
  // Each of these reads the whole cluster.
  const groups = new ThrottledQuery(page, () => get("/use/jobs", { namespace: "*" }));
  const nodes = new ThrottledQuery(page, () => get("/use/nodes"));
  const advice = new ThrottledQuery(page, () => get("/use/recommendations", { namespace: "*" }));
  const [groupsShown, nodesShown, adviceShown] = [10, 10, 10].map(
    (n) => new ListLimit(n, page.draw),
  );
  let resource = "Memory";
  const setResource = (chosen) => {
    resource = chosen;
    page.draw();
  };

  const whenRead = (title, query, view) =>
    card(
      title,
      null,
      query.answer ? view(query.answer) : problem(query.error) || empty("Loading…"),
    );

  function gauge(used, total) {
    if (used === null) return h("span.detail", "unknown");
    return h(".progress", meter(used / total, used > total && "bad"), percent(used / total || 0));
  }

  function groupsView(rows) {
    const [field, amount] = [FIELDS[resource], AMOUNT[resource]];
    const columns = [
      ["Job", (row) => [useLink(row), h("span.detail", ` ${row.Group}`)], "wrap"],
      ["Used", (row) => row[field] !== null && amount(row[field]), "figure"],
      ["Of reserved", (row) => gauge(row[field], row[`Reserved${field}`])],
    ];
    const sorted = rows.toSorted((a, b) => (b[field] ?? -1) - (a[field] ?? -1));
    if (!rows.length) return empty("Nothing runs.");
    return [table(groupsShown.of(sorted), columns), groupsShown.more(rows.length)];
  }

  function nodesView(rows) {
    const field = FIELDS[resource];
    const share = (row) => (row[field] ?? -1) / row[`Capacity${field}`];
    const columns = [
      ["Node", (row) => [nodeLink(row.ID, row.Name), " ", row.Hot && badge("hot")], "wrap"],
      ["Reserved", (row) => percent(row[`Reserved${field}`] / row[`Capacity${field}`]), "figure"],
      ["Used", (row) => gauge(row[field], row[`Capacity${field}`])],
    ];
    const sorted = rows.toSorted((a, b) => b.Hot - a.Hot || share(b) - share(a));
    if (!rows.length) return empty("No node is ready.");
    return [table(nodesShown.of(sorted), columns), nodesShown.more(rows.length)];
  }

  function adviceView({ Tasks, SavedCPU, SavedMemoryMB }) {
    const advised = Tasks.filter((task) => task.Changes.length);
    const young = Tasks.filter((task) => task.AdvisedMemoryMB === null).length;
    if (!advised.length) {
      return empty(
        "No change is advised.",
        young > 0 && ` There is too little history for ${count(young, "task")}.`,
      );
    }
    const saving = (saved, amount, noun) =>
      saved !== 0 && `${amount(Math.abs(saved))} ${saved < 0 ? "more" : "less"} ${noun}`;
    const savings = [
      saving(SavedMemoryMB, megabytes, "memory"),
      saving(SavedCPU, megahertz, "CPU"),
    ];
    const outcome = savings.filter(Boolean).join(" and ") || "as much as now";
    const columns = [
      ["Job", useLink],
      ["Task", (task) => `${task.Group}.${task.Task}`],
      ["Allocations", (task) => number(task.Allocations), "figure"],
      ["Lines to change", changes, "wide"],
    ];
    return [
      h("p", `With these changes the cluster would reserve ${outcome}.`),
      table(adviceShown.of(advised), columns),
      adviceShown.more(advised.length),
    ];
  }

  return {
    title: "Use",
    refreshMs: USE_REFRESH_MS,
    load(session) {
      groups.refresh();
      advice.refresh();
      if (session.may("read-nodes")) nodes.refresh();
    },
    view: (session) => [
      heading(
        "Use",
        "What tasks use, beside what they reserve",
        choice("Resource", Object.keys(FIELDS), resource, setResource),
      ),
      groups.answer && totals(groups.answer),
      whenRead("Advice", advice, adviceView),
      h(
        ".halves",
        whenRead("Busiest groups", groups, groupsView),
        session.may("read-nodes") && whenRead("Busiest nodes", nodes, nodesView),
      ),
    ],
  };
}

function totals(rows) {
  const total = ([resource, field]) => {
    const [used, reserved] = [field, `Reserved${field}`].map((name) =>
      sum(rows, (row) => row[name]),
    );
    if (!reserved) return stat(`${resource} used`, "unknown", "nothing is measured");
    const amounts = `${AMOUNT[resource](used)} of ${AMOUNT[resource](reserved)} reserved`;
    return stat(`${resource} used`, [percent(used / reserved), meter(used / reserved)], amounts);
  };
  const unknown = sum(rows, (row) => row.Unknown);
  return h(
    "dl.stats",
    Object.entries(FIELDS).map(total),
    stat(
      "Allocations measured",
      number(sum(rows, (row) => row.Measured)),
      `${unknown ? number(unknown) : "none"} unknown`,
    ),
  );
}

function changes({ Changes, Note }) {
  const line = ({ Key, Current, Advised, Why }) =>
    h(
      "p",
      h("code", `${Key} = ${Current}`, arrow(), h("b", Advised)),
      h("span.detail", ` · ${Why}`),
    );
  return Changes.length
    ? Changes.map(line)
    : h("span.detail", Note || "Its reservations suit its use.");
}

export const jobUsePage = jobTab("Use", (page, id, namespace) => {
  const charts = new UseCharts(page);
  const eventsShown = new ListLimit(10, page.draw);

  async function load() {
    const [use, advice, scale] = await Promise.all([
      get(path`/job/${id}/use`, { namespace, ...charts.query }),
      get("/use/recommendations", { namespace, job: id }),
      get(path`/job/${id}/scale`, { namespace }),
    ]);
    const events = Object.entries(scale.TaskGroups).flatMap(([group, { Events }]) =>
      (Events ?? []).map((event) => ({ group, ...event })),
    );
    return { use, advice, events: events.sort((a, b) => b.Time - a.Time) };
  }

  function view(_, { job, use, advice, events }) {
    const groupCard = ([name, history], i) => {
      const marks = events
        .filter((event) => event.group === name && event.Count !== null)
        .map((event) => ({
          time: event.Time,
          text: `scaled from ${event.PreviousCount} to ${event.Count}`,
        }));
      return card(
        `Group ${name}`,
        i === 0 && charts.rangeChoice(),
        charts.view(name, history, marks),
      );
    };
    return [
      !isParent(job) && Object.entries(use.Groups).map(groupCard),
      adviceCard(advice.Tasks),
      events.length > 0 && scalingCard(events, eventsShown),
    ];
  }

  return { refreshMs: USE_REFRESH_MS, load, view };
});

function adviceCard(tasks) {
  const measured = (field, amount) => (task) => task.Evidence && amount(task.Evidence[field]);
  const columns = [
    ["Task", (task) => h("b", `${task.Group}.${task.Task}`)],
    ["Memory", (task) => megabytes(task.MemoryMB), "figure"],
    ["Its peak", measured("MemoryPeakMB", megabytes), "figure"],
    ["CPU", (task) => megahertz(task.CPU), "figure"],
    ["Its p95", measured("CPUP95", megahertz), "figure"],
    ["OOM kills", (task) => number(task.OOMKills), "figure"],
    ["Lines to change", changes, "wide"],
  ];
  return card("Advice", h("span.detail", "For each allocation"), table(tasks, columns));
}

function scalingCard(events, shown) {
  const change = ({ Count, PreviousCount }) =>
    Count !== null && [PreviousCount, arrow(), h("b", Count)];
  const columns = [
    ["When", (event) => time(event.Time)],
    ["Group", (event) => event.group],
    ["Count", (event) => (event.Error ? badge("failed") : change(event))],
    ["Reason", (event) => event.Message, "wide"],
  ];
  return card("Scaling events", null, table(shown.of(events), columns), shown.more(events.length));
}
