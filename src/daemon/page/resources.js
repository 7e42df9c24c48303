// @ts-check
// Resources: their states, their diffs, and their drift.

import { when } from "./clock.js";
import { byName, groupBy } from "./collections.js";
import { button, commit, count, fold, list, make, number, prose, section } from "./dom.js";
import { current, narrow, toggle } from "./filter.js";

/** The most urgent first. @type {Record<State, { word: string, tone: Tone }>} */
export const STATES = {
  missing: { word: "missing", tone: "bad" },
  failed: { word: "failed", tone: "bad" },
  conflict: { word: "in conflict", tone: "bad" },
  unknown: { word: "unknown", tone: "bad" },
  held: { word: "held", tone: "warn" },
  orphaned: { word: "orphaned", tone: "warn" },
  waiting: { word: "waiting", tone: "busy" },
  pending: { word: "pending", tone: "busy" },
  inSync: { word: "in sync", tone: "good" },
};
const ORDER = /** @type {State[]} */ (Object.keys(STATES));
const LONGEST_UNFOLDED = 12;
const ENDINGS = { undone: "undone", takenIntoGit: "taken into Git", superseded: "superseded in Git" };

/** @param {Resource} resource @returns {{ word: string, tone: Tone }} */
export function condition({ state, stopped }) {
  return stopped ? { word: "stopped", tone: "warn" } : STATES[state];
}

/** @param {Resource[]} resources @param {string} chosen */
export function stateButtons(resources, chosen) {
  /** @param {string} state @param {string} tone @param {number} total @param {string} word */
  const choice = (state, tone, total, word) => {
    const choose = () => narrow({ state: state === current().state ? "" : state });
    const element = button(`state ${state}`, `chip ${tone}`, choose, make("b", "", number(total)), ` ${word}`);
    element.setAttribute("aria-pressed", `${state === chosen}`);
    return element;
  };
  const states = ORDER.map((state) => {
    const total = resources.filter((resource) => resource.state === state).length;
    return (total > 0 || state === chosen) && choice(state, `dot ${STATES[state].tone}`, total, STATES[state].word);
  });
  return [choice("", "", resources.length, "in all"), ...states];
}

/** @param {string} id */
export function name(id) {
  const slash = id.indexOf("/") + 1;
  return make("span", "name", make("span", "quiet", id.slice(0, slash)), id.slice(slash));
}

/** @param {Line[]} lines @param {number} indent */
export function diff(lines, indent) {
  const draw = (/** @type {Line} */ { tone, text, margin }) =>
    make("div", tone, make("span", "", text.slice(indent)), margin && make("span", "margin", margin));
  return make("div", "diff", lines.map(draw));
}

/** @param {Resource} resource */
function mention({ id }) {
  return button(`mention ${id}`, "mention", () => toggle(id), name(id));
}

/**
 * A hint is a line of advice, and below it any commands to paste. A section shows the same commands once.
 * @param {string} hint @param {string} id @param {Map<string, string>} shown the resource that each stands under
 */
function advice(hint, id, shown) {
  const [words, ...rest] = hint.split("\n");
  const commands = rest.join("\n");
  const line = make("p", "quiet", prose(words));
  if (!commands) return line;
  const first = shown.get(commands);
  if (first) return [line, make("p", "quiet", `The commands are under ${first}.`)];
  shown.set(commands, id);
  return [line, make("pre", "commands", commands)];
}

/** @param {Resource[]} alike @param {Map<string, string>} shownCommands */
function card(alike, shownCommands) {
  const { id, state, action, location, tags, problem, remarks, restored, at, node, diff: lines } = alike[0];
  const isAlone = alike.length === 1;
  const words = [["create", "delete"].includes(action) ? action : "", ...tags.split(", ")].filter(Boolean);
  const tag = (/** @type {string} */ word) => make("span", ["destroy", "rebuild"].includes(word) ? "tag bad" : "tag", word);
  const place = [location, at && `${at.file}:${at.line}`].filter(Boolean).join(" · ");
  const isLong = lines.length > LONGEST_UNFOLDED || action === "create";
  const hasDiff = lines.length > 0 && (isAlone || action !== "create");
  const title = isAlone ? name(id) : make("span", "", count(alike.length, "resource"));
  const marks = (words.length ? words : [node?.phase ?? STATES[state].word]).map(tag);
  return make(
    "article",
    `card ${STATES[state].tone}`,
    make("h3", "", title, marks, isAlone && make("span", "place", place)),
    !isAlone && make("div", "mentions", list(`like:${id}`, alike, 6, mention)),
    problem && make("p", "", prose(problem.message)),
    problem?.hint && advice(problem.hint, id, shownCommands),
    remarks.map((remark) => make("p", "quiet", prose(remark))),
    isAlone && restored?.noticed && make("p", "quiet", "The restore was noticed ", when(restored.noticed), "."),
    hasDiff && (isLong ? fold(`diff ${id}`, count(lines.length, "line"), () => diff(lines, 4)) : diff(lines, 4)),
  );
}

