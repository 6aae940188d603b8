// The first screen: what is wrong, and then the cluster at a glance.

import { ThrottledQuery, get } from "../api.js";
import { AMOUNT, nodeMap, usage } from "../bars.js";
import { readCluster } from "../cluster.js";
import { h, remembered } from "../dom.js";
import { count, matches, number, percent, sum, tally } from "../format.js";
import { problemList } from "../health.js";
import {
  ListLimit,
  arrow,
  badge,
  card,
  choice,
  colouredJobLink,
  empty,
  filterBox,
  heading,
  link,
  meter,
  notice,
  problem,
  stat,
} from "../parts.js";

// These last while the tab is open, so that coming back from a node finds the map as it was left.
const settings = { resource: "Memory", filter: "", current: null };

export function clusterPage(page) {
  const { draw } = page;
  // Of a large cluster this takes long to read, and the problems must not wait for it.
  const overview = new ThrottledQuery(page, readCluster);
  const problemsShown = new ListLimit(12, page.reload, 36);
  const nodesShown = new ListLimit(1000, draw, 1000);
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

  // With thousands of nodes, this is most of the work of drawing the page.
  const nodesCard = remembered(({ nodes, seesNodes }, resource, filter, highlighted, limit) => {
    const { current } = settings;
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
    return card(
      "Nodes",
      tools,
      nodeMap(found, { resource, highlighted, limit, current, visit }),
      nodesShown.more(found.length),
    );
  });

  function jobsCard({ jobs }) {
    const live = jobs.filter((job) => !["complete", "stopped"].includes(job.Health));
    const line = (job) => {
      const [on, off] = [highlight(job.Key), highlight(null)];
      const props = { key: job.Key, onpointerenter: on, onpointerleave: off };
      const name = colouredJobLink(job);
      Object.assign(name.props, { onfocus: on, onblur: off });
      const state = job.Health !== "healthy" && badge(job.Health);
      return h("li", props, name, state, h("span.figure", job.Wanted > 0 && number(job.Healthy)));
    };
    if (!live.some((job) => job.Key === highlighted)) highlighted = null;
    const none = empty("Nothing runs yet. Start with ", h("code", "trimtab job init"), ".");
    const list = [h("ul.job-list", jobsShown.of(live).map(line)), jobsShown.more(live.length)];
    return card("Jobs", live.length > 0 && h("span.detail", "healthy"), live.length ? list : none);
  }

  function movesCard({ moves }) {
    const line = (move) =>
      h(
        "li",
        { key: move.ReplacementID, title: move.Detail },
        colouredJobLink(move.job, move.Name),
        h("span.badge", move.Reason),
        h("span.route", move.Source, arrow(), move.Destination),
      );
    const list = [h("ul.move-list", movesShown.of(moves).map(line)), movesShown.more(moves.length)];
    return card("Moves", null, moves.length ? list : empty("Nothing is moving."));
  }

  function problemsCard({ Problems, Total, Jobs, Limited }) {
    const jobs = tally(Object.entries(Jobs).map(([status, n]) => [n, status]));
    const counts = jobs && link("/ui/jobs", `Jobs: ${jobs}`);
    if (!Total) {
      const scope = Limited ? " in what your token may read" : "";
      return notice("good all-clear", h("b", `Nothing is wrong${scope}.`), counts);
    }
    return card(
      "Problems",
      [h("span.badge.bad.first", number(Total)), h("span.detail", counts)],
      problemList(Problems),
      problemsShown.more(Total),
    );
  }

  function view(session, wrong) {
    const cluster = overview.answer;
    const side = cluster && h(".stack", jobsCard(cluster), movesCard(cluster));
    const datacenters = new Set(cluster?.nodes.map((node) => node.Datacenter)).size;
    return [
      heading("Cluster", [
        `Region ${session.region}`,
        datacenters > 0 && ` · ${count(datacenters, "datacenter")}`,
      ]),
      problemsCard(wrong),
      cluster
        ? [
            stats(cluster, session.maySomewhere("read-jobs")),
            h(
              ".with-side",
              nodesCard(cluster, settings.resource, settings.filter, highlighted, nodesShown.limit),
              side,
            ),
          ]
        : problem(overview.error) || empty("Loading the nodes…"),
    ];
  }

  async function load() {
    const wrong = await get("/why", { limit: problemsShown.limit });
    overview.refresh();
    return wrong;
  }

  return { title: "Cluster", load, view };
}

function searchText(node) {
  const work = node.shares.map((share) => `${share.job.label} ${share.phase}`);
  return [node.Name, node.Datacenter, node.Class, node.State, ...work].join(" ");
}

function stats({ nodes, jobs, moves, seesNodes }, seesJobs) {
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
    return stat(`${resource} reserved`, [percent(share), meter(share)], usage(amounts, resource));
  };
  return h(
    "dl.stats",
    seesNodes &&
      stat("Nodes", number(nodes.length), tally(states) || (nodes.length ? "all ready" : "")),
    seesJobs &&
      stat(
        "Healthy allocations",
        [
          number(sum(jobs, (job) => job.Healthy)),
          h("small", ` of ${number(sum(jobs, (job) => job.Wanted))} wanted`),
        ],
        tally(work) || "none waiting",
      ),
    seesNodes && Object.keys(AMOUNT).map(reserved),
  );
}
