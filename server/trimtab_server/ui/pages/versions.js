// A job's versions, and how they differ.

import { revertJob } from "../actions/job.js";
import { get, nullOn, path } from "../api.js";
import { diffView } from "../diff.js";
import { h } from "../dom.js";
import { jobAddress } from "../format.js";
import { ListLimit, action, badge, card, empty, link, time } from "../parts.js";
import { jobTab } from "./job-frame.js";

export const versionsPage = jobTab("Versions", (page, id, namespace) => {
  const shown = new ListLimit(10, page.draw, 20);
  let base = ""; // the version that all are compared with; if empty, each with the one before it

  async function load() {
    const read = (query) => get(path`/job/${id}/versions`, { namespace, ...query });
    const compared = base && (await read({ diff_version: base }).catch(nullOn(404)));
    if (!compared) base = ""; // it has been collected
    return { ...(compared || (await read({ diffs: true }))), compared: base };
  }

  function baseChoice(versions) {
    const onchange = (event) => {
      base = event.target.value;
      page.reload();
    };
    const option = ({ Version }) =>
      h("option", { key: Version, value: Version }, `version ${Version}`);
    const options = [h("option", { value: "" }, "the one before it"), versions.map(option)];
    return h("label.inline", "Compare each with", h("select", { value: base, onchange }, options));
  }

  function view(session, { job, Versions, Diffs, compared }) {
    const differences = (version, i) => {
      if (compared === String(version.Version))
        return empty("The others are compared with this one.");
      if (!Diffs?.[i])
        return empty(
          version.Version ? "Earlier versions are no longer kept." : "The first version.",
        );
      const before = compared || Versions[i + 1].Version;
      return diffView(Diffs[i]) || empty(`The same job as version ${before}.`);
    };
    const versionCard = (version, i) => {
      const isCurrent = version.Version === Versions[0].Version;
      const revert = () => revertJob(page, session, version);
      const tools = [
        h(
          ".tools.first",
          isCurrent && badge("current"),
          version.Stable && badge("stable"),
          version.Stop && badge("stopped"),
          version.VersionTag &&
            h("span.badge", { title: version.VersionTag.Description }, version.VersionTag.Name),
          h("span.detail", time(version.SubmitTime)),
        ),
        h(
          ".tools",
          link(`${jobAddress(namespace, id, "definition")}?version=${version.Version}`, "Source"),
          !isCurrent &&
            !job.ParentID &&
            session.may("revert", namespace) &&
            action("Revert", revert, { kind: "small" }),
        ),
      ];
      return card(`Version ${version.Version}`, tools, differences(version, i));
    };
    return [
      Versions.length > 2 && baseChoice(Versions),
      shown.of(Versions).map(versionCard),
      shown.more(Versions.length),
    ];
  }

  return { load, view };
});
