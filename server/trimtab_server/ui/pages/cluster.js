// The cluster at a glance.

import { AMOUNT, nodeMap, usage } from "../bars.js";
import { h } from "../dom.js";
import { count, matches, number, percent, sum } from "../format.js";
import {
  ListLimit,
  arrow,
  badge,
  card,
  choice,
  empty,
  filterBox,
  heading,
  jobLink,
  jobState,
  meter,
  stat,
} from "../parts.js";

const NOTICES_SHOWN = 3;

// These last while the tab is open, so that coming back from a node finds the map as it was left.
const settings = { resource: "Memory", filter: "", current: null };

export function clusterPage({ draw }) {
  const jobsShown = new ListLimit(20, draw);
  const movesShown = new ListLimit(6, draw);
  let highlighted = null;
  let frame;

  const set = (name) => (value) => {
    settings[name] = value;
    draw();
  };
  const highlight = (key) => () => {
    highlighted = key;
    cancelAnimationFrame(frame); // leaving one job and entering the next is one drawing
    frame = requestAnimationFrame(draw);
  };

  function nodesCard({ nodes, seesNodes }) {
    const { resource, filter, current } = settings;
    const found = filter ? nodes.filter((node) => matches(filter, searchText(node))) : nodes;
    const tools = [
      filterBox("Filter by node, job or state", filter, set("filter")),
      choice("Fill the bars by", Object.keys(AMOUNT), resource, set("resource")),
    ];
    if (!seesNodes) return card("Nodes", null, empty("Your token does not allow reading nodes."));
    if (!nodes.length) {
      const command = h("code", `trimtab agent -servers=${location.hostname}`);
      return card("Nodes", null, empty("No node has joined yet. On a host, run ", command, "."));
    }
    if (!found.length) return card("Nodes", tools, empty("No node matches."));
    const visit = (id) => (settings.current = id);
    return card("Nodes", tools, nodeMap(found, { resource, highlighted, current, visit }));
  }

  function jobsCard({ jobs }) {
    const live = jobs.filter((job) => !["dead", "stopped"].includes(job.Status));
    const line = (job) => {
      const [on, off] = [highlight(job.Key), highlight(null)];
      const props = { key: job.Key, onpointerenter: on, onpointerleave: off };
      const link = jobLink(job);
      Object.assign(link.props, { onfocus: on, onblur: off });
      const state = jobState(job) !== "running" && badge(jobState(job));
      return h("li", props, link, state, h("span.figure", number(job.Running)));
    };
    if (!live.some((job) => job.Key === highlighted)) highlighted = null;
    const none = empty("Nothing runs yet. Start with ", h("code", "trimtab job init"), ".");
    const list = [h("ul.job-list", jobsShown.of(live).map(line)), jobsShown.more(live.length)];
    return card("Jobs", live.length > 0 && h("span.detail", "running"), live.length ? list : none);
  }

  function movesCard({ moves }) {
    const line = (move) =>
      h(
        "li",
        { key: move.CopyID, title: move.Detail },
        jobLink(move.job, move.Name),
        h("span.badge", move.Reason),
        h("span.route", move.Source, arrow(), move.Destination),
      );
    const list = [h("ul.move-list", movesShown.of(moves).map(line)), movesShown.more(moves.length)];
    return card("Moves", null, moves.length ? list : empty("Nothing is moving."));
  }

  return {
    title: "Cluster",
    view(cluster) {
      const side = h(".stack", jobsCard(cluster), movesCard(cluster));
      const datacenters = new Set(cluster.nodes.map((node) => node.Datacenter)).size;
      return [
        heading("Cluster", [
          `Region ${cluster.region}`,
          cluster.seesNodes && ` · ${count(datacenters, "datacenter")}`,
        ]),
        stats(cluster),
        notices(cluster.jobs.filter((job) => job.Trouble)),
        h(".with-side", nodesCard(cluster), side),
      ];
    },
  };
}

function searchText(node) {
  const work = node.shares.map((share) => `${share.job.label} ${share.phase}`);
  return [node.Name, node.Datacenter, node.Class, node.State, ...work].join(" ");
}

function stats({ nodes, jobs, moves, seesNodes }) {
  const listed = (counts, otherwise) =>
    counts
      .filter(([n]) => n)
      .map(([n, word]) => `${number(n)} ${word}`)
      .join(" · ") || otherwise;
  const states = ["draining", "ineligible", "down"].map((state) => [
    nodes.filter((node) => node.State === state).length,
    state,
  ]);
  const work = [
    [sum(jobs, (job) => job.Starting), "starting"],
    [moves.length, "moving"],
    [sum(jobs, (job) => job.Unplaced), "unplaced"],
  ];
  const up = nodes.filter((node) => node.State !== "down");
  const reserved = (resource) => {
    const amounts = [0, 1].map((part) => sum(up, (node) => node[resource][part]));
    const share = amounts[0] / amounts[1] || 0;
    return stat(`${resource} allocated`, [percent(share), meter(share)], usage(amounts, resource));
  };
  return h(
    "dl.stats",
    seesNodes &&
      stat("Nodes", number(nodes.length), listed(states, nodes.length ? "all ready" : "")),
    stat(
      "Allocations running",
      number(sum(jobs, (job) => job.Running)),
      listed(work, "none waiting"),
    ),
    seesNodes && Object.keys(AMOUNT).map(reserved),
  );
}

function notices(troubled) {
  const notice = (job) => {
    const what = job.Unplaced
      ? `has ${count(job.Unplaced, "allocation")} unplaced`
      : "is blocking a drain";
    return h("p.notice.warn", { key: job.Key }, jobLink(job), ` ${what} · ${job.Trouble}`);
  };
  const rest = troubled.length - NOTICES_SHOWN;
  return [
    troubled.slice(0, NOTICES_SHOWN).map(notice),
    rest > 0 &&
      h(
        "p.notice.warn",
        h("a", { href: "/ui/jobs" }, count(rest, "more job")),
        " in the same state",
      ),
  ];
}
