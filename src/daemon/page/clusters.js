// @ts-check
// Clusters: groups of nodes by host, and how far a rollout has come.

import { when } from "./clock.js";
import { button, count, fold, list, make, number, printable, prose, section } from "./dom.js";
import { byName, groupBy } from "./collections.js";
import { toggle } from "./filter.js";
import { STATES } from "./resources.js";

/** @typedef {Resource & { node: ClusterNode }} Member */

/** A larger cluster has a square for each node. */
const MOST_NAMED = 48;
/** Up to this many hosts, each has the same column in every group. */
const MOST_ALIGNED = 4;
/** @type {Record<Rollout["state"], { word: string, tone: Tone }>} */
const ROLLOUTS = {
  pending: { word: "rollout pending", tone: "busy" },
  progressing: { word: "rolling out", tone: "busy" },
  waiting: { word: "rollout waiting", tone: "warn" },
  halted: { word: "rollout halted", tone: "bad" },
  rolledBack: { word: "rolled back", tone: "bad" },
};

/** The one thing most worth knowing about a node. @param {Member} member @returns {{ word: string, tone: Tone }} */
function condition({ state, action, behind, restored, node: { phase, running, healthy } }) {
  if (phase === "halted") return { word: phase, tone: "bad" };
  if (STATES[state].tone === "bad") return STATES[state];
  if (phase && phase !== "queued") return { word: phase, tone: "busy" };
  if (healthy === false) return { word: "unhealthy", tone: "bad" };
  if (action === "create" && running === undefined) return { word: "to create", tone: state === "held" ? "warn" : "idle" };
  if (action === "create") return { word: "being set up", tone: state === "held" ? "warn" : "busy" };
  if (phase === "queued") return { word: phase, tone: "idle" };
  if (running === false) return { word: "stopped", tone: "warn" };
  if (state !== "inSync") return STATES[state];
  return { word: restored ? "restored" : behind ? "behind" : healthy ? "healthy" : "running", tone: "good" };
}

/** @param {Member} member @param {boolean} isDense @param {Set<string>} shown */
function tile(member, isDense, shown) {
  const { word, tone } = condition(member);
  const name = member.id.slice(member.id.indexOf("/") + 1);
  const classes = `node ${tone}${isDense ? "" : " dot"}${shown.has(member.id) ? "" : " aside"}`;
  const label = isDense ? [] : [make("span", "", name), make("small", "", word)];
  const element = button(`node ${member.id}`, classes, () => toggle(member.id), ...label);
  element.title = printable([name, member.location, word].filter(Boolean).join(" · "));
  // Nobody tabs through a thousand squares; the filter finds a node.
  if (isDense) element.tabIndex = -1;
  return element;
}

/** @param {Member[]} members @param {Set<string>} shown */
function map(members, shown) {
  const isDense = members.length > MOST_NAMED;
  const hostOf = (/** @type {Member} */ { node, offlineHost }) => offlineHost ?? node.host ?? "";
  const hosts = [...new Set(members.map(hostOf))].filter(Boolean).sort(byName);
  return [...groupBy(members, ({ node }) => node.group)].map(([group, nodes]) => {
    const byHost = groupBy(nodes.sort((a, b) => byName(a.id, b.id)), hostOf);
    /** @param {string} host */
    const box = (host) => {
      const tiles = byHost.get(host)?.map((member) => tile(member, isDense, shown));
      if (tiles) return make("div", "host", make("small", "", host || "on no known host"), make("div", "nodes", tiles));
      return hosts.length <= MOST_ALIGNED && make("div", "host vacant");
    };
    const placed = nodes.some(hostOf) && make("div", "hosts", hosts.map(box));
    const unplaced = byHost.has("") && make("div", "hosts unplaced", box(""));
    const title = make("h4", "", group, make("small", "", count(nodes.length, "node")));
    return make("div", isDense ? "group dense" : "group", title, make("div", "places", placed, unplaced));
  });
}

/** Nodes that cannot be seen must not read as stopped. @param {Member[]} members */
function census(members) {
  const running = number(members.filter(({ node }) => node.running).length);
  const unknown = members.filter(({ state, node }) => state === "unknown" && !node.running).length;
  return unknown ? `${running} seen running, ${number(unknown)} unknown` : `${running} of ${number(members.length)} running`;
}

/** @param {Member[]} members */
function legend(members) {
  const alike = [...groupBy(members.map(condition), ({ word }) => word)];
  const entries = alike.map(([word, all]) => make("span", "", make("span", `swatch ${all[0].tone}`), `${number(all.length)} ${word}`));
  return make("p", "legend quiet", entries);
}

/** @param {Rollout} rollout @param {Member[]} members */
function progress({ cluster, state, message, until, done, waves }, members) {
  const left = waves.reduce((sum, wave) => sum + wave.nodes.length, 0);
  const inTurn = members.filter(({ node: { phase } }) => phase && phase !== "queued").length;
  /** @type {[Tone, number][]} */
  const shares = [["good", done], [ROLLOUTS[state].tone, inTurn], ["idle", left - inTurn]];
  const parts = shares.filter(([, share]) => share > 0).map(([tone, share]) => {
    const part = make("span", tone);
    part.style.flex = `${share}`;
    return part;
  });
  /** @param {Wave} wave */
  const draw = (wave) => {
    const opensGroup = waves.find(({ group }) => group === wave.group) === wave;
    const gate = opensGroup && make("small", "", `${wave.group}: ${wave.gate}`);
    return make("div", "entry", make("span", "", gate, wave.nodes.join(", ")), make("span", "quiet", wave.work));
  };
  const label = `${number(done)} of ${number(done + left)} done, ${count(waves.length, "wave")} left`;
  return make(
    "div",
    "rollout",
    make("p", "", prose(message), until && [" (", when(until), ")"]),
    make("div", "progress", parts),
    waves.length > 0 && fold(`waves ${cluster}`, label, () => list(`waves:${cluster}`, waves, 10, draw)),
  );
}

/** Nodes that the filter leaves out fade, so that the rest keep their places. @param {Findings} findings @param {Set<string>} shown */
export function clusters({ resources, rollouts }, shown) {
  const all = groupBy(/** @type {Member[]} */ (resources.filter(({ node }) => node)), ({ node }) => node.cluster);
  const rolloutOf = (/** @type {string} */ name) => rollouts.find(({ cluster }) => cluster === name);
  const fitting = [...all].filter(([, members]) => members.some(({ id }) => shown.has(id)));
  fitting.sort(([a], [b]) => Number(!rolloutOf(a)) - Number(!rolloutOf(b)) || byName(a, b));
  /** @param {[string, Member[]]} cluster */
  const draw = ([name, members]) => {
    const rollout = rolloutOf(name);
    const tag = rollout && make("span", `tag ${ROLLOUTS[rollout.state].tone}`, ROLLOUTS[rollout.state].word);
    const title = make("h3", "", name, tag, make("span", "place", census(members)));
    const key = members.length > MOST_NAMED && legend(members);
    return make("article", "card cluster", title, rollout && progress(rollout, members), key, map(members, shown));
  };
  return fitting.length > 0 && section("Clusters", "", list("clusters", fitting, 10, draw));
}
