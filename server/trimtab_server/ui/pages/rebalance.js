// What a rebalance would do, the pass that is running, and the advice on capacity.

import { ThrottledQuery, get, post } from "../api.js";
import { AMOUNT } from "../bars.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { count, nodeAddress, number, percent, sum } from "../format.js";
import {
  ListLimit,
  arrow,
  badge,
  card,
  choice,
  empty,
  heading,
  jobLink,
  meter,
  problem,
  table,
  time,
} from "../parts.js";

const ROUTE = "/operator/rebalance";
const MOST_COLUMNS = 100;
const CAPACITY_MS = 10_000; // polled: the server caches its advice, and sends no event for it

export function rebalancePage(page) {
  const plan = new ThrottledQuery(page, () => post(ROUTE, { DryRun: true }));
  const capacity = new ThrottledQuery(page, () => get("/operator/capacity"));
  const lists = new Map();
  let resource = "Memory";
  let timer;
  page.closed.addEventListener("abort", () => clearTimeout(timer));

  /** A table that shows its first rows, and more when asked. */
  function longTable(name, items, columns) {
    if (!lists.has(name)) lists.set(name, new ListLimit(10, page.draw));
    const shown = lists.get(name);
    return items.length > 0 && [table(shown.of(items), columns), shown.more(items.length)];
  }

  async function load(session) {
    const pass = await get(ROUTE);
    if (pass.Running) plan.answer = null;
    else if (session.may("rebalance")) plan.refresh();
    capacity.refresh();
    clearTimeout(timer);
    // The end of a pass changes no record, so it is no event either.
    if (!page.closed.aborted) timer = setTimeout(page.reload, pass.Running ? 2000 : CAPACITY_MS);
    return { pass };
  }

  function run() {
    const moves = count(plan.answer.Moves.length, "move");
    confirm({
      title: "Rebalance now?",
      body: h(
        "p",
        `The preview has ${moves}. The server plans again from the current state, and moves a few allocations at a time.`,
      ),
      verb: "Rebalance",
      act: () => post(ROUTE, {}).then(page.reload),
    });
  }

  function previewCard() {
    if (!plan.answer) return card("Preview", null, problem(plan.error) || empty("Planning…"));
    const { Moves, Nodes } = plan.answer;
    const choose = (chosen) => {
      resource = chosen;
      page.draw();
    };
    const tools = [
      h("span.detail", Moves.length ? `${count(Moves.length, "move")} planned` : "Nothing to move"),
      choice("Show the load of", Object.keys(AMOUNT), resource, choose),
    ];
    const loads = (when) => Nodes.map((node) => node[resource + when]);
    const top = Math.max(...loads("Before"), ...loads("After"), 0.01);
    const charts = Moves.length
      ? ["Before", "After"].map((when) => profile(when, loads(when), top))
      : profile("Now", loads("Before"), top);
    return card(
      "Preview",
      tools,
      Nodes.length ? h(".profiles", charts) : empty("No node is ready."),
      longTable("planned", Moves, moveColumns()),
    );
  }

  function changesCard({ Moves, Nodes }) {
    const touched = new Set(Moves.flatMap((move) => [move.Source, move.Destination]));
    const both = (name, show) => (node) => [
      show(node[`${name}Before`]),
      arrow(),
      h("b", show(node[`${name}After`])),
    ];
    const columns = [
      ["Node", (node) => h("a", { href: nodeAddress(node.ID) }, node.Name)],
      ["Datacenter", (node) => node.Datacenter],
      ["Allocations", both("Allocations", number), "figure"],
      ["Memory", both("Memory", percent), "figure"],
      ["CPU", both("CPU", percent), "figure"],
    ];
    const changed = Nodes.filter((node) => touched.has(node.Name));
    return (
      changed.length > 0 && card("Nodes that change", null, longTable("nodes", changed, columns))
    );
  }

  function staysCard({ Stays }) {
    const columns = [
      ["Job", (stay) => linkToJob(stay)],
      ["Group", (stay) => stay.Group],
      ["Count", (stay) => number(stay.Count), "figure"],
      ["Why", (stay) => stay.Why, "wide"],
    ];
    return Stays.length > 0 && card("Not moved", null, longTable("stays", Stays, columns));
  }

  function passCard(pass) {
    const counted = pass.Moves.filter((move) => move.Status !== "cancelled");
    const done = counted.filter((move) => move.Status === "done").length;
    const order = ["moving", "failed", "planned", "done", "cancelled"];
    const moves = pass.Moves.toSorted((a, b) => order.indexOf(a.Status) - order.indexOf(b.Status));
    const when = pass.Running ? ["began ", time(pass.Started)] : ["ended ", time(pass.Finished)];
    return card(
      pass.Running ? "Under way" : "Last pass",
      h("span.detail", `${number(done)} of ${number(counted.length)} moved · `, when),
      pass.Running && meter(done / counted.length, "good"),
      longTable("pass", moves, [...moveColumns(), ["State", (move) => badge(move.Status)]]),
    );
  }

  function capacityCard() {
    if (!capacity.answer)
      return card("Capacity", null, problem(capacity.error) || empty("Calculating…"));
    const { Needed, Classes, Removable, Unplaceable } = capacity.answer;
    const advice = [
      Needed > 0 && `Add ${count(Needed, "node")} to place the waiting allocations.`,
      Removable.length > 0 &&
        `${count(Removable.length, "node")} can be removed: the others have enough free capacity.`,
    ].filter(Boolean);
    const place = [
      ["Datacenter", (each) => each.Datacenter],
      ["Class", (each) => each.NodeClass || "none"],
    ];
    const figure = (title, field) => [title, (each) => number(each[field]), "figure"];
    const removable = [
      ["Removable node", (node) => h("a", { href: nodeAddress(node.ID) }, node.Name)],
      ...place,
    ];
    const unplaceableNotice = (work) =>
      h("p.notice.warn", linkToJob(work), `, group ${work.Group} · ${work.Why}`);
    return card(
      "Capacity",
      null,
      h("p.advice", advice.join(" ") || "No nodes need to be added, and none can be removed."),
      Unplaceable.map(unplaceableNotice),
      h(
        ".halves",
        h(
          ".stack",
          longTable("classes", Classes, [
            ...place,
            figure("Nodes", "Nodes"),
            figure("To add", "Needed"),
            figure("Removable", "Removable"),
          ]),
        ),
        h(
          ".stack",
          longTable("removable", Removable, [...removable, figure("Allocations", "Allocations")]),
        ),
      ),
    );
  }

  function view(session, { pass }) {
    const ready = !pass.Running && plan.answer?.Moves.length > 0;
    const detail = pass.Enabled
      ? "Passes also run by themselves."
      : "Automatic passes are turned off.";
    return [
      heading(
        "Rebalance",
        `Move allocations to nodes where they are better placed. ${detail}`,
        session.may("rebalance") &&
          h(
            "button.primary",
            { onclick: ready ? run : null, "aria-disabled": String(!ready) },
            "Rebalance…",
          ),
      ),
      pass.Paused && h("p.notice.warn", `No move starts now: ${pass.Paused}.`),
      pass.Running ? passCard(pass) : session.may("rebalance") && previewCard(),
      !pass.Running &&
        plan.answer &&
        h(".halves", changesCard(plan.answer), staysCard(plan.answer)),
      capacityCard(),
      !pass.Running && pass.Moves.length > 0 && passCard(pass),
    ];
  }

  return { title: "Rebalance", load, view };
}

