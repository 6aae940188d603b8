// Writing and deleting variables. Each is refused if the variable has changed since it was read.

import { get, path, post, remove } from "../api.js";
import { confirm } from "../dialog.js";
import { diffLine } from "../diff.js";
import { h } from "../dom.js";
import { qualified, variableAddress } from "../format.js";
import { PairsEditor } from "../pairs.js";
import { Failure, empty } from "../parts.js";

const CHANGED =
  "The variable has changed since this dialog opened, so nothing was done. Open it again.";

export const allowedOn = (namespace, name) =>
  get("/ui/variable-actions", { namespace, path: name });

/** For `catch`. The server's reply to a conflict is the variable itself, which must not be shown. */
const onConflict = (message) => (error) => {
  throw error.status === 409 ? new Failure(message) : error;
};

function write(namespace, name, items, index) {
  return post(path`/var/${name}`, { Items: items }, { namespace, cas: index });
}

export function createVariable(page, session) {
  const pairs = new PairsEditor({ "": "" });
  const namespaces = session.namespacesFor("write-variable").map((name) => h("option", name));
  const field = {
    name: "path",
    required: true,
    placeholder: "nomad/jobs/web",
    autocomplete: "off",
    autocapitalize: "off",
  };
  confirm({
    title: "New variable",
    wide: true,
    body: (changed) => [
      h("label", "Path", h("input", field)),
      h("label", "Namespace", h("select", { name: "namespace" }, namespaces)),
      pairs.view(changed),
    ],
    async preview(fields) {
      const allowed = await allowedOn(fields.get("namespace"), fields.get("path"));
      if (!allowed.includes("write-variable"))
        throw new Failure("Your token may not write to this path.");
      return { allowed, view: keyChanges({}, pairs.items) };
    },
    verb: "Create",
    async act(fields, { allowed }) {
      const [namespace, name] = [fields.get("namespace"), fields.get("path")];
      await write(namespace, name, pairs.items, 0).catch(
        onConflict("A variable already has this path."),
      );
      if (allowed.includes("read-variable")) page.go(variableAddress(namespace, name));
      else page.reload();
    },
  });
}

export function editVariable(page, { Namespace, Path, Items, ModifyIndex }) {
  const pairs = new PairsEditor(Items);
  confirm({
    title: `Edit ${qualified(Namespace, Path)}`,
    wide: true,
    body: (changed) => [
      h("p", "Templates that read it are rendered again, which may restart their tasks."),
      pairs.view(changed),
    ],
    preview: async () => ({ view: keyChanges(Items, pairs.items) }),
    verb: "Save",
    act: () =>
      write(Namespace, Path, pairs.items, ModifyIndex).then(page.reload, onConflict(CHANGED)),
  });
}

export function deleteVariable(page, { Namespace, Path, Items, ModifyIndex }) {
  confirm({
    title: `Delete ${qualified(Namespace, Path)}?`,
    body: [h("p", "This cannot be undone."), keyChanges(Items, {})],
    verb: "Delete",
    danger: true,
    act: () =>
      remove(path`/var/${Path}`, { namespace: Namespace, cas: ModifyIndex }).then(
        () => page.go("/ui/variables"),
        onConflict(CHANGED),
      ),
  });
}

/** Names the keys that change, without their values. */
function keyChanges(before, after) {
  const typeOf = (key) => {
    if (!Object.hasOwn(before, key)) return "Added";
    return !Object.hasOwn(after, key) ? "Deleted" : before[key] !== after[key] && "Edited";
  };
  const lines = Object.keys({ ...before, ...after })
    .filter(typeOf)
    .map((key) => diffLine(typeOf(key), 0, key));
  return lines.length ? h(".diff", lines) : empty("Nothing changes.");
}
