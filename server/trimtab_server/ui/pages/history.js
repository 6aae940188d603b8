// Who or what has changed the cluster, or one job.

import { h } from "../dom.js";
import { HistoryList } from "../events.js";
import { heading } from "../parts.js";
import { jobTab } from "./job-frame.js";

const FILTERS = { job: "Job ID", node: "Node name", actor: "Token name" };

export function historyPage(page) {
  const history = new HistoryList(page, 50);
  const query = { namespace: "*", job: "", node: "", actor: "" };
  const field = ([name, label]) => {
    const oninput = (event) => {
      query[name] = event.target.value.trim();
      page.reloadSoon();
    };
    return h("input.narrow", {
      key: name,
      type: "search",
      placeholder: label,
      "aria-label": label,
      oninput,
    });
  };
  return {
    title: "History",
    load: () => history.load(query),
    view: (_, entries) => [
      heading(
        "History",
        "Writes through the API, and trimtab's own decisions",
        Object.entries(FILTERS).map(field),
      ),
      h("section.card", history.view(entries)),
    ],
  };
}

export const jobHistoryPage = jobTab("History", (page, id, namespace) => {
  const history = new HistoryList(page, 50);
  return {
    load: async () => ({ entries: await history.load({ namespace, job: id }) }),
    view: (_, { entries }) => h("section.card", history.view(entries)),
  };
});
