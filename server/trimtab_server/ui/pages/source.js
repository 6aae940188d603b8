// The file that a version of a job came from, and the job as the server holds it.

import { readSource } from "../actions/job.js";
import { get, path } from "../api.js";
import { h } from "../dom.js";
import { card, choice, facts, notice, sourceText } from "../parts.js";
import { jobTab } from "./job-frame.js";

/**
 * A version, with the nearest file at or before it. Scaling makes a version that has no file, and
 * so does a client that sends only JSON.
 */
export async function readVersion(namespace, id, number = null) {
  const { Versions } = await get(path`/job/${id}/versions`, { namespace });
  const place = number === null ? 0 : Versions.findIndex((each) => each.Version === number);
  if (place < 0) return {};
  for (const earlier of Versions.slice(place)) {
    const source = await readSource(earlier);
    if (source) return { version: Versions[place], source };
  }
  return { version: Versions[place], source: null };
}

export function olderFileNotice({ Version }, source) {
  return (
    source.Version !== Version &&
    notice(
      "warn",
      `Version ${Version} was made without a file, as by scaling. This is the file of version ${source.Version}.`,
    )
  );
}

export const asJson = (job) => JSON.stringify(job, null, 2);

export const sourcePage = jobTab("Source", (page, id, namespace) => {
  const asked = new URLSearchParams(location.search).get("version");
  let format = "File";
  const setFormat = (chosen) => {
    format = chosen;
    page.draw();
  };

  function view(_, { version, source }) {
    if (!version) return notice("warn", `The job has no version ${asked}.`);
    const title = `Version ${version.Version}`;
    const json = () => sourceText("The job as JSON", asJson(version));
    if (!source)
      return card(title, h("span.detail", "No file was kept, so this is the job as JSON."), json());
    const tools = choice("Format", ["File", "JSON"], format, setFormat);
    if (format === "JSON") return card(title, tools, json());
    const flags = Object.entries(source.VariableFlags ?? {});
    return [
      card(title, tools, olderFileNotice(version, source), sourceText("Job file", source.Source)),
      (flags.length > 0 || source.Variables) &&
        card(
          "Input variables",
          null,
          facts(flags),
          source.Variables && sourceText("Variable file", source.Variables),
        ),
    ];
  }

  return { load: () => readVersion(namespace, id, asked === null ? null : Number(asked)), view };
});