/** The nodes' loads from the fullest to the emptiest. Of many nodes it draws an even sample. */
function profile(title, loads, top) {
  const sorted = loads.toSorted((a, b) => b - a);
  const columns = Math.min(sorted.length, MOST_COLUMNS);
  const column = (_, i) => {
    const share = sorted[Math.round((i * (sorted.length - 1)) / Math.max(columns - 1, 1))];
    return h("i", { title: percent(share), vars: { share: share / top } });
  };
  const mean = sum(loads, (share) => share) / loads.length;
  const range = `${percent(sorted.at(-1))} to ${percent(sorted[0])}, mean ${percent(mean)}`;
  return h(
    "figure.profile",
    { key: title, class: title.toLowerCase() },
    h("figcaption", h("b", title), h("span.detail", range)),
    h(
      ".columns",
      { "aria-hidden": "true", vars: { mean: mean / top } },
      Array.from({ length: columns }, column),
    ),
    h("p.axis", h("span", "fullest node"), h("span", "emptiest")),
  );
}

const linkToJob = ({ Namespace, JobID }, text) => jobLink(Namespace, JobID, text);

function moveColumns() {
  return [
    ["Allocation", (move) => linkToJob(move, move.Name)],
    ["From", (move) => move.Source],
    ["To", (move) => move.Destination],
    ["Reason", (move) => [h("span.badge", move.Reason), " ", move.Detail], "wide"],
  ];
}
