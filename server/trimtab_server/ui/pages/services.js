// The services, and for one of them its instances with their checks.

import { COLUMNS, allocationState } from "../allocations.js";
import { ThrottledQuery, get, nullOn, path } from "../api.js";
import { checkOutput, checkState, readChecks } from "../checks.js";
import { h } from "../dom.js";
import {
  allocationAddress,
  byName,
  count,
  matches,
  number,
  qualified,
  serviceAddress,
  tally,
} from "../format.js";
import {
  ListLimit,
  badge,
  card,
  empty,
  explain,
  filterBox,
  heading,
  link,
  table,
  withCode,
} from "../parts.js";
import { readAllocation } from "./allocation.js";

const CHECKS_REFRESH_MS = 10_000; // a check's output may change while no record does

const label = (service) => qualified(service.Namespace, service.ServiceName);
const unlisted = (service, status) => service.Unlisted.filter((each) => each.Status === status);

/** The server judges each instance. This only sums them up. */
function statusOf(service) {
  if (!unlisted(service, "failing").length) return service.Healthy ? "healthy" : "starting";
  return service.Healthy ? "degraded" : "down";
}

export function servicesPage(page) {
  const shown = new ListLimit(50, page.draw);
  const order = ["down", "degraded", "starting", "healthy"];
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    page.draw();
  };
  const name = (service) => {
    const [failing] = unlisted(service, "failing");
    const href = serviceAddress(service.Namespace, service.ServiceName);
    return [
      h("a.job-link", { href }, label(service)),
      failing && h("p.detail", withCode(failing.Cause)),
    ];
  };
  const columns = [
    ["Service", name],
    ["Health", (service) => badge(service.status)],
    ["Healthy", (service) => number(service.Healthy), "figure"],
    ["Failing", (service) => number(unlisted(service, "failing").length), "figure"],
    ["Starting", (service) => number(unlisted(service, "starting").length), "figure"],
  ];

  async function load() {
    const services = await get("/services/health", { namespace: "*" });
    for (const service of services) service.status = statusOf(service);
    return services.sort((a, b) => order.indexOf(a.status) - order.indexOf(b.status));
  }

  function view(_, services) {
    const found = services.filter((service) =>
      matches(filter, `${label(service)} ${service.status}`),
    );
    const list = [table(shown.of(found), columns, label), shown.more(found.length)];
    const none = empty(services.length ? "No service matches." : "No running job has a service.");
    return [
      heading(
        "Services",
        count(services.length, "service"),
        filterBox("Filter by name or health", filter, setFilter),
      ),
      h("section.card", found.length ? list : none),
    ];
  }

  return { title: "Services", load, view };
}

export function servicePage(page, name, namespace) {
  const shown = new ListLimit(10, page.reload, 20);
  let allocs = [];
  const checks = new ThrottledQuery(page, async () => {
    const running = allocs.filter((alloc) => alloc.ClientStatus === "running");
    const read = async ({ ID }) => [ID, await readChecks(ID).catch((error) => error)];
    return new Map(await Promise.all(running.map(read)));
  });

  async function load() {
    const [services, listed] = await Promise.all([
      get("/services/health", { namespace, prefix: name }),
      get(path`/service/${name}`, { namespace, per_page: shown.limit }),
    ]);
    const service = services.find((each) => each.ServiceName === name);
    const instances = [...(service?.Unlisted ?? []), ...listed];
    const ids = shown.of([...new Set(instances.map((each) => each.AllocID))]);
    allocs = (await Promise.all(ids.map((id) => readAllocation(id).catch(nullOn(404))))).filter(
      Boolean,
    );
    allocs.sort((a, b) => a.Ready - b.Ready || byName(a.Name, b.Name));
    checks.refresh();
    return { service, allocs, listed: Map.groupBy(listed, (each) => each.AllocID) };
  }

  function checksOf(alloc) {
    const results = checks.answer?.get(alloc.ID) ?? [];
    if (results instanceof Error) return h("span.detail", explain(results));
    const own = results.filter((check) => check.Service === name);
    const result = (check) =>
      h(".check-result", checkState(check), check.Check, checkOutput(check));
    return own.length ? own.map(result) : h("span.detail", withCode(alloc.Cause));
  }

  function view(_, { service, allocs, listed }) {
    if (!service)
      return heading(name, `No allocation in namespace ${namespace} offers this service.`);
    const address = ({ Address, Port }) =>
      h("p", h("code", `${Address.includes(":") ? `[${Address}]` : Address}:${Port}`));
    const tags = (alloc) => listed.get(alloc.ID)?.flatMap((each) => each.Tags ?? []) ?? [];
    const columns = [
      ["Allocation", (alloc) => link(allocationAddress(alloc.ID), alloc.Name)],
      ["State", allocationState],
      COLUMNS.node,
      ["Address", (alloc) => listed.get(alloc.ID)?.map(address) ?? h("span.detail", "not listed")],
      allocs.some((alloc) => tags(alloc).length) && [
        "Tags",
        (alloc) => tags(alloc).join(", "),
        "wrap",
      ],
      ["Checks", checksOf, "wide"],
    ];
    const counts = [
      [service.Healthy, "healthy"],
      ...["failing", "starting"].map((word) => [unlisted(service, word).length, word]),
    ];
    return [
      heading(
        [name, badge(statusOf(service))],
        `${tally(counts)} · service in namespace ${namespace}`,
      ),
      card(
        "Instances",
        h("span.detail", "Only listed instances get traffic"),
        table(allocs, columns, (alloc) => alloc.ID),
        shown.more(service.Healthy + service.Unlisted.length),
      ),
    ];
  }

  return { title: qualified(namespace, name), refreshMs: CHECKS_REFRESH_MS, load, view };
}
