// One node: its problems, resources, use, work, attributes and history.

import { nodeActions } from "../actions/node.js";
import { COLUMNS, allocationName } from "../allocations.js";
import { get, path } from "../api.js";
import { AMOUNT, bar, load, usage } from "../bars.js";
import { USE_REFRESH_MS, UseCharts } from "../chart.js";
import { prepareBars } from "../cluster.js";
import { h } from "../dom.js";
import { HistoryList } from "../events.js";
import { byName, count, matches, megabytes, megahertz, percent } from "../format.js";
import { problemList } from "../health.js";
import {
  ListLimit,
  badge,
  card,
  empty,
  facts,
  filterBox,
  heading,
  swatch,
  table,
  time,
} from "../parts.js";

export function nodePage(page, id) {
  const shown = new ListLimit(25, page.reload);
  const charts = new UseCharts(page);
  const history = new HistoryList(page, 10);
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    page.draw();
  };

  function attributesCard(node) {
    const meta = Object.entries(node.Meta ?? {}).map(([key, value]) => [`meta.${key}`, value]);
    const attributes = Object.entries(node.Attributes ?? {}).map(([key, value]) => [
      `attr.${key}`,
      value,
    ]);
    const sorted = (pairs) => pairs.sort(([a], [b]) => byName(a, b));
    const found = [...sorted(meta), ...sorted(attributes)].filter((pair) =>
      matches(filter, pair.join(" ")),
    );
    const box = filterBox("Filter attributes", filter, setFilter);
    return card("Attributes", box, found.length ? facts(found) : empty("No attribute matches."));
  }

  function view(session, { node, activity, use, entries }) {
    const outline = activity.Node;
    const place = [
      node.Datacenter,
      node.NodeClass && `class ${node.NodeClass}`,
      `pool ${node.NodePool}`,
      node.Address,
    ];
    return [
      heading(
        [node.Name, badge(outline.State)],
        [place.filter(Boolean).join(" · "), " · ", h("code", node.ID)],
        nodeActions(page, session, node),
      ),
      activity.Problems.length > 0 && card("Problems", null, problemList(activity.Problems)),
      node.DrainStrategy && drainNotice(node),
      resourcesCard(outline, node),
      card("Use", charts.rangeChoice(), charts.view(node.Name, use)),
      allocationsCard(activity, shown),
      card("History", null, history.view(entries)),
      h(".halves", attributesCard(node), h(".stack", driversCard(node), eventsCard(node))),
    ];
  }

  return {
    title: "Node",
    refreshMs: USE_REFRESH_MS,
    async load() {
      const [node, activity, use] = await Promise.all([
        get(path`/node/${id}`),
        get(path`/ui/node/${id}`, { limit: shown.limit }),
        get(path`/node/${id}/use`, charts.query),
      ]);
      prepareBars([activity.Node], activity.Jobs);
      this.title = node.Name;
      return { node, activity, use, entries: await history.load({ node: node.Name }) };
    },
    view,
  };
}

function drainNotice({ DrainStrategy: drain, DrainBlockers: blockers }) {
  const deadline = drain.ForceDeadline
    ? ["Its deadline is ", time(drain.ForceDeadline), "."]
    : "It has no deadline.";
  const waits = h(
    "ul",
    blockers.map((text) => h("li", text)),
  );
  return h(
    ".notice.warn",
    { key: "drain" },
    h("strong", "A drain began ", time(drain.StartedAt), ". "),
    deadline,
    waits,
  );
}

function resourcesCard(outline, { NodeResources: resources }) {
  const gauge = (resource) =>
    h(
      ".gauge",
      h(
        "h3",
        resource,
        h(
          "span.detail",
          `${usage(outline[resource], resource)} · ${percent(load(outline, resource))}`,
        ),
      ),
      bar(outline, resource),
    );
  const hardware = `${count(resources.Cpu.TotalCpuCores, "core")} · ${megabytes(resources.Disk.DiskMB)} of disk`;
  return card("Reserved", h("span.detail", hardware), h(".gauges", Object.keys(AMOUNT).map(gauge)));
}

function allocationsCard({ Allocations, Total, Jobs }, shown) {
  const jobOf = (alloc) =>
    Jobs.find((job) => job.Namespace === alloc.Namespace && job.ID === alloc.JobID);
  const columns = [
    ["Name", (alloc) => allocationName(alloc, swatch(jobOf(alloc)))],
    COLUMNS.id,
    COLUMNS.state,
    ["Memory", (alloc) => megabytes(alloc.MemoryMB), "figure"],
    ["CPU", (alloc) => megahertz(alloc.CPU), "figure"],
    COLUMNS.created,
  ];
  const list = [table(Allocations, columns, (alloc) => alloc.ID), shown.more(Total)];
  return card("Allocations", null, Total ? list : empty("There are none to show."));
}

function driversCard({ Drivers: drivers }) {
  const state = (driver) =>
    driver.Detected ? (driver.Healthy ? "healthy" : "unhealthy") : "absent";
  const columns = [
    ["Driver", ([name]) => name],
    ["State", ([, driver]) => badge(state(driver))],
    ["Detail", ([, driver]) => driver.HealthDescription, "wide"],
  ];
  return card("Drivers", null, table(Object.entries(drivers), columns));
}

function eventsCard({ Events: events }) {
  const columns = [
    ["When", (event) => time(event.Timestamp)],
    ["Message", (event) => event.Message, "wide"],
  ];
  return card("Events", null, table(events.toReversed(), columns));
}
