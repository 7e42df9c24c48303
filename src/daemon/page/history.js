// @ts-check
// What happened, from the status branch.

import { when } from "./clock.js";
import { count, fold, list, make, section } from "./dom.js";
import { diff } from "./resources.js";

/** Any other cause is a warning. @type {Record<string, Tone>} */
const TONES = { commit: "good", resolved: "good", failed: "bad", refused: "bad", outage: "bad", missing: "bad" };
const LONGEST_UNFOLDED = 3;

/** @param {HistoryEntry} entry */
function card({ time, cause, title, effect, lines }) {
  const changes = () => diff(lines, 0);
  const isLong = lines.length > LONGEST_UNFOLDED;
  return make(
    "article",
    `card ${TONES[cause] ?? "warn"}`,
    make("p", "", title),
    make("small", "", when(time), effect && ` · ${effect}`),
    lines.length > 0 && (isLong ? fold(`past ${time} ${title}`, count(lines.length, "line"), changes) : changes()),
  );
}

/** @param {string} title @param {HistoryEntry[]} entries newest first */
export function history(title, entries) {
  return entries.length > 0 && section(title, "", list("history", entries, 6, card));
}
