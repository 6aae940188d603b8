// A task's log, followed as it grows.

import { open, path, pause, textOf } from "./api.js";
import { h, render } from "./dom.js";
import { card, choice, empty, explain } from "./parts.js";

const TAIL_BYTES = 50_000;
const KEPT_CHARACTERS = 200_000;
const RETRY_MS = 3000;
const DRAW_MS = 100; // a task that prints faster than this is read no faster
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** The log of one of an allocation's tasks, with the choice of task and stream. */
export class LogCard {
  #page;
  #log;
  #chosen = { task: "", type: "stdout" };

  constructor(page) {
    this.#page = page;
    this.#log = new Log(page.closed);
  }

  view(alloc, tasks) {
    const choose = (name) => (value) => {
      this.#chosen[name] = value;
      this.#page.draw();
    };
    const { type } = this.#chosen;
    const task = tasks.includes(this.#chosen.task) ? this.#chosen.task : tasks[0];
    const tools = [
      h("span.detail", `${alloc.Name} on ${alloc.NodeName}`),
      tasks.length > 1 && choice("Task", tasks, task, choose("task")),
      choice("Stream", ["stdout", "stderr"], type, choose("type")),
    ];
    return card(
      "Logs",
      tools,
      task ? this.#log.view(alloc.ID, task, type) : empty("No task has started."),
    );
  }
}

class Log {
  #closed;
  #source = "";
  #stop = new AbortController();
  #box;
  #text = "";
  #note = "";

  constructor(closed) {
    this.#closed = closed;
    // A browser opens six connections to a server at most, so a hidden tab closes its stream.
    const letGo = () => {
      this.#stop.abort();
      this.#source = "";
    };
    document.addEventListener("visibilitychange", letGo, { signal: closed });
  }

  /** Drawing it with another allocation, task or type switches the log that is followed. */
  view(id, task, type) {
    const own = (box) => {
      this.#box = box;
      const source = JSON.stringify([id, task, type]);
      if (source !== this.#source && !document.hidden) {
        this.#source = source;
        this.#stop.abort();
        this.#stop = new AbortController();
        this.#follow(id, task, type, AbortSignal.any([this.#closed, this.#stop.signal]));
      }
      this.#draw();
    };
    return h(".log", {
      own,
      role: "log",
      "aria-live": "off",
      "aria-label": `${type} of ${task}`,
      tabindex: 0,
    });
  }

  async #follow(id, task, type, signal) {
    const query = { task, type, follow: true, plain: true, origin: "end", offset: TAIL_BYTES };
    [this.#text, this.#note] = ["", ""];
    while (!signal.aborted) {
      try {
        const response = await open(path`/client/fs/logs/${id}`, query, { signal });
        this.#note = "";
        let text = ""; // each connection starts with the tail again
        for await (const piece of textOf(response)) {
          if (signal.aborted) return;
          text = (text + piece).slice(-KEPT_CHARACTERS);
          // A finished task's log is sent again at each retry. Keep the text, so it does not jump.
          if (!this.#text.includes(text)) this.#text = text;
          this.#draw();
          await pause(DRAW_MS, signal);
        }
      } catch (error) {
        if (signal.aborted) return;
        this.#note = explain(error);
      }
      if (!signal.aborted) this.#draw();
      await pause(RETRY_MS, signal);
    }
  }

  #draw() {
    const box = this.#box;
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    const note = this.#note || (!this.#text && "Nothing has been written yet.");
    render(box, h("pre", this.#text.replace(TERMINAL_CODES, "")), note && empty(note));
    if (atEnd) box.scrollTop = box.scrollHeight;
  }
}
