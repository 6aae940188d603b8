// Which node holds whose data.

import { get, path, remove } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { count, matches, qualified } from "../format.js";
import {
  ListLimit,
  action,
  empty,
  filterBox,
  heading,
  jobLink,
  nodeLink,
  notice,
  shortId,
  table,
} from "../parts.js";

const slot = (claim) => `${claim.JobID}.${claim.TaskGroupName}[${claim.AllocIndex}]`;
const label = (claim) => qualified(claim.Namespace, slot(claim));

export function claimsPage(page) {
  const shown = new ListLimit(50, page.draw);
  let filter = "";
  const setFilter = (text) => {
    filter = text;
    page.draw();
  };

  function view(session, claims) {
    const button = (claim) =>
      session.may("delete-claim", claim.Namespace) &&
      action("Delete", () => deleteClaim(page, claim), {
        kind: "small",
        label: `Delete the claim of ${label(claim)}…`,
      });
    const columns = [
      ["Owner", (claim) => jobLink(claim.Namespace, claim.JobID, slot(claim))],
      ["ID", (claim) => shortId(claim.ID)],
      ["Node", (claim) => nodeLink(claim.NodeID, claim.NodeName)],
      [
        "Data",
        (claim) => [claim.Data, !claim.InUse && h("span.detail", " (an earlier copy)")],
        "wide",
      ],
      ["", button, "figure"],
    ];
    const found = claims.filter((claim) =>
      matches(filter, `${label(claim)} ${claim.ID} ${claim.NodeName} ${claim.Data}`),
    );
    const list = [table(shown.of(found), columns, (claim) => claim.ID), shown.more(found.length)];
    return [
      heading(
        "Claims",
        `${count(claims.length, "claim")}. A claim keeps an allocation on the node that has its data.`,
        filterBox("Filter by job, node or data", filter, setFilter),
      ),
      h(
        "section.card",
        found.length
          ? list
          : empty(claims.length ? "No claim matches." : "No job keeps data on a node."),
      ),
    ];
  }

  return { title: "Claims", load: () => get("/volumes/claims", { namespace: "*" }), view };
}

function deleteClaim(page, claim) {
  confirm({
    title: `Give up the data of ${label(claim)}?`,
    body: [
      h("p", `Its data (${claim.Data}) is on ${claim.NodeName}.`),
      notice(
        "bad",
        claim.InUse && "Its next allocation may start empty on another node. ",
        "An ephemeral disk is deleted once its allocation has ended. The files of a host volume or a mount are kept.",
      ),
    ],
    verb: "Delete the claim",
    danger: true,
    act: () => remove(path`/volumes/claim/${claim.ID}`).then(page.reload),
  });
}