/** One edit to a template is one card, however many nodes it reaches. @param {string} key @param {string} title @param {Resource[]} resources */
function cards(key, title, resources) {
  const groups = groupBy(resources, ({ state, action, tags, problem, remarks, node, diff }) =>
    JSON.stringify([state, action, tags || node?.phase, problem, remarks, action !== "create" && diff]));
  const shownCommands = new Map();
  const draw = (/** @type {Resource[]} */ alike) => card(alike, shownCommands);
  return resources.length > 0 && section(title, number(resources.length), list(key, [...groups.values()], 10, draw));
}

/** Guests go before their records. @param {Resource[]} resources */
function byUrgency(resources) {
  const rank = (/** @type {Resource} */ { state, id, stopped }) =>
    3 * ORDER.indexOf(state) + Number(id.startsWith("Dns")) - Number(stopped);
  return [...resources].sort((a, b) => rank(a) - rank(b) || byName(a.id, b.id));
}

/** A provider that is down is said once, and not for each of its resources. @param {Resource[]} resources @param {Outage[]} outages */
export function attention(resources, outages) {
  const stuck = resources.filter(({ state }) => ["bad", "warn"].includes(STATES[state].tone));
  const isExplained = (/** @type {Resource} */ { state, provider }) =>
    state === "unknown" && outages.some((outage) => outage.provider === provider);
  return cards("attention", "Needs attention", byUrgency(stuck.filter((resource) => !isExplained(resource))));
}

/** @param {Resource[]} resources */
export function pending(resources) {
  return cards("pending", "Pending changes", byUrgency(resources.filter(({ state }) => STATES[state].tone === "busy")));
}

/** One that also differs says so on its other card. @param {Resource[]} resources */
export function restored(resources) {
  return cards("restored", "Restored", resources.filter(({ state, restored }) => restored && state === "inSync"));
}

/** @param {Resource[]} resources */
export function behind(resources) {
  const outdated = resources.flatMap(({ behind, ...resource }) => {
    if (!behind || resource.state !== "inSync") return [];
    const problem = behind.isTemplate
      ? {
          message: `built from ${behind.builtFrom}, which its clones get too, while its manifest says ${behind.declared}`,
          hint: "a template is never rebuilt; declare a new one, with another name and vmid, and clone that",
        }
      : {
          message: `built from ${behind.builtFrom}, while new guests get ${behind.declared}`,
          hint: "to rebuild, raise `lifecycle.generation`",
        };
    return [{ ...resource, tags: "behind", problem }];
  });
  return cards("behind", "Built from an older source", outdated);
}

/** @param {Shown} value @param {"added" | "removed"} tone @param {string} margin @returns {Line} */
function side(value, tone, margin) {
  const text = value === null ? "(none)" : value === true ? "(there)" : [value].flat().join(", ") || "(empty)";
  const clipped = text.length > 300 ? `${text.slice(0, 300)}...` : text;
  return { tone, text: `${tone === "added" ? "+" : "-"} ${clipped}`, margin };
}

/** @param {Drift} drift */
function driftCard({ resource, key, declared, found, since, by, held, ended, endedBy }) {
  const start = by ? [`changed by ${by.user} `, when(by.at)] : since ? ["first seen ", when(since)] : [];
  const outcome = ended?.corrected ? "corrected" : ended?.how ? ENDINGS[ended.how] : "ended";
  const end = ended ? [start.length ? " · " : "", outcome, endedBy ? ` by ${endedBy} ` : " ", when(ended.at)] : [];
  const fate = [...start, ...end];
  return make(
    "article",
    `card ${ended ? "good" : "warn"}`,
    make("h3", "", name(resource), !["*", "values"].includes(key) && make("code", "", key), make("span", "place", fate)),
    held && make("p", "", "not corrected: ", prose(held)),
    key === "*" ? make("p", "", "was deleted") : diff([side(found, "removed", "found"), side(declared, "added", "in Git")], 0),
  );
}

/** @param {Drift[]} all as the status has it: what has ended, oldest first, and then what stands */
export function drift(all) {
  const standing = all.filter(({ ended }) => !ended).length;
  const aside = standing ? `${number(standing)} standing` : "none standing";
  return all.length > 0 && section("Changed outside Git", aside, list("drift", [...all].reverse(), 4, driftCard));
}

/** @param {Resource} resource */
export function row(resource) {
  const { id, location, provider, addresses } = resource;
  const { word, tone } = condition(resource);
  const where = [addresses?.[0], location ?? provider].filter(Boolean).join(" · ");
  const parts = [name(id), make("span", "quiet", where), make("span", `dot ${tone}`, word)];
  return button(`row ${id}`, "row", () => toggle(id), ...parts);
}

/** @param {Resource[]} resources */
export function inventory(resources) {
  if (!resources.length) return null;
  return section("Resources", number(resources.length), list("inventory", byUrgency(resources), 30, row));
}

/** @param {Applied} applied */
export function lastApplied({ time, revision, summary, lines }) {
  const title = make("h3", "", summary, make("span", "place", commit(revision), " · ", when(time)));
  const changes = lines.length > LONGEST_UNFOLDED ? fold("applied", "Changes", () => diff(lines, 0)) : diff(lines, 0);
  return section("Last applied", "", make("article", "card", title, changes));
}
