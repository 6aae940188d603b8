// Editing a job file, planning it and running it.

import { nameOf, runJob } from "../actions/job.js";
import { post } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { jobAddress, qualified } from "../format.js";
import { PairsEditor } from "../pairs.js";
import { action, card, heading, notice } from "../parts.js";
import { planJob, planView } from "../plan.js";
import { mayEdit } from "./job-frame.js";
import { asJson, olderFileNotice, readVersion } from "./source.js";

const EXAMPLE = `job "hello" {
  group "web" {
    network {
      port "http" { to = 80 }
    }

    task "nginx" {
      driver = "docker"
      config {
        image = "nginx:stable"
        ports = ["http"]
      }
    }
  }
}
`;

export function runPage(page) {
  return editor(page, "Run a job", "/ui/jobs", async () => ({ text: EXAMPLE }));
}

export function editPage(page, id, namespace) {
  return editor(page, `Edit ${qualified(namespace, id)}`, jobAddress(namespace, id), async () => {
    const { version, source } = await readVersion(namespace, id);
    return {
      edited: version,
      note: source
        ? olderFileNotice(version, source)
        : notice("warn", "No file was kept, so this is the job as JSON."),
      text: source?.Source ?? asJson({ ...version, Stop: false }),
      variables: source?.Variables,
      flags: source?.VariableFlags,
    };
  });
}

/** `begin` gives the draft to start from. Once changed, a draft is kept until it is run or discarded. */
function editor(page, title, back, begin) {
  const address = location.pathname;
  let draft = page.drafts.get(address);

  async function load() {
    if (draft) return;
    const { flags, variables = "", ...rest } = await begin();
    draft ??= { ...rest, variables, flags: new PairsEditor(flags) };
  }

  function changed() {
    page.drafts.set(address, draft);
    page.draw();
  }

  function leave(to) {
    page.drafts.delete(address);
    page.go(to);
  }

  function cancel() {
    if (!page.drafts.has(address)) return leave(back);
    confirm({
      title: "Discard your changes?",
      verb: "Discard",
      danger: true,
      act: async () => leave(back),
    });
  }

  function field(name, label, rows) {
    const oninput = (event) => {
      draft[name] = event.target.value;
      changed();
    };
    const props = { value: draft[name], "aria-label": label, rows, oninput };
    return h("textarea.editor", { ...props, spellcheck: "false", autocapitalize: "off" });
  }

  function planAndRun(namespaces) {
    const { text, variables, flags, edited } = draft;
    confirm({
      title: "Plan",
      wide: true,
      async preview() {
        const inputs = { Variables: variables, VariableFlags: flags.items };
        const namespace = edited?.Namespace ?? namespaces[0];
        const job = await post("/jobs/parse", { JobHCL: text, ...inputs }, { namespace });
        // A job stays in its namespace, which a flag may have chosen against the file's.
        job.Namespace = edited?.Namespace ?? (job.Namespace || namespace);
        const plan = await planJob(job);
        const format = text.trimStart().startsWith("{") ? "json" : "hcl2";
        return {
          job,
          index: plan.JobModifyIndex,
          submission: { Source: text, Format: format, ...inputs },
          view: [whatRuns(job, plan, edited), planView(plan)],
        };
      },
      verb: "Run",
      async act(_, { job, submission, index }) {
        await runJob(job, submission, index);
        leave(jobAddress(job.Namespace, job.ID));
      },
    });
  }

  function view(session) {
    const allowed = session.namespacesFor("run").filter((name) => mayEdit(session, name));
    const mayRun = draft.edited ? allowed.includes(draft.edited.Namespace) : allowed.length > 0;
    const namespaces = allowed.toSorted((a, b) => (b === "default") - (a === "default"));
    const plan = action("Plan", () => planAndRun(namespaces), { kind: "primary" });
    return [
      heading(
        title,
        "Nothing changes until you have seen the plan and confirmed it.",
        h("button", { onclick: cancel }, "Cancel"),
        mayRun && plan,
      ),
      !mayRun && notice("warn", "Your token does not allow planning and running this job."),
      draft.note,
      h(
        ".with-side",
        card(
          "Job file",
          h("span.detail", "HCL or JSON"),
          field("text", "Text of the job file", 30),
        ),
        card(
          "Input variables",
          null,
          h("h3", "Values"),
          draft.flags.view(changed),
          h("h3", "Variable file"),
          field("variables", "Variable file", 6),
        ),
      ),
    ];
  }

  return { title, load, view };
}

/** Says which job the file is about, and warns if that is not the one whose editing began. */
function whatRuns(job, { JobModifyIndex: index }, edited) {
  const name = h("b", nameOf(job));
  const isEdited = job.ID === edited?.ID;
  if (!index && edited && !isEdited) {
    return notice(
      "warn",
      "This creates the job ",
      name,
      `, and leaves ${nameOf(edited)} as it is.`,
    );
  }
  if (!index) return h("p", "This creates the job ", name, ".");
  if (!isEdited) return notice("warn", "The job ", name, " already exists, and this replaces it.");
  if (index === edited.JobModifyIndex) return h("p", "This updates the job ", name, ".");
  return notice(
    "bad",
    name,
    " has changed since you began to edit it. Running your file undoes that change.",
  );
}
