// The dialog that previews a change, and asks before it is made.

import { pause } from "./api.js";
import { h, render } from "./dom.js";
import { empty, problem } from "./parts.js";

const TYPING_MS = 250;

const dialog = document.getElementById("dialog");
let opened = new AbortController();

// The event comes late, so by then the dialog may be open again for another question.
dialog.addEventListener("close", () => dialog.open || opened.abort());

/**
 * `body` is what the dialog always shows: a view, or a function from `changed` to one.
 *
 * `preview(fields)` gives `{ view, ... }`. It runs again whenever a field changes, and nothing can
 * be confirmed until the preview is that of the present fields.
 *
 * `act(fields, previewed, { show, signal })` makes the change. `show` replaces the preview with its
 * progress, and `signal` says that the dialog was closed. If it fails, the dialog stays and says why.
 */
export function confirm({ title, body, preview, verb, act, danger = false, wide = false }) {
  opened.abort();
  opened = new AbortController();
  const { signal } = opened;
  const form = () => dialog.querySelector("form");
  let state = { previewed: preview ? null : {}, current: !preview };
  let round = 0;

  function set(change) {
    state = { ...state, ...change };
    if (!signal.aborted) render(dialog, view());
  }

  async function refresh(delay = 0) {
    if (!preview) return;
    const own = ++round;
    set({ checking: true, current: false, previewError: null });
    await pause(delay, signal);
    if (own !== round || signal.aborted) return;
    const invalid = form().querySelector(":is(input, textarea):invalid");
    const outcome = await previewOf(invalid);
    if (own === round) set({ ...outcome, checking: false });
  }

  async function previewOf(invalid) {
    if (invalid) {
      const name = invalid.ariaLabel ?? invalid.labels[0].firstChild.textContent;
      return { previewed: { view: empty(`${name}: ${invalid.validationMessage}`) } };
    }
    try {
      return { previewed: await preview(new FormData(form())), current: true };
    } catch (previewError) {
      return { previewed: null, previewError };
    }
  }

  function changed() {
    set({ failure: null });
    refresh(TYPING_MS);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (state.busy || !state.current) return;
    const fields = new FormData(form());
    set({ busy: true, failure: null });
    try {
      await act(fields, state.previewed, { show: (progress) => set({ progress }), signal });
      if (!signal.aborted) dialog.close();
    } catch (failure) {
      set({ busy: false, progress: null, failure });
      refresh(); // what failed may have been out of date
    }
  }

  function view() {
    const { previewed, previewError, checking = false, current, busy, progress, failure } = state;
    const shown =
      progress || problem(previewError) || (previewed ? previewed.view : empty("Checking…"));
    const cancel = { key: "cancel", type: "button", onclick: () => dialog.close() };
    const submit = {
      class: danger && "danger",
      "aria-disabled": String(Boolean(busy || !current)),
    };
    return h(
      "form",
      { class: wide && "wide", onsubmit, oninput: changed },
      h("h2", { id: "dialog-title" }, title),
      body && h("fieldset", { disabled: busy }, typeof body === "function" ? body(changed) : body),
      preview && h(".preview", { "aria-live": "polite", "aria-busy": String(checking) }, shown),
      failure?.message !== previewError?.message && problem(failure),
      h(
        ".tools",
        h("button", cancel, "Cancel"),
        h("button.primary", { key: "act", ...submit }, verb),
      ),
    );
  }

  render(dialog);
  set({});
  dialog.showModal();
  refresh();
}
