// The variables, and one of them with its items.

import { allowedOn, createVariable, deleteVariable, editVariable } from "../actions/variable.js";
import { get, path } from "../api.js";
import { h } from "../dom.js";
import { byName, count, matches, qualified, variableAddress } from "../format.js";
import { ListLimit, action, card, empty, filterBox, heading, table, time } from "../parts.js";

const label = (variable) => qualified(variable.Namespace, variable.Path);

export function variablesPage(page) {
  const shown = new ListLimit(50, page.draw);
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    page.draw();
  };
  const columns = [
    [
      "Path",
      (each) => h("a.job-link", { href: variableAddress(each.Namespace, each.Path) }, each.Path),
      "wide",
    ],
    ["Namespace", (each) => each.Namespace],
    ["Created", (each) => time(each.CreateTime), "figure"],
    ["Changed", (each) => time(each.ModifyTime), "figure"],
  ];

  function view(session, variables) {
    const found = variables.filter((each) => matches(filter, label(each)));
    const list = [
      table(shown.of(found), columns, (each) => `${each.Namespace} ${each.Path}`),
      shown.more(found.length),
    ];
    return [
      heading(
        "Variables",
        count(variables.length, "variable"),
        filterBox("Filter by path", filter, setFilter),
        session.maySomewhere("write-variable") &&
          action("New variable", () => createVariable(page, session), { kind: "primary" }),
      ),
      h(
        "section.card",
        found.length
          ? list
          : empty(variables.length ? "No variable matches." : "There are no variables."),
      ),
    ];
  }

  return { title: "Variables", load: () => get("/vars", { namespace: "*" }), view };
}

export function variablePage(page, name, namespace = "default") {
  const revealed = new Set();
  const toggle = ([key]) => {
    const onclick = () => {
      if (!revealed.delete(key)) revealed.add(key);
      page.draw();
    };
    const verb = revealed.has(key) ? "Hide" : "Show";
    return h("button.small", { "aria-label": `${verb} ${key}`, onclick }, verb);
  };
  const columns = [
    ["Key", ([key]) => h("code", key)],
    [
      "Value",
      ([key, value]) => (revealed.has(key) ? h("pre.secret", value) : h("span.detail", "••••••••")),
      "wide",
    ],
    ["", toggle, "figure"],
  ];

  async function load() {
    const [variable, allowed] = await Promise.all([
      get(path`/var/${name}`, { namespace }),
      allowedOn(namespace, name),
    ]);
    return { variable, allowed };
  }

  function view(_, { variable, allowed }) {
    const items = Object.entries(variable.Items).sort(([a], [b]) => byName(a, b));
    return [
      heading(
        name,
        [`Variable in namespace ${namespace} · changed `, time(variable.ModifyTime)],
        allowed.includes("write-variable") && action("Edit", () => editVariable(page, variable)),
        allowed.includes("delete-variable") &&
          action("Delete", () => deleteVariable(page, variable)),
      ),
      card(
        "Items",
        null,
        table(items, columns, ([key]) => key),
      ),
    ];
  }

  return { title: qualified(namespace, name), load, view };
}
