// Why a group is not placed, and the scheduler's notes on one that is.

import { h } from "./dom.js";
import { number } from "./format.js";
import { card, table, withCode } from "./parts.js";

const NAMES_SHOWN = 4;

export function whyCard(group, shown) {
  const waits = group.Reason !== "";
  if (!waits && !group.Notes.length) return null;
  const names = ({ Nodes }) => {
    const rest = Nodes.length - NAMES_SHOWN;
    return Nodes.slice(0, NAMES_SHOWN).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
  };
  const columns = [
    ["Nodes", names],
    ["What rules them out", (verdict) => withCode(verdict.Detail), "wide"],
  ];
  const points = (title, items) =>
    items.length > 0 &&
    h(
      ".points",
      waits && h("h3", title),
      h(
        "ul",
        items.map((item) => h("li", withCode(item))),
      ),
    );
  return card(
    waits ? `Why group ${group.Group} is not placed` : `Notes on group ${group.Group}`,
    h("span.detail", `${number(group.Placed)} of ${number(group.Wanted)} placed`),
    points("What would help", group.Remedies),
    points("Notes", group.Notes),
    waits &&
      group.Nodes.length > 0 && [
        table(shown.of(group.Nodes), columns),
        shown.more(group.Nodes.length),
      ],
  );
}
