// One node: its resources, work, attributes, drain and eligibility.

import { get, path, post } from "../api.js";
import { AMOUNT, bar, load, usage } from "../bars.js";
import { h } from "../dom.js";
import {
  allocationAddress,
  byName,
  count,
  matches,
  megabytes,
  megahertz,
  percent,
  qualified,
} from "../format.js";
import {
  ListLimit,
  allocationState,
  badge,
  card,
  confirm,
  empty,
  facts,
  filterBox,
  heading,
  swatch,
  table,
  time,
} from "../parts.js";

const MINUTE = 60e9;
const DEADLINES = {
  "1 hour": 60 * MINUTE,
  "10 minutes": 10 * MINUTE,
  "No deadline": 0,
  "Stop everything now": -1,
};

export function nodePage({ draw, reload }, id) {
  const shown = new ListLimit(25, draw);
  const change = (what, body) => post(path`/node/${id}/${what}`, body).then(reload);
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    draw();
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

  function view(cluster, { node, allocs }) {
    const outline = cluster.nodes.find((each) => each.ID === id);
    const place = [
      node.Datacenter,
      node.NodeClass && `class ${node.NodeClass}`,
      `pool ${node.NodePool}`,
      node.Address,
    ];
    return [
      heading(
        [node.Name, badge(outline?.State ?? node.Status)],
        [place.filter(Boolean).join(" · "), " · ", h("code", node.ID)],
        buttons(node, change),
      ),
      node.DrainStrategy && drainNotice(node),
      node.Orphans.length > 0 && orphansNotice(node),
      outline && resourcesCard(outline, node),
      allocationsCard(cluster, allocs, shown),
      h(".halves", attributesCard(node), h(".stack", driversCard(node), eventsCard(node))),
    ];
  }

  return {
    title: "Node",
    async load() {
      const [node, allocs] = await Promise.all([
        get(path`/node/${id}`),
        get(path`/node/${id}/allocations`),
      ]);
      this.title = node.Name;
      return { node, allocs };
    },
    view,
  };
}

function buttons(node, change) {
  // Keyed by position, so that the focus stays when a button turns into its opposite.
  const button = (key, text, question) =>
    h("button", { key, onclick: () => confirm(question) }, text);
  if (node.Drain) {
    return button("drain", "Stop draining…", {
      title: `Stop draining ${node.Name}?`,
      body: h("p", "Allocations that have not moved stay, and the node becomes eligible again."),
      verb: "Stop draining",
      act: () => change("drain", { MarkEligible: true }),
    });
  }
  const eligible = node.SchedulingEligibility === "eligible";
  const other = eligible ? "ineligible" : "eligible";
  const deadlines = Object.entries(DEADLINES).map(([text, value]) => h("option", { value }, text));
  return [
    button("eligibility", `Make ${other}…`, {
      title: `Make ${node.Name} ${other}?`,
      body: h("p", eligible ? "Its allocations keep running, and no new ones are placed on it." : "New allocations can be placed on it again."),
      verb: `Make ${other}`,
      act: () => change("eligibility", { Eligibility: other }),
    }),
    button("drain", "Drain…", {
      title: `Drain ${node.Name}?`,
      body: [
        h(
          "p",
          "Its allocations move to other nodes, and it becomes ineligible. Any that remain at the deadline are stopped.",
        ),
        h("label", "Deadline", h("select", { name: "deadline" }, deadlines)),
        h(
          "label.check",
          h("input", { type: "checkbox", name: "system" }),
          "Leave system jobs running",
        ),
      ],
      verb: "Drain",
      act: (form) =>
        change("drain", {
          DrainSpec: {
            Deadline: Number(form.get("deadline")),
            IgnoreSystemJobs: form.has("system"),
          },
        }),
    }),
  ];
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

function orphansNotice({ Orphans: orphans }) {
  const names = orphans.map((orphan) => orphan.Name).join(", ");
  const text = `It runs ${count(orphans.length, "allocation")} that the server does not know: ${names}. See `;
  return h("p.notice.warn", text, h("code", "trimtab node orphans"), ".");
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
  return card(
    "Resources",
    h("span.detail", hardware),
    h(".gauges", Object.keys(AMOUNT).map(gauge)),
  );
}

function allocationsCard(cluster, allocs, shown) {
  const ended = (alloc) => ["complete", "failed", "lost"].includes(alloc.ClientStatus);
  const sorted = allocs.toSorted((a, b) => ended(a) - ended(b) || byName(a.Name, b.Name));
  const link = (alloc) =>
    h(
      "a.job-link",
      { href: allocationAddress(alloc.ID) },
      swatch(cluster.findJob(alloc.Namespace, alloc.JobID)),
      h("span", qualified(alloc.Namespace, alloc.Name)),
    );
  const columns = [
    ["Name", link],
    ["ID", (alloc) => h("code", { title: alloc.ID }, alloc.ID.slice(0, 8))],
    ["State", (alloc) => allocationState(alloc, cluster)],
    ["Memory", (alloc) => megabytes(alloc.Resources.MemoryMB), "figure"],
    ["CPU", (alloc) => megahertz(alloc.Resources.CPU), "figure"],
    ["Created", (alloc) => time(alloc.CreateTime), "figure"],
  ];
  const list = [table(shown.of(sorted), columns, (alloc) => alloc.ID), shown.more(allocs.length)];
  return card("Allocations", null, allocs.length ? list : empty("There are none to show."));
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
