// A node as a bar that its allocations fill, and many of them as a map.

import { h, render } from "./dom.js";
import { count, megabytes, megahertz, nodeAddress, percent, sum } from "./format.js";
import { badge, swatch } from "./parts.js";

export const AMOUNT = { Memory: megabytes, CPU: megahertz };

const MOST_ROWS = 60; // with more nodes than this, each is a small upright bar
const MOVE_PHASES = ["leaving", "arriving"];
const TIP_LINES = 12;

export const load = (node, resource) => node[resource][0] / node[resource][1];
export const allocations = (node) => sum(node.shares, (share) => share.allocations);

export function usage([used, total], resource) {
  return `${AMOUNT[resource](used)} of ${AMOUNT[resource](total)}`;
}

/** The segments of a node's bar, each with its share. Jobs other than `highlighted` fade. */
function pieces(node, resource, highlighted) {
  const [used, total] = node[resource];
  const known = node.shares.map((each) => ({
    key: `${each.job.Key} ${each.phase} ${each.CPU} ${each.Memory}`,
    phase: each.phase,
    allocations: each.allocations,
    share: (each.allocations * each[resource]) / total,
    colour: highlighted && each.job.Key !== highlighted ? "var(--line)" : each.job.colour,
  }));
  // Orphans, capacity holds, and jobs that the token cannot read.
  const share = (used - sum(node.shares, (each) => each.allocations * each[resource])) / total;
  return share > 0 ? [...known, { key: "other", share, colour: "var(--other)" }] : known;
}

export function bar(node, resource, highlighted) {
  const piece = ({ key, phase, ...vars }) => h("i", { key, class: phase, vars });
  return h("span.bar", pieces(node, resource, highlighted).map(piece));
}

/** The same as one image: an element for each piece of 1,000 nodes makes the page sluggish. */
function gradient(node, resource, highlighted) {
  let end = 0;
  const stop = ({ colour, share }) => `${colour} 0 ${((end += share * 100)).toFixed(1)}%`;
  const stops = [...pieces(node, resource, highlighted).map(stop), "transparent 0 100%"];
  return `linear-gradient(to top, ${stops})`;
}

/** At most `limit` nodes: those where something is going on, then as many of each datacenter. */
function worthDrawing(datacenters, limit, highlighted) {
  const standsOut = (node) =>
    node.State !== "ready" ||
    node.shares.some(({ job, phase }) => job.Key === highlighted || MOVE_PHASES.includes(phase));
  const ranked = datacenters.flatMap(([, members]) =>
    members.map((node, place) => ({ node, rank: standsOut(node) ? -1 : place })),
  );
  ranked.sort((a, b) => a.rank - b.rank);
  return new Set(ranked.slice(0, limit).map(({ node }) => node));
}

/** One stop for the tab key; the arrow keys move within it. */
export function nodeMap(nodes, { resource, highlighted, limit, current, visit }) {
  const dense = nodes.length > MOST_ROWS;
  const datacenters = [...Map.groupBy(nodes, (node) => node.Datacenter)];
  const drawn = worthDrawing(datacenters, limit, highlighted);
  const isDrawn = (node) => drawn.has(node);
  const stop = [...drawn].find((node) => node.ID === current) ?? nodes.find(isDrawn);
  const link = (node) => {
    const share = percent(load(node, resource));
    const phases = MOVE_PHASES.filter((p) => node.shares.some((s) => s.phase === p));
    const props = {
      key: node.ID,
      class: [node.State, ...phases].join(" "),
      href: nodeAddress(node.ID),
      tabindex: node === stop ? 0 : -1,
      "aria-label": `${node.Name}, ${node.State}, ${count(allocations(node), "allocation")}, ${resource} ${share}`,
      onfocus: (event) => {
        visit(node.ID);
        showTip(event.currentTarget, node);
      },
      onpointerenter: (event) => showTip(event.currentTarget, node),
      onblur: hideTip,
      onpointerleave: hideTip,
    };
    if (dense)
      return h("a.node", { ...props, vars: { fill: gradient(node, resource, highlighted) } });
    const name = h("span.name", h("span", node.Name), node.State !== "ready" && badge(node.State));
    return h("a.node", props, name, h("span.share", share), bar(node, resource, highlighted));
  };
  const datacenter = ([name, members]) => {
    const share = sum(members, (n) => n[resource][0]) / sum(members, (n) => n[resource][1]);
    const detail = `${count(members.length, "node")} · ${percent(share)}`;
    const top = h("h3", name, h("span.detail", detail));
    return h(
      "section.datacenter",
      { key: name },
      top,
      h(".nodes", members.filter(isDrawn).map(link)),
    );
  };
  const props = { key: "map", class: dense ? "dense" : "wide-bars", onkeydown: step };
  return [h(".map", props, datacenters.map(datacenter)), legend(dense)];
}

function legend(dense) {
  const piece = (phase) => h("span.bar", h("i", { class: phase }));
  const marks = dense
    ? {
        moving: h("span.mark"),
        draining: h("span.mark.warn"),
        ineligible: h("span.mark.warn.dotted"),
        down: h("span.mark.bad"),
      }
    : {
        running: piece("running"),
        starting: piece("pending"),
        arriving: piece("arriving"),
        leaving: piece("leaving"),
      };
  const entries = Object.entries(marks).map(([text, mark]) => h("li", mark, text));
  return h("ul.legend", { "aria-hidden": "true" }, entries);
}

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function step(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape") return hideTip();
  const links = [...event.currentTarget.querySelectorAll("a.node")];
  const ends = { Home: links[0], End: links.at(-1) };
  if (!(event.key in ends || event.key in DIRECTIONS)) return;
  event.preventDefault();
  const next = ends[event.key] ?? nearest(event.target, links, DIRECTIONS[event.key]);
  if (next) {
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }
}

/** The closest link that lies in a direction, with one in line before any that is off to a side. */
function nearest(from, links, [dx, dy]) {
  const origin = from.getBoundingClientRect();
  let best = { distance: Infinity };
  for (const link of links) {
    const { x, y } = link.getBoundingClientRect();
    const ahead = (x - origin.x) * dx + (y - origin.y) * dy;
    const aside = Math.abs((x - origin.x) * dy + (y - origin.y) * dx);
    const distance = ahead + 10 * aside;
    if (ahead > 1 && distance < best.distance) best = { link, distance };
  }
  return best.link;
}

function showTip(anchor, node) {
  const tip = document.getElementById("tip");
  const line = ({ job, phase, allocations }) =>
    h(
      "li",
      swatch(job),
      h("span", job.label),
      phase !== "running" && h("em", phase),
      h("b", `×${allocations}`),
    );
  const rest = node.shares.length - TIP_LINES;
  render(
    tip,
    h("p.tip-top", h("strong", node.Name), badge(node.State)),
    Object.keys(AMOUNT).map((resource) =>
      h("p.detail", `${resource} ${usage(node[resource], resource)}`),
    ),
    h(
      "ul",
      node.shares.slice(0, TIP_LINES).map(line),
      rest > 0 && h("li.detail", `and ${rest} more`),
    ),
  );
  tip.hidden = false;
  const box = anchor.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 16 < innerHeight;
  const left = Math.max(8, Math.min(box.left, innerWidth - tip.offsetWidth - 24));
  tip.style.left = `${scrollX + left}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6)}px`;
}

export function hideTip() {
  document.getElementById("tip").hidden = true;
}
