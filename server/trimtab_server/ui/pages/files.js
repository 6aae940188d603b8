// The directories and files of an allocation.

import { get, open, path } from "../api.js";
import { h } from "../dom.js";
import { allocationAddress, byName, bytes } from "../format.js";
import { ListLimit, card, empty, link, problem, sourceText, table, time } from "../parts.js";
import { allocationTop, readAllocation } from "./allocation.js";

const SHOWN_BYTES = 256 * 1024;
const DOWNLOAD_MS = 60_000; // how long the browser has to take a download from memory

export function filesPage(page, id) {
  const names = (new URLSearchParams(location.search).get("path") ?? "").split("/").filter(Boolean);
  const query = { path: `/${names.join("/")}` };
  const shown = new ListLimit(200, page.draw, 500);
  const addressOf = (parts) =>
    `${allocationAddress(id)}/fs?${new URLSearchParams({ path: parts.join("/") })}`;
  let downloadError = null;

  async function readPath() {
    const file = await get(path`/client/fs/stat/${id}`, query);
    if (file.IsDir) return { entries: await get(path`/client/fs/ls/${id}`, query) };
    const response = await open(path`/client/fs/readat/${id}`, { ...query, limit: SHOWN_BYTES });
    return { file, text: await response.text() };
  }

  async function download() {
    try {
      const response = await open(path`/client/fs/cat/${id}`, query, { signal: page.closed });
      const blob = new Blob([await response.blob()], { type: "application/octet-stream" });
      const href = URL.createObjectURL(blob);
      Object.assign(document.createElement("a"), { href, download: names.at(-1) }).click();
      setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
      downloadError = null;
    } catch (error) {
      downloadError = error;
    }
    page.draw();
  }

  function directoryView(entries) {
    const sorted = entries.toSorted((a, b) => b.IsDir - a.IsDir || byName(a.Name, b.Name));
    const columns = [
      ["Name", ({ Name, IsDir }) => link(addressOf([...names, Name]), Name, IsDir && "/"), "wide"],
      ["Mode", (entry) => h("code", entry.FileMode)],
      ["Size", (entry) => !entry.IsDir && bytes(entry.Size), "figure"],
      ["Changed", (entry) => time(entry.ModTime), "figure"],
    ];
    if (!entries.length) return empty("This directory is empty.");
    return [table(shown.of(sorted), columns, (entry) => entry.Name), shown.more(entries.length)];
  }

  function fileView(file, text) {
    if (text.includes("\0")) return empty("This file is not text.");
    return [
      file.Size > SHOWN_BYTES && empty(`These are its first ${bytes(SHOWN_BYTES)}.`),
      text ? sourceText(file.Name, text) : empty("This file is empty."),
    ];
  }

  function view(session, { alloc, entries, file, text, error }) {
    const crumb = (name, i) => [
      " / ",
      i + 1 < names.length ? link(addressOf(names.slice(0, i + 1)), name) : name,
    ];
    const tools = [
      h("code.first", link(addressOf([]), alloc.ID.slice(0, 8)), names.map(crumb)),
      file &&
        h(
          ".tools",
          h("span.detail", bytes(file.Size)),
          h("button.small", { onclick: download }, "Download"),
        ),
    ];
    const body = problem(error) || (entries ? directoryView(entries) : fileView(file, text));
    return [
      allocationTop(page, session, alloc, "Files"),
      card("Files", tools, problem(downloadError), body),
    ];
  }

  async function load() {
    // An agent that refuses or is out of reach says nothing about the server, so the page stays.
    const [alloc, found] = await Promise.all([
      readAllocation(id),
      readPath().catch((error) => ({ error })),
    ]);
    return { alloc, ...found };
  }

  return { title: "Files", load, view };
}
