// Starting one run of a parameterized or periodic job.

import { path, post } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { jobAddress } from "../format.js";
import { planIfAllowed } from "../plan.js";
import { nameOf, readAgain } from "./job.js";

export function dispatchJob(page, session, job) {
  const { MetaRequired, MetaOptional, Payload } = job.ParameterizedJob;
  const keys = [...(MetaRequired ?? []), ...(MetaOptional ?? [])];
  const optional = (required) => !required && h("span.detail", " (optional)");
  const metaField = (key) => {
    const required = Boolean(MetaRequired?.includes(key));
    const placeholder = !required && job.Meta?.[key];
    const field = { name: `meta.${key}`, required, placeholder, autocomplete: "off" };
    return h("label", h("span", key, optional(required)), h("input", field));
  };
  const required = Payload === "required";
  confirm({
    title: `Dispatch ${nameOf(job)}?`,
    body: [
      keys.map(metaField),
      Payload !== "forbidden" &&
        h(
          "label",
          h("span", "Payload", optional(required)),
          h("textarea", { name: "payload", rows: 4, required, spellcheck: "false" }),
        ),
    ],
    preview: () => previewRun(session, job),
    verb: "Dispatch",
    async act(fields) {
      // A key that is left empty is not sent, so that the job's own value applies.
      const meta = keys.map((key) => [key, fields.get(`meta.${key}`)]).filter(([, value]) => value);
      const body = { Meta: Object.fromEntries(meta), Payload: base64(fields.get("payload") ?? "") };
      const run = await post(path`/job/${job.ID}/dispatch`, body, { namespace: job.Namespace });
      if (!page.closed.aborted) page.go(jobAddress(job.Namespace, run.DispatchedJobID));
    },
  });
}

export function launchJob(page, session, job) {
  confirm({
    title: `Run ${nameOf(job)} now?`,
    body: h("p", "This starts one run. Its schedule stays as it is."),
    preview: () => previewRun(session, job),
    verb: "Run now",
    act: () =>
      post(path`/job/${job.ID}/periodic/force`, {}, { namespace: job.Namespace }).then(page.reload),
  });
}

/** Plans the job as an ordinary one of another name, which is what a run is. */
async function previewRun(session, parent) {
  const job = await readAgain(parent);
  for (const group of job.TaskGroups) for (const task of group.Tasks) task.DispatchPayload = null;
  const run = { ...job, ID: `${job.ID}/preview`, Periodic: null, ParameterizedJob: null };
  return { view: await planIfAllowed(session, run, { diff: false }) };
}

function base64(text) {
  return btoa(
    Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""),
  );
}
