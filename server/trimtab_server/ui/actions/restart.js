// Restarting allocations in place, and replacing one.

import { get, nullOn, path, pause, post } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { byName, count, number } from "../format.js";
import { Failure, empty, meter, notice } from "../parts.js";
import { firstFew } from "../plan.js";
import { nameOf } from "./job.js";

const POLL_MS = 500;
// For a group with no `update` block, in nanoseconds.
const USUAL_UPDATE = { MinHealthyTime: 10e9, HealthyDeadline: 300e9 };

const readAllocation = (id) => get(path`/ui/allocation/${id}`).catch(nullOn(404));
const restart = (alloc) => post(path`/client/allocation/${alloc.ID}/restart`, {});
const isServing = (alloc) => alloc?.DesiredStatus === "run" && alloc.ClientStatus === "running";

export function restartJob(page, job) {
  confirm({
    title: `Restart ${nameOf(job)}?`,
    body: [
      h(
        "p",
        "Its tasks restart in place. Each batch must be healthy again before the next begins. Closing this dialog ends the restart.",
      ),
      h(
        "label",
        "Allocations at a time",
        h("input", { type: "number", name: "size", value: 1, min: 1, required: true }),
      ),
    ],
    async preview(fields) {
      const query = { namespace: job.Namespace, task_states: false };
      const allocs = (await get(path`/job/${job.ID}/allocations`, query)).filter(isServing);
      if (!allocs.length) throw new Failure("It has no running allocations.");
      allocs.sort((a, b) => byName(a.Name, b.Name));
      const size = Number(fields.get("size"));
      const batches = [...Map.groupBy(allocs, (_, i) => Math.floor(i / size)).values()];
      const view = [
        h(
          "p",
          `${count(allocs.length, "allocation")} will restart, in ${count(batches.length, "step")}:`,
        ),
        firstFew(allocs.map((alloc) => `${alloc.Name} on ${alloc.NodeName}`)),
        groupsLeftEmpty(batches).map((group) =>
          notice("warn", `All of group ${group} restarts at once, so for a time none of it runs.`),
        ),
      ];
      return { batches, view };
    },
    verb: "Restart",
    act: (_, { batches }, dialog) => restartInTurn(job, batches, dialog).then(page.reload),
  });
}

function groupsLeftEmpty(batches) {
  const groups = batches.flatMap((batch) => [...new Set(batch.map((alloc) => alloc.TaskGroup))]);
  return groups.filter((group) => groups.indexOf(group) === groups.lastIndexOf(group));
}

async function restartInTurn(job, batches, { show, signal }) {
  const total = batches.flat().length;
  let done = 0;
  for (const batch of batches) {
    if (signal.aborted) return;
    const report = (text) =>
      show([
        h("p", `${number(done)} of ${number(total)} restarted`),
        meter(done / total, "good"),
        empty(text),
      ]);
    report(`Restarting ${batch[0].Name}`);
    const one = async ({ ID, TaskGroup }) => {
      // Read again, so that a task's own restart is not mistaken for this one.
      const before = await readAllocation(ID);
      if (!isServing(before) || signal.aborted) return;
      await restart(before);
      const update = job.TaskGroups.find((group) => group.Name === TaskGroup)?.Update;
      const limits = {
        ...USUAL_UPDATE,
        ...update,
        ...(batch === batches.at(-1) && { MinHealthyTime: 0 }),
      };
      await untilBack(before, limits, report, signal);
    };
    const failed = (await Promise.allSettled(batch.map(one))).find(({ reason }) => reason);
    if (failed) throw failed.reason;
    done += batch.length;
  }
}

/** Waits until the tasks have started again, and have been healthy for `MinHealthyTime`. */
async function untilBack(before, { MinHealthyTime, HealthyDeadline }, report, signal) {
  const deadline = performance.now() + HealthyDeadline / 1e6;
  const running = Object.entries(before.TaskStates).filter(([, task]) => task.State === "running");
  const giveUp = (why) =>
    new Failure(`${before.Name} ${why}. No further allocations were restarted.`);
  let steady = { starts: null, since: 0 };
  while (!signal.aborted) {
    const now = await readAllocation(before.ID);
    if (now?.DesiredStatus !== "run" || now.ClientStatus === "complete") return;
    const cause = now.Cause && `: ${now.Cause}`;
    if (!["pending", "running"].includes(now.ClientStatus))
      throw giveUp(`is ${now.ClientStatus}${cause}`);
    const isBack =
      now.Ready && running.every(([name, old]) => now.TaskStates[name].StartedAt !== old.StartedAt);
    const starts = isBack ? running.map(([name]) => now.TaskStates[name].StartedAt).join() : null;
    if (starts !== steady.starts) steady = { starts, since: performance.now() };
    if (isBack && performance.now() - steady.since >= MinHealthyTime / 1e6) return;
    if (performance.now() > deadline) throw giveUp(`was not healthy by its deadline${cause}`);
    report(`Waiting for ${before.Name} to ${isBack ? "stay" : "be"} healthy${cause}`);
    await pause(POLL_MS, signal);
  }
}

export function restartAllocation(page, alloc) {
  confirm({
    title: `Restart ${alloc.Name}?`,
    body: h("p", `Its running tasks stop, and start again on ${alloc.NodeName}.`),
    preview: () => othersServing(alloc),
    verb: "Restart",
    act: () => restart(alloc).then(page.reload),
  });
}

export function rescheduleAllocation(page, alloc) {
  confirm({
    title: `Reschedule ${alloc.Name}?`,
    body: h(
      "p",
      "It is stopped, and the scheduler places a replacement, on another node if it can.",
    ),
    preview: () => othersServing(alloc),
    verb: "Reschedule",
    danger: true,
    act: () => post(path`/allocation/${alloc.ID}/stop`, {}).then(page.reload),
  });
}

async function othersServing({ ID, JobID, Namespace, TaskGroup }) {
  const [{ Groups }, alloc] = await Promise.all([
    get(path`/job/${JobID}/health`, { namespace: Namespace }),
    get(path`/ui/allocation/${ID}`),
  ]);
  const others = (Groups.find((group) => group.Name === TaskGroup)?.Healthy ?? 0) - alloc.Ready;
  return {
    view:
      others > 0
        ? notice("good", `Group ${TaskGroup} has ${count(others, "other healthy allocation")}.`)
        : notice("warn", `Group ${TaskGroup} has no other healthy allocation.`),
  };
}
