// Promoting, failing, pausing and resuming a deployment.

import { get, path, post } from "../api.js";
import { confirm } from "../dialog.js";
import { diffView } from "../diff.js";
import { h } from "../dom.js";
import { action, notice } from "../parts.js";
import { effectsView } from "../plan.js";

export const isActive = (deployment) => ["running", "paused"].includes(deployment?.Status);

const awaitsPromotion = (group) => group.DesiredCanaries > 0 && !group.Promoted;

export function deploymentActions(page, session, deployment) {
  const may = (name) => isActive(deployment) && session.may(name, deployment.Namespace);
  const paused = deployment.Status === "paused";
  const hasCanaries = !paused && Object.values(deployment.TaskGroups).some(awaitsPromotion);
  return [
    may("pause") &&
      action(paused ? "Resume" : "Pause", () => setPaused(page, deployment, !paused), {
        key: "pause",
      }),
    may("fail") && action("Fail", () => fail(page, deployment)),
    may("promote") &&
      hasCanaries &&
      action("Promote", () => promote(page, deployment), { kind: "primary" }),
  ];
}

/** The job's versions, newest first, each with its difference from `base` or the one before it. */
function readVersions({ JobID, Namespace }, base = "") {
  return get(path`/job/${JobID}/versions`, {
    namespace: Namespace,
    diffs: true,
    diff_version: base,
  });
}

function promote(page, deployment) {
  const effects = ([name, group]) => [
    name,
    [
      [group.HealthyAllocs, "healthy as canary", "good"],
      [group.DesiredCanaries - group.HealthyAllocs, "not healthy yet", "warn"],
      [group.DesiredTotal - group.DesiredCanaries, "more to replace", "warn"],
    ],
  ];
  confirm({
    title: `Promote version ${deployment.JobVersion}?`,
    body: h("p", "The remaining allocations are replaced with the canaries' version."),
    wide: true,
    async preview() {
      const [{ TaskGroups }, { Versions, Diffs }] = await Promise.all([
        get(path`/deployment/${deployment.ID}`),
        readVersions(deployment),
      ]);
      const groups = Object.entries(TaskGroups).filter(([, group]) => awaitsPromotion(group));
      const place = Versions.findIndex((each) => each.Version === deployment.JobVersion);
      const diff = Diffs?.[place] && diffView(Diffs[place]);
      const changes = diff && [
        h("h3", `Changes since version ${Versions[place + 1].Version}`),
        diff,
      ];
      return { view: [effectsView(groups.map(effects)), changes] };
    },
    verb: "Promote",
    act: () => post(path`/deployment/promote/${deployment.ID}`, { All: true }).then(page.reload),
  });
}

function fail(page, deployment) {
  confirm({
    title: `Fail the deployment of version ${deployment.JobVersion}?`,
    body: h("p", "No more allocations are updated to this version."),
    async preview() {
      const { Versions, Diffs } = await readVersions(deployment, deployment.JobVersion);
      const place = Versions.findIndex((version) => version.Stable && !version.Stop);
      const stable = place >= 0 && Diffs[place].Type !== "None" && Versions[place];
      const reverts = Object.values(deployment.TaskGroups).some((group) => group.AutoRevert);
      if (reverts && stable) {
        return {
          view: notice(
            "busy",
            `The job has auto_revert, so it goes back to version ${stable.Version}.`,
          ),
        };
      }
      const why = reverts ? "it has no other stable version" : "it has no auto_revert";
      return { view: notice("warn", `The job is not reverted, since ${why}.`) };
    },
    verb: "Fail",
    danger: true,
    act: () => post(path`/deployment/fail/${deployment.ID}`, {}).then(page.reload),
  });
}

function setPaused(page, deployment, pause) {
  const verb = pause ? "Pause" : "Resume";
  confirm({
    title: `${verb} the deployment of version ${deployment.JobVersion}?`,
    body: h(
      "p",
      pause
        ? "No more allocations are updated until it is resumed."
        : "The remaining allocations are updated.",
    ),
    verb,
    act: () => post(path`/deployment/pause/${deployment.ID}`, { Pause: pause }).then(page.reload),
  });
}
