// Chooses the page for the address, and keeps it up to date.
//
// A page is a function that takes `{ draw, reload, reloadSoon, go, closed, drafts }` and the parts
// of its address, and returns `{ title, load, view }`. `load(session)` fetches what it needs, and
// `view(session, loaded)` describes it. A page with `refreshMs` is also read again at that interval.

import { pause, token } from "./api.js";
import { hideTip } from "./bars.js";
import { h, render } from "./dom.js";
import { signIn } from "./pages/sign-in.js";
import { empty, explain, heading } from "./parts.js";
import { ROUTES, TABS } from "./routes.js";
import { nextChange, readSession } from "./session.js";

const THEMES = ["auto", "light", "dark"];
const LEAST_PAUSE_MS = 400;
const RETRY_MS = 2000;
const TYPING_MS = 200;

const main = document.getElementById("main");
const drafts = new Map(); // job files that were edited and not yet run, by address
let session = null;
let visit = null; // the open page, what it has loaded, and what went wrong
let reading = new AbortController();
let askingForToken = false;
let typing;

function choosePage() {
  const address = location.pathname.replace(/^\/ui\/|\/$/g, "");
  const context = { draw, reload, reloadSoon, go, closed: visit.leave.signal, drafts };
  for (const [pattern, page, tab] of ROUTES) {
    const parts = pattern.exec(address)?.slice(1);
    try {
      if (parts) return { tab, ...page(context, ...parts.map((p) => p && decodeURIComponent(p))) };
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
    }
  }
  return { title: "Not found", view: () => failureView("Not found", "No page has this address.") };
}

function openPage() {
  visit?.leave.abort();
  visit = { leave: new AbortController() };
  visit.page = choosePage();
  hideTip();
  document.getElementById("dialog").close();
  render(main);
  draw();
  reload();
}

function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  askingForToken = false;
  openPage();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function reload() {
  reading.abort();
  reading = new AbortController();
  keepReading(reading.signal);
}

/** For a filter that the server applies: reads once the typing pauses. */
function reloadSoon() {
  clearTimeout(typing);
  typing = setTimeout(reload, TYPING_MS);
}

/** Read now, and again after each change. A hidden tab reads nothing. */
async function keepReading(signal) {
  while (!signal.aborted && !document.hidden) {
    const began = performance.now();
    const outcome = await read(visit.page);
    if (signal.aborted) return;
    session = outcome.session ?? session;
    Object.assign(visit, outcome);
    draw();
    if (visit.denied) return;
    if (visit.offline) await pause(RETRY_MS, signal);
    else {
      // However busy and large the cluster, reading and drawing take a quarter of the time at most.
      const rest = pause(Math.max(LEAST_PAUSE_MS, 3 * (performance.now() - began)), signal);
      await Promise.all([rest, nextChange(session.index, signal, visit.page.refreshMs)]);
    }
  }
}

async function read(page) {
  const outcome = { denied: null, offline: null, failure: null };
  try {
    outcome.session = await readSession();
    outcome.loaded = (await page.load?.(outcome.session)) ?? {};
  } catch (error) {
    const refused = error.status < 500;
    if (refused && outcome.session) outcome.failure = error;
    else outcome[[401, 403].includes(error.status) ? "denied" : "offline"] = error;
  }
  return outcome;
}

function draw() {
  const signingIn = visit.denied || askingForToken;
  document.title = `${signingIn ? "Sign in" : visit.page.title} · trimtab`;
  render(document.getElementById("header"), headerView());
  render(main, signingIn ? signIn(visit.denied, useToken) : pageView());
  if (signingIn && document.activeElement === document.body) main.querySelector("input").focus();
}

function pageView() {
  try {
    return currentView(visit);
  } catch (error) {
    reportError(error); // and go on reading: a frozen page would still say "Live"
    return failureView("This page cannot be shown", String(error));
  }
}

function currentView({ page, loaded, failure, offline }) {
  if (failure)
    return failureView(failure.status === 404 ? "Not found" : page.title, explain(failure));
  const ready = session && (loaded || !page.load);
  const stale = ready ? " This is the last known state." : "";
  return [
    offline && h("p.notice.bad", { role: "alert" }, explain(offline), stale, " Trying again."),
    ready ? page.view(session, loaded) : !offline && empty("Loading…"),
  ];
}

function failureView(title, text) {
  return [heading(title, text), h("p", h("a", { href: "/ui/" }, "Back to the cluster"))];
}

function headerView() {
  const offered = TABS.filter(({ needs }) => session && (!needs || session.maySomewhere(needs)));
  const tab = ({ name, href }) =>
    h("a", { key: name, href, "aria-current": name === visit.page.tab && "page" }, name);
  const [link, tone] = visit.offline ? ["Reconnecting", "bad"] : ["Live", "good"];
  const account = token.get()
    ? h("button.quiet", { title: session?.tokenName, onclick: signOut }, "Sign out")
    : session?.acl && h("button.quiet", { onclick: askForToken }, "Sign in");
  return [
    h("a.brand", { href: "/ui/" }, h("img", { src: "/ui/static/icon.svg", alt: "" }), "trimtab"),
    h("nav", { "aria-label": "Pages" }, offered.map(tab)),
    h(
      ".tools",
      !visit.denied &&
        (session || visit.offline) &&
        h("span.link", { role: "status", class: tone }, link),
      h("button.quiet", { key: "theme", onclick: nextTheme }, `Theme: ${theme()}`),
      account,
    ),
  ];
}

function askForToken() {
  askingForToken = true;
  draw();
  main.querySelector("input").focus();
}

function useToken(secret) {
  token.set(secret);
  session = null; // it was read with another token
  askingForToken = false;
  openPage();
}

function signOut() {
  drafts.clear();
  useToken("");
}

function theme() {
  return document.documentElement.dataset.theme;
}

function nextTheme() {
  const next = THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length];
  document.documentElement.dataset.theme = next;
  localStorage.setItem("theme", next);
  draw();
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  const modified = event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!address || modified) return;
  event.preventDefault();
  if (address === "#main") main.focus();
  else go(address);
});

document.addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  const inField = event.target.matches("input, select, textarea, dialog *");
  if (event.key === "/" && filter && !inField && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    filter.focus();
  }
});

document.addEventListener("visibilitychange", reload);
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());
addEventListener("popstate", openPage);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";
openPage();
