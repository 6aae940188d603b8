// Numbers, times and addresses as people read them.

import { path } from "./api.js";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const number = (n) => whole.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
export const byName = new Intl.Collator("en", { numeric: true }).compare;

function scaled(amount, step, units) {
  const bigger = amount >= step && units.length > 1;
  return bigger
    ? scaled(amount / step, step, units.slice(1))
    : `${short.format(amount)} ${units[0]}`;
}

export const megabytes = (mb) => scaled(mb, 1024, ["MiB", "GiB", "TiB"]);
export const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const megahertz = (mhz) => scaled(mhz, 1000, ["MHz", "GHz", "THz"]);

/** The API gives a time in nanoseconds or in RFC 3339. */
export const dateOf = (time) => new Date(typeof time === "string" ? time : time / 1e6);

export function relative(date) {
  const seconds = (date - Date.now()) / 1000;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > 5 ? "in under a minute" : "just now";
  const span = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

/** "2 down · 1 waiting" from [[2, "down"], [0, "lost"], [1, "waiting"]]. */
export const tally = (counts) =>
  counts
    .filter(([n]) => n)
    .map(([n, word]) => `${number(n)} ${word}`)
    .join(" · ");

export const qualified = (namespace, name) =>
  namespace === "default" ? name : `${namespace}/${name}`;

/** Whether `text` has every word of `filter`. */
export function matches(filter, text) {
  const lower = text.toLowerCase();
  return filter
    .toLowerCase()
    .split(/\s+/)
    .every((word) => lower.includes(word));
}

// These are Nomad's addresses, so that the links which its CLI prints lead somewhere.
export const jobAddress = (namespace, id, tab) =>
  path`/ui/jobs/${id}@${namespace}` + (tab ? `/${tab}` : "");
export const serviceAddress = (namespace, name) => path`/ui/services/${name}@${namespace}`;
export const variableAddress = (namespace, name) => path`/ui/variables/var/${name}@${namespace}`;
export const nodeAddress = (id) => path`/ui/clients/${id}`;
export const allocationAddress = (id) => path`/ui/allocations/${id}`;
