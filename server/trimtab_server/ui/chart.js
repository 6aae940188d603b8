// Graphs of measured use against what is reserved.

import { AMOUNT } from "./bars.js";
import { h } from "./dom.js";
import { dateOf, percent } from "./format.js";
import { choice, empty } from "./parts.js";

export const USE_REFRESH_MS = 10_000; // the server takes samples in rounds of this length

export const FIELDS = { Memory: "MemoryMB", CPU: "CPU" };
const RANGES = ["15 minutes", "24 hours"];
const FEWEST_STEPS = 12;
const HEIGHT = 100;

let range = RANGES[0]; // lasts while the tab is open

const clock = (time) =>
  dateOf(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export class UseCharts {
  #page;
  #pointed = null; // { name, step }: the graph and the step that are being read

  constructor(page) {
    this.#page = page;
  }

  /** The query for the chosen range. */
  get query() {
    return { recent: range === RANGES[0] };
  }

  rangeChoice() {
    return choice("Show the last", RANGES, range, (chosen) => {
      range = chosen;
      this.#page.reload();
    });
  }

  /** `history` is a reply of the /use routes. `events` are { time, text }, drawn as upright lines. */
  view(name, history, events = []) {
    const first = history.MemoryMB.findIndex((value) => value !== null);
    if (first < 0) return empty("No use has been measured in this time.");
    const skipped = Math.max(0, Math.min(first, history.MemoryMB.length - FEWEST_STEPS));
    const chart = ([resource, field]) =>
      this.#chart(`${resource} of ${name}`, resource, events, {
        start: history.Start + skipped * history.Step,
        step: history.Step,
        used: history[field].slice(skipped),
        reserved: history[`Reserved${field}`].slice(skipped),
        capacity: history[`Capacity${field}`],
      });
    const keys = { used: "used", reserved: "reserved" };
    if (history.CapacityCPU) keys.capacity = "capacity";
    if (events.length) keys.event = "scaled";
    const key = ([kind, text]) => h("li", h("span.key", { class: kind }), text);
    return [
      h(".charts", Object.entries(FIELDS).map(chart)),
      h("ul.legend", { "aria-hidden": "true" }, Object.entries(keys).map(key)),
    ];
  }

  #chart(name, resource, events, series) {
    const { start, step, used, reserved, capacity } = series;
    const steps = used.length;
    const highest = Math.max(...used, ...reserved, capacity ?? 0, 1);
    const top = roundedUp(highest, resource);
    const y = (value) => (HEIGHT * (1 - value / top)).toFixed(2);
    const at = (time) => (time - start) / step;
    const marks = events.filter(({ time }) => at(time) >= 0 && at(time) <= steps);
    const pointed = this.#pointed?.name === name ? Math.min(this.#pointed.step, steps - 1) : null;
    const read = pointed ?? used.findLastIndex((value) => value !== null);
    const happened = marks.filter(({ time }) => pointed !== null && Math.floor(at(time)) === read);
    const reading = [readingOf(series, read, resource), ...happened.map(({ text }) => text)].join(
      " · ",
    );
    const line = (kind, d) => h("path", { class: kind, d });
    const svg = h(
      "svg",
      { viewBox: `0 0 ${steps} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      line("grid", [0, top / 2, top].map((value) => `M0 ${y(value)}H${steps}`).join("")),
      line(
        "area",
        stretches(used)
          .map(([from, values]) => `M${from} ${HEIGHT}${stairs(values, y)}V${HEIGHT}`)
          .join(""),
      ),
      capacity && line("capacity", `M0 ${y(capacity)}H${steps}`),
      line("reserved", outline(reserved, y)),
      line("used", outline(used, y)),
      line("event", marks.map(({ time }) => `M${at(time).toFixed(2)} 0V${HEIGHT}`).join("")),
      pointed !== null && line("cursor", `M${pointed + 0.5} 0V${HEIGHT}`),
    );
    const slider = {
      role: "slider",
      tabindex: 0,
      "aria-label": name,
      "aria-valuemin": 0,
      "aria-valuemax": steps - 1,
      "aria-valuenow": read,
      "aria-valuetext": reading,
    };
    const labels = (kind, texts) =>
      h(
        "p",
        { class: kind, "aria-hidden": "true" },
        texts.map((text) => h("span", text)),
      );
    return h(
      "figure.chart",
      { key: name },
      h("figcaption", h("b", resource), h("span.detail", reading)),
      labels("amounts", [top, top / 2, 0].map(AMOUNT[resource])),
      h(".plot", { ...slider, ...this.#pointing(name, read, steps) }, svg),
      labels(
        "axis",
        [0, steps / 2, steps].map((n) => clock(start + n * step)),
      ),
    );
  }

  #pointing(name, read, steps) {
    const point = (step) => {
      step = step === null ? null : Math.max(0, Math.min(step, steps - 1));
      if (this.#pointed?.name === name && this.#pointed.step === step) return;
      this.#pointed = step === null ? null : { name, step };
      this.#page.draw();
    };
    return {
      onpointermove: (event) => {
        const { left, width } = event.currentTarget.getBoundingClientRect();
        point(Math.floor(((event.clientX - left) / width) * steps));
      },
      onpointerleave: () => point(null),
      onkeydown: (event) => {
        const moves = {
          ArrowLeft: read - 1,
          ArrowRight: read + 1,
          Home: 0,
          End: steps,
          Escape: null,
        };
        if (!(event.key in moves) || event.altKey) return;
        event.preventDefault();
        point(moves[event.key]);
      },
    };
  }
}

function readingOf({ start, step, used, reserved, capacity }, i, resource) {
  const [amount, when] = [AMOUNT[resource], clock(start + i * step)];
  if (used[i] == null) return `${when} · unknown`;
  if (capacity) return `${when} · ${amount(used[i])} used, ${amount(reserved[i] ?? 0)} reserved`;
  const share = reserved[i]
    ? ` of ${amount(reserved[i])} reserved (${percent(used[i] / reserved[i])})`
    : "";
  return `${when} · ${amount(used[i])}${share}`;
}

/** The top of the axis: a little above `highest`, and a round number in the unit that shows it. */
function roundedUp(highest, resource) {
  const base = resource === "Memory" ? 2 : 10;
  const unit = base ** Math.floor(Math.log(highest) / Math.log(base));
  const multiples = base === 2 ? [1.25, 1.5, 2, 2.5] : [1.2, 2, 3, 4, 6, 8, 10, 12];
  return unit * multiples.find((multiple) => unit * multiple >= highest * 1.05);
}

/** [first step, values] for each stretch of known values. Unknown use is a gap, and never zero. */
function stretches(values) {
  const found = [];
  values.forEach((value, i) => {
    if (value === null) return;
    if (values[i - 1] == null) found.push([i, []]);
    found.at(-1)[1].push(value);
  });
  return found;
}

const stairs = (values, y) => values.map((value) => `V${y(value)}h1`).join("");

const outline = (values, y) =>
  stretches(values)
    .map(([from, known]) => `M${from} ${y(known[0])}${stairs(known, y)}`)
    .join("");
