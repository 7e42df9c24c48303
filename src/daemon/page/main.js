// @ts-check
// Asks the daemon what it is doing every few seconds, and for its findings when they have changed.

import * as clock from "./clock.js";
import { clusters } from "./clusters.js";
import { button, fill, make, printable, region } from "./dom.js";
import { detail } from "./detail.js";
import { history } from "./history.js";
import { hosts, placeUnseenGuests } from "./hosts.js";
import * as filter from "./filter.js";
import * as overview from "./overview.js";
import * as resources from "./resources.js";

const PAUSE_MS = 2000;
const TIMEOUT_MS = 30000;
/** For the tab's title, which is often all that is in sight. @type {Record<Tone, string>} */
const SIGNS = { good: "✓", busy: "↻", warn: "!", bad: "✕", idle: "–" };

const search = /** @type {HTMLInputElement} */ (region("search"));
/** @type {{ findings: Findings, activity: Activity } | undefined} */
let latest;
/** The history that was last asked for. `resource` is empty for the project's. @type {{ key: string, resource: string, entries: HistoryEntry[] }} */
let past = { key: "", resource: "", entries: [] };

/** @param {string} path */
async function ask(path) {
  // A request's URL may not hold a login, which the page's own might.
  const url = new URL(path, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (!reply) throw new Error("The daemon does not answer.");
  if (reply.status === 401) throw new Error("The daemon no longer takes this token. Reload the page to enter another.");
  if (!reply.ok) throw new Error(`The daemon's address answers ${reply.status}.`);
  return reply.json();
}

/** @param {Findings} findings */
function drawFindings(findings) {
  const chosen = filter.current();
  if (search.value !== chosen.text) search.value = chosen.text;
  const shown = filter.apply(findings.resources, chosen);
  const ids = new Set(shown.map(({ id }) => id));
  const isNarrowed = Boolean(chosen.text.trim() || chosen.state);
  const clear = button("clear", "chip", () => filter.narrow({ text: "", state: "" }), "Clear the filter");
  /** @type {HTMLElement} */ (search.parentElement).hidden = !findings.resources.length;
  const only = isNarrowed && shown.length === 1 ? shown[0] : undefined;
  const entries = past.resource === (only?.id ?? "") ? past.entries : [];
  followHistory(only?.id ?? "");
  fill("states", resources.stateButtons(findings.resources, chosen.state));
  fill(
    "findings",
    isNarrowed && !shown.length && make("p", "empty", "No resource fits. ", clear),
    only && detail(only),
    !only && clusters(findings, ids),
    resources.attention(shown, findings.outages),
    resources.pending(shown),
    resources.restored(shown),
    resources.drift(findings.drift.filter(({ resource }) => !isNarrowed || ids.has(resource))),
    resources.behind(shown),
    only ? [history("Past changes", entries), clusters(findings, ids)] : hosts(shown),
    resources.inventory(shown),
  );
  fill("applied", !only && findings.applied && resources.lastApplied(findings.applied));
  fill("history", !only && history("History", entries));
}

/** Fetches it if the status branch has moved on, or another one is wanted. @param {string} resource */
async function followHistory(resource) {
  const key = `${latest?.activity.history} ${resource}`;
  if (key === past.key) return;
  past.key = key;
  const query = resource && `?resource=${encodeURIComponent(resource)}`;
  const entries = await ask(`page/history${query}`).catch(() => null);
  if (past.key !== key) return;
  // One that failed is asked for again at the next update.
  past = entries ? { key, resource, entries } : { ...past, key: "" };
  if (entries) draw();
}

/** @param {Findings} findings @param {Activity} activity */
function drawOverview(findings, activity) {
  fill("headline", overview.headline(findings, activity));
  fill("pulse", overview.pulse(findings, activity));
  fill("alerts", overview.alerts(findings, activity));
  fill("steps", overview.steps(findings, activity));
  fill("passes", overview.passes(activity));
  fill("about", `trueup ${activity.version}, up for `, clock.since(activity.startedAt));
}

function draw() {
  if (!latest) return;
  drawFindings(latest.findings);
  drawOverview(latest.findings, latest.activity);
}

async function update() {
  /** @type {Activity} */
  const activity = await ask("page/activity");
  clock.synchronise(activity.now);
  // This script may not understand another version's answers.
  if (latest && latest.activity.version !== activity.version) return location.reload();
  const isCurrent = latest?.activity.startedAt === activity.startedAt && latest.activity.edition === activity.edition;
  /** @type {Findings} */
  const findings = latest && isCurrent ? latest.findings : placeUnseenGuests(await ask("page/findings"));
  const hasNewHistory = !past.key || latest?.activity.history !== activity.history;
  latest = { findings, activity };
  if (!isCurrent || hasNewHistory) drawFindings(findings);
  drawOverview(findings, activity);
  const { word, tone } = overview.verdict(findings, activity);
  document.title = printable(`${SIGNS[tone]} ${findings.project}: ${word}`);
}

/** What is on show must not pass for the present. @param {Error | null} error */
function showContact(error) {
  region("contact").hidden = !error;
  document.body.classList.toggle("stale", Boolean(error));
  if (!error) return;
  fill("contact", make("b", "", error.message), latest && [" This is how things stood ", clock.when(latest.activity.now), "."]);
  document.title = printable(`? ${latest?.findings.project ?? "trueup"}: no contact`);
}

async function follow() {
  showContact(await update().then(() => null, (error) => error));
  setTimeout(follow, PAUSE_MS);
}

search.addEventListener("input", () => filter.narrow({ text: search.value }, "typed"));
addEventListener("hashchange", draw);
addEventListener("redraw", draw);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") filter.narrow({ text: "", state: "" }, "typed");
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
setInterval(clock.tick, 1000);
follow();
