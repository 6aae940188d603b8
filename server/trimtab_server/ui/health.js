// The server's judgement of health, and the problems that it names. Nothing is judged here.

import { h } from "./dom.js";
import { allocationAddress, number } from "./format.js";
import { badge, jobLink, link, nodeLink, time, withCode } from "./parts.js";

const WORST_FIRST = ["down", "degraded", "waiting", "deploying", "healthy", "complete", "stopped"];

export const severity = (status) => WORST_FIRST.indexOf(status);

/** "1 of 2 healthy", for a job or a group. For a job with runs, how the last one stands. */
export function healthCounts({ Status, Healthy, Complete, Wanted, Runs }) {
  if (Runs?.length) return `last run ${Runs[0].Outcome}`;
  if (!Wanted || Status === "stopped") return "";
  const [n, word] = Complete && !Healthy ? [Complete, "complete"] : [Healthy, "healthy"];
  return `${number(n)} of ${number(Wanted)} ${word}`;
}

/** `subject(problem)` names what a problem is about. */
export function problemList(problems, subject = subjectInCluster) {
  const item = (problem) =>
    h(
      "li",
      {
        key: JSON.stringify(
          ["Namespace", "JobID", "Group", "Kind", "Task"].map((key) => problem[key]),
        ),
      },
      badge(problem.Status),
      h(".subject", subject(problem), h("span.detail", healthCounts(problem))),
      h(".cause", h("p", withCode(problem.Cause)), evidence(problem)),
      h("p.where.detail", where(problem)),
    );
  return h("ul.problems", problems.map(item));
}

function subjectInCluster({ Namespace, JobID, Group, NodeID, NodeName }) {
  if (JobID) return h("span", jobLink(Namespace, JobID), Group && h("span.detail", `.${Group}`));
  return NodeID ? h("b", "Node ", nodeLink(NodeID, NodeName)) : h("b", "The server");
}

function evidence({ Cause, Output, Stderr, Use }) {
  const quotedWhole = Cause.includes(Output.trim().replace(/\s+/g, " "));
  return [
    Use && h("p.detail", Use),
    Stderr.length > 0 && h("pre.evidence", { title: "The end of stderr" }, Stderr.join("\n")),
    !quotedWhole && h("details", h("summary", "Output"), h("pre.evidence", Output)),
  ];
}

function where({ AllocID, JobID, NodeName, Since }) {
  const example = JobID && AllocID && link(allocationAddress(AllocID), `on ${NodeName}`);
  return [example, example && Since > 0 && " · ", Since > 0 && time(Since)];
}
