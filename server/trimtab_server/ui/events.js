// Tables of what has happened: tasks' events, and the cluster's history.

import { get } from "./api.js";
import { h } from "./dom.js";
import { jobAddress, qualified, variableAddress } from "./format.js";
import { ListLimit, card, empty, exactTime, link, table, time, withCode } from "./parts.js";

export function eventsCard(events, shown) {
  const columns = [
    ["When", (event) => time(event.Time)],
    events[0]?.Allocation && ["Allocation", (event) => event.Allocation],
    ["Task", (event) => event.Task],
    ["Event", (event) => h("span", { class: event.Failed && "failed" }, event.Type)],
    ["Message", (event) => event.Message, "wide"],
  ];
  return (
    events.length > 0 &&
    card("Events", null, table(shown.of(events), columns), shown.more(events.length))
  );
}

/** The newest entries of the history that match a query, and more when asked. */
export class HistoryList {
  #shown;

  constructor(page, limit) {
    this.#shown = new ListLimit(limit, page.reload);
  }

  load(query) {
    return get("/history", { ...query, per_page: this.#shown.limit + 1 });
  }

  view(entries) {
    const columns = [
      ["When", (entry) => exactTime(entry.Time)],
      ["By", (entry) => (entry.Actor ? h("b", entry.Actor) : h("span.detail", "(trimtab)"))],
      ["Action", (entry) => entry.Action],
      ["About", about],
      ["Detail", (entry) => withCode(entry.Detail), "wide"],
    ];
    if (!entries.length) return empty("There are no entries.");
    const shown = this.#shown;
    return [
      table(shown.of(entries), columns, (entry) => entry.ID),
      shown.moreIf(entries.length > shown.limit),
    ];
  }
}

function about({ Namespace, JobID, Path, Nodes }) {
  if (JobID) return link(jobAddress(Namespace, JobID), qualified(Namespace, JobID));
  if (Path) return link(variableAddress(Namespace, Path), qualified(Namespace, Path));
  return Nodes.join(", ");
}
