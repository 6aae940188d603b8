// The difference between two versions of a job, as a tree.

import { h } from "./dom.js";

const MARKS = { Added: "+", Deleted: "−", Edited: "~" };
const CONTEXT = 2; // unchanged lines around a change in a text
const MOST_COMPARED = 4_000_000; // pairs of lines; beyond this, a text is shown as replaced

const changed = (items) => (items ?? []).filter((item) => item.Type in MARKS);

/** `diff` is the server's, from a plan or from a job's versions. */
export function diffView(diff) {
  const lines = contents(diff, 0);
  return lines.length > 0 && h(".diff", { role: "group", "aria-label": "Differences" }, lines);
}

export function diffLine(type, depth, ...text) {
  const mark = h("span.mark", MARKS[type] ?? "");
  return h("p", { class: type.toLowerCase(), vars: { depth } }, mark, h("span", text));
}

function contents(part, depth) {
  return [
    ...changed(part.Fields).flatMap((field) => fieldLines(field, depth)),
    ...changed(part.Objects).flatMap((object) => [
      diffLine(object.Type, depth, object.Name),
      ...contents(object, depth + 1),
    ]),
    ...changed(part.TaskGroups).flatMap((group) => named("Group", group, depth)),
    ...changed(part.Tasks).flatMap((task) => named("Task", task, depth)),
  ];
}

/** A whole group or task that comes or goes is one line: its fields would be mostly defaults. */
function named(kind, part, depth) {
  const top = diffLine(part.Type, depth, h("b", `${kind} "${part.Name}"`), notes(part));
  return [top, ...(part.Type === "Edited" ? contents(part, depth + 1) : [])];
}

function notes({ Annotations }) {
  return Annotations?.length > 0 && h("em", ` (${Annotations.join(", ")})`);
}

function fieldLines(field, depth) {
  const { Type, Name, Old, New } = field;
  if (Old.includes("\n") || New.includes("\n")) {
    const lines = nearChanges(compare(linesOf(Old), linesOf(New)));
    const line = ([type, text]) => diffLine(type, depth + 1, text);
    return [diffLine(Type, depth, `${Name}:`, notes(field)), ...lines.map(line)];
  }
  const [before, after] = [h("del", `"${Old}"`), h("ins", `"${New}"`)];
  const value = { Added: after, Deleted: before, Edited: [before, " → ", after] }[Type];
  return [diffLine(Type, depth, `${Name}: `, value, notes(field))];
}

const linesOf = (text) => (text ? text.split("\n") : []);

/** [type, line] for each line of both texts, keeping their longest common subsequence. */
function compare(old, now) {
  const all = (type, lines) => lines.map((line) => [type, line]);
  if (old.length * now.length > MOST_COMPARED)
    return [...all("Deleted", old), ...all("Added", now)];
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      common[i][j] =
        old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const lines = [];
  let [i, j] = [0, 0];
  while (i < old.length && j < now.length) {
    if (old[i] === now[j]) {
      lines.push(["None", old[i]]);
      [i, j] = [i + 1, j + 1];
    } else if (common[i + 1][j] >= common[i][j + 1]) lines.push(["Deleted", old[i++]]);
    else lines.push(["Added", now[j++]]);
  }
  return [...lines, ...all("Deleted", old.slice(i)), ...all("Added", now.slice(j))];
}

/** Replaces each stretch that is far from any change with an ellipsis. */
function nearChanges(lines) {
  const near = lines.map((_, i) =>
    lines.slice(Math.max(i - CONTEXT, 0), i + CONTEXT + 1).some(([type]) => type !== "None"),
  );
  return lines.flatMap((line, i) =>
    near[i] ? [line] : (near[i - 1] ?? true) ? [["None", "…"]] : [],
  );
}
