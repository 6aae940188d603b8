// The pieces that pages are built from.

import { h, render } from "./dom.js";
import { dateOf, jobAddress, number, relative } from "./format.js";

const TONES = Object.entries({
  good: "ready running successful healthy done eligible fits",
  busy: "deploying moving arriving leaving canary",
  warn: "pending draining ineligible paused unknown unplaced stopping",
  bad: "down failed lost unhealthy",
}).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone]));
const toneOf = new Map(TONES);

export const badge = (word) => h("span.badge", { class: toneOf.get(word) }, word);
export const swatch = (job) => h("span.swatch", { vars: { colour: job?.colour } });
export const empty = (...text) => h("p.empty", text);
export const problem = (error) => error && h("p.notice.bad", { role: "alert" }, explain(error));
export const arrow = () => h("span.arrow", { role: "img", "aria-label": "to" }, " → ");

export function explain(error) {
  if (error.status === 403) return `Your token does not allow this. (${error.message})`;
  return error.status ? error.message : "The server does not answer.";
}

export function jobLink(job, text = job.label) {
  return h("a.job-link", { href: jobAddress(job.Namespace, job.ID) }, swatch(job), h("span", text));
}

export function jobState(job) {
  if (job.Unplaced) return "unplaced";
  return job.Deploying ? "deploying" : job.Status;
}

export function allocationState(alloc, { phases }) {
  const live = ["pending", "running"].includes(alloc.ClientStatus);
  const { Healthy, Canary } = (live && alloc.DeploymentStatus) || {};
  return [
    badge(live && alloc.DesiredStatus !== "run" ? "stopping" : alloc.ClientStatus),
    phases.has(alloc.ID) && badge(phases.get(alloc.ID)),
    Canary && badge("canary"),
    Healthy === false && badge("unhealthy"),
  ];
}

export function time(moment) {
  const date = dateOf(moment);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, relative(date));
}

export function heading(title, detail, ...tools) {
  return h(".heading", h("div", h("h1", title), h("p.detail", detail)), h(".tools", tools));
}

export function card(title, tools, ...body) {
  const top = h(".card-top", h("h2", title), h(".tools", tools));
  return h("section.card", { key: title, "aria-label": title }, top, body);
}

export function stat(label, value, ...detail) {
  return h(".stat", { key: label }, h("dt", label), h("dd.value", value), h("dd.detail", detail));
}

export function meter(share, tone) {
  return h("span.meter", { class: tone, vars: { share: Math.min(share || 0, 1) } });
}

/** Columns are [title, cell of an item, class]. `key` ties a row to its item across updates. */
export function table(items, columns, key = () => null) {
  const row = (item) =>
    h(
      "tr",
      { key: key(item) },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))),
    );
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  return h(".scroll", h("table", h("thead", h("tr", titles)), h("tbody", items.map(row))));
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** How much of a long list is shown, and the button that shows more. */
export class ListLimit {
  constructor(limit, changed) {
    Object.assign(this, { limit, changed });
  }

  of(items) {
    return items.slice(0, this.limit);
  }

  more(total) {
    const onclick = () => {
      this.limit += 100;
      this.changed();
    };
    const place = `${number(this.limit)} of ${number(total)}`;
    return total > this.limit && h("p.more", place, h("button", { onclick }, "Show more"));
  }
}

/** The key "/" leads to the first of these on a page. */
export function filterBox(label, value, changed) {
  const oninput = (event) => changed(event.target.value);
  const props = {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
  };
  return h("input", { ...props, value, oninput });
}

export function choice(label, options, chosen, choose) {
  const button = (option) =>
    h(
      "button",
      { "aria-pressed": String(option === chosen), onclick: () => choose(option) },
      option,
    );
  return h(".choice", { role: "group", "aria-label": label }, options.map(button));
}

/** Ask before a change. `act` gets the form's fields; if it fails, the dialog stays and says why. */
export function confirm({ title, body, verb, act }) {
  const dialog = document.getElementById("dialog");
  let busy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    draw();
    const failure = await act(new FormData(event.target)).then(
      () => dialog.close(),
      (error) => error,
    );
    busy = false;
    if (failure) draw(failure);
  };
  const draw = (failure) => {
    const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const buttons = h(
      ".tools",
      cancel,
      h("button.primary", { "aria-disabled": String(busy) }, verb),
    );
    const top = h("h2", { id: "dialog-title" }, title);
    render(dialog, h("form", { onsubmit }, top, body, problem(failure), buttons));
  };
  render(dialog);
  draw();
  dialog.showModal();
}
