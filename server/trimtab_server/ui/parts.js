// The pieces that pages are built from.

import { h } from "./dom.js";
import { dateOf, jobAddress, nodeAddress, number, qualified, relative } from "./format.js";

const TONES = Object.entries({
  good: "ready successful healthy done eligible passing stable",
  busy: "deploying moving arriving leaving canary starting current",
  warn: "degraded waiting pending draining ineligible paused unknown stopping hot",
  bad: "down failed failing lost unhealthy",
}).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone]));
const toneOf = new Map(TONES);

export const badge = (word) => h("span.badge", { class: toneOf.get(word) }, word);
export const swatch = (job) => h("span.swatch", { vars: { colour: job?.colour } });
export const empty = (...text) => h("p.empty", text);
export const problem = (error) => error && h("p.notice.bad", { role: "alert" }, explain(error));
export const notice = (tone, ...text) => h(".notice", { class: tone }, text);
export const link = (href, ...text) => h("a", { href }, text);
export const nodeLink = (id, name) => link(nodeAddress(id), name);
export const shortId = (id) => h("code", { title: id }, id.slice(0, 8));
export const arrow = () => h("span.arrow", { role: "img", "aria-label": "to" }, " → ");

/** An error that the page itself has found, with a message for the user. */
export class Failure extends Error {}

export function explain(error) {
  if (error.status === 403) return `Your token does not allow this. (${error.message})`;
  return error.status || error instanceof Failure ? error.message : "The server does not answer.";
}

export function jobLink(namespace, id, text = id) {
  return h("a.job-link", { href: jobAddress(namespace, id) }, qualified(namespace, text));
}

/** A link to a job of the map of nodes, with the colour that it has there. */
export function colouredJobLink(job, text = job.label) {
  return h("a.job-link", { href: jobAddress(job.Namespace, job.ID) }, swatch(job), h("span", text));
}

/** A button that opens a dialog. It keeps the focus when it turns into another of the same key. */
export function action(text, onclick, { kind, key = text, label } = {}) {
  return h("button", { key, class: kind, "aria-label": label, onclick }, `${text}…`);
}

export function bullets(items) {
  const item = (text) => h("li", text);
  return items.length > 0 && h("ul.bullets", items.map(item));
}

/** Shows the server's text, with the commands that it quotes in backticks as code. */
export function withCode(text) {
  return text.split(/`(trimtab [^`]*)`/).map((part, i) => (i % 2 ? h("code", part) : part));
}

export function sourceText(label, text) {
  return h("pre.source", { tabindex: 0, role: "group", "aria-label": label }, text);
}

/** The links among the pages of one job or allocation. */
export function tabs(addresses, current) {
  const tab = ([name, href]) =>
    h("a", { key: name, href, "aria-current": name === current && "page" }, name);
  return h("nav.tabs", { "aria-label": "Sections" }, Object.entries(addresses).map(tab));
}

export function time(moment) {
  const date = dateOf(moment);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, relative(date));
}

export function exactTime(moment) {
  const date = dateOf(moment);
  const text = date.toLocaleString([], {
    dateStyle: "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
  return h("time", { datetime: date.toISOString(), title: relative(date) }, text);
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
  columns = columns.filter(Boolean);
  const row = (item) =>
    h(
      "tr",
      { key: key(item) },
      columns.map(([title, cell, kind]) =>
        h("td", { class: kind, "data-title": title }, h("div", cell(item))),
      ),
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
  constructor(limit, changed, step = 100) {
    Object.assign(this, { limit, changed, step });
  }

  of(items) {
    return items.slice(0, this.limit);
  }

  /** For a list that the server cuts off without counting it. */
  moreIf(isCutOff) {
    return isCutOff && h("p.more", this.#button());
  }

  more(total) {
    const place = `${number(this.limit)} of ${number(total)}`;
    return total > this.limit && h("p.more", place, this.#button());
  }

  #button() {
    const onclick = () => {
      this.limit += this.step;
      this.changed();
    };
    return h("button", { type: "button", onclick }, "Show more");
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

export function choice(label, options, chosen, choose, text = (option) => option) {
  const button = (option) =>
    h(
      "button",
      { key: option, "aria-pressed": String(option === chosen), onclick: () => choose(option) },
      text(option),
    );
  return h(".choice", { role: "group", "aria-label": label }, options.map(button));
}
