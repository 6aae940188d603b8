// Fields for a list of keys and values.

import { h } from "./dom.js";
import { Failure } from "./parts.js";

export class PairsEditor {
  #rows;
  #next = 0;

  constructor(items) {
    this.#rows = Object.entries(items ?? {}).map(([key, value]) => this.#row(key, value));
  }

  #row(key = "", value = "") {
    return { id: this.#next++, key, value };
  }

  /** Rows that were left blank are dropped. Throws for a key that is missing or given twice. */
  get items() {
    const items = new Map();
    for (const { key, value } of this.#rows.filter((row) => row.key || row.value)) {
      if (!key) throw new Failure("A value has no key.");
      if (items.has(key)) throw new Failure(`The key "${key}" is given twice.`);
      items.set(key, value);
    }
    return Object.fromEntries(items);
  }

  view(changed) {
    const add = (event) => {
      const editor = event.target.closest(".pairs");
      this.#rows.push(this.#row());
      changed();
      [...editor.querySelectorAll("input")].at(-1).focus();
    };
    const rows = this.#rows.map((row) => this.#rowView(row, changed));
    return h(".pairs", rows, h("button.small", { type: "button", onclick: add }, "Add a key"));
  }

  #rowView(row, changed) {
    const field = (name, label) => ({
      value: row[name],
      "aria-label": label,
      placeholder: name,
      spellcheck: "false",
      autocomplete: "off",
      autocapitalize: "off",
      oninput: (event) => {
        row[name] = event.target.value;
        changed();
      },
    });
    const onclick = (event) => {
      event.target.closest(".pairs").lastChild.focus();
      this.#rows = this.#rows.filter((each) => each !== row);
      changed();
    };
    return h(
      ".pair",
      { key: row.id },
      h("input", field("key", "Key")),
      h("textarea", { rows: 1, ...field("value", `Value of ${row.key}`) }),
      h("button.quiet", { type: "button", "aria-label": `Remove ${row.key}`, onclick }, "Remove"),
    );
  }
}
