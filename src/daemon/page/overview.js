// @ts-check
// The top of the page, and what the daemon is doing.

import { duration, since, when } from "./clock.js";
import { commit, count, fold, list, make, number, printable, prose, section } from "./dom.js";

/** @type {Record<Verdict, Tone>} */
const TONES = { inSync: "good", differs: "warn", error: "bad" };

/** A server that has not answered for this long, and a last pass this old, leave the findings in doubt. */
const LONGEST_WAIT_MS = 15_000;
const OLDEST_PASS_MS = 15 * 60_000;

/** Why what is on show may no longer hold. @param {Findings} findings @param {Activity} activity */
function staleness(findings, { now, unanswered, busySince, steps, passes: [last] }) {
  const age = (/** @type {string} */ time) => Date.parse(now) - Date.parse(time);
  const silent = Object.entries(unanswered).find(([, asked]) => age(asked) > LONGEST_WAIT_MS);
  if (silent) return [`Provider ${silent[0]} has not answered for `, since(silent[1]), "."];
  if (steps.length || findings.rollouts.length) return null;
  if (busySince && age(busySince) > LONGEST_WAIT_MS) return ["This pass has waited for the servers for ", since(busySince), "."];
  return last && age(last.endedAt) > OLDEST_PASS_MS ? ["The last pass ended ", when(last.endedAt), "."] : null;
}

/** @param {Findings} findings @param {Activity} activity @returns {{ word: string, tone: Tone }} */
export function verdict(findings, activity) {
  if (activity.electionError) return { word: "no election", tone: "bad" };
  if (activity.role === "standby") return { word: "standing by", tone: "idle" };
  if (!activity.hasFindings) return { word: "starting", tone: "busy" };
  if (findings.rollouts.some(({ state }) => state === "halted")) return { word: "rollout halted", tone: "bad" };
  if (findings.rollouts.some(({ state }) => state === "rolledBack")) return { word: "rolled back", tone: "bad" };
  if (findings.deadHosts.length) return { word: findings.headline, tone: "bad" };
  if (findings.state === "differs") {
    const missing = findings.resources.filter(({ state }) => state === "missing").length;
    if (missing) return { word: `${number(missing)} missing`, tone: "bad" };
    if (findings.suspended) return { word: findings.headline, tone: "warn" };
    if (findings.rollouts.some(({ state }) => state !== "waiting")) return { word: "rolling out", tone: "busy" };
    if (findings.resources.some(({ state }) => state === "pending")) return { word: "applying", tone: "busy" };
  }
  if (findings.state !== "inSync") return { word: findings.headline, tone: TONES[findings.state] };
  if (staleness(findings, activity)) return { word: "out of date", tone: "warn" };
  const isWell = !findings.suspended && !findings.resources.some(({ stopped }) => stopped);
  return { word: findings.headline, tone: isWell ? "good" : "warn" };
}

/** @param {Findings} findings @param {Activity} activity */
export function headline(findings, activity) {
  const { word, tone } = verdict(findings, activity);
  const standing = activity.electionError
    ? `This replica cannot take part in the election, so perhaps none leads: ${activity.electionError}`
    : `The lease is held by ${activity.leader ?? "another replica"}. The leader's page has the present findings.`;
  const summary = activity.role === "standby" ? standing : findings.summary;
  return [make("h1", "", findings.project, make("span", `verdict dot ${tone}`, word)), make("p", "quiet", summary)];
}

/** @param {Findings} findings @param {Activity} activity */
export function pulse({ revision, state }, { role, passes: [last], lastSuccess, accepted }) {
  /** @param {string} label @param {Node | string | Node[]} value */
  const fact = (label, value) => make("div", "", make("dt", "", label), make("dd", "", value));
  const subject = accepted?.revision === revision ? accepted.subject : "";
  const about = Object.assign(make("span", "subject", subject), { title: printable(subject) });
  return make(
    "dl",
    "",
    role !== "standby" && fact("Revision", revision ? [commit(revision), about] : "none"),
    role !== "standby" && fact("Last pass", last ? when(last.endedAt) : "none yet"),
    role !== "standby" && last && state === "error" && fact("Last success", lastSuccess ? when(lastSuccess) : "none yet"),
    role !== "alone" && fact("Replica", role),
  );
}

/** @param {Findings} findings @param {Activity} activity */
export function alerts(findings, activity) {
  const { revision, sourceError, refused, outages, warnings, suspended, deadHosts } = findings;
  /** @param {string} title @param {...(Node | string)} body */
  const caution = (title, ...body) => make("article", "card alert warn", make("h3", "", title), make("p", "", body));
  const doubt = activity.hasFindings && !outages.length && staleness(findings, activity);
  /** @param {(Node | string)[]} title @param {...Node} body */
  const alert = (title, ...body) => make("article", "card alert bad", make("h3", "", make("span", "", title)), body);
  const meanwhile = make("p", "", "Nothing in it was applied. ", revision && [commit(revision), " is still enforced."]);
  return [
    ...deadHosts.map(({ host, guests }) =>
      alert([`The host ${host} is offline`], make("p", "", `It has ${count(guests.length, "guest")} of this project.`))),
    doubt && caution("These findings may be out of date", ...doubt),
    suspended && caution("The project is suspended", ...prose("Nothing is applied until `suspend` is taken out of trueup.yaml.")),
    activity.reloadRefused && alert(["The last reload was refused"], make("p", "", "The old configuration is in force. The log says why.")),
    sourceError && alert(["The repository could not be fetched"], make("p", "", prose(sourceError))),
    refused && alert(["Refused ", commit(refused.revision), `: ${refused.faults.tally}`], meanwhile, make("pre", "", refused.faults.text)),
    ...outages.map(({ provider, message }) => alert([`Provider ${provider} is out of reach`], make("p", "", prose(message)))),
    warnings && make("article", "card alert warn", fold("warnings", warnings.tally, () => make("pre", "", warnings.text))),
  ];
}

/** An idle pass is over too soon to be worth the page's jumping. @param {Findings} findings @param {Activity} activity */
export function steps({ resources }, { busySince, now, steps }) {
  const hasWork = resources.some(({ state }) => state === "pending");
  const isLong = busySince && (hasWork || Date.parse(now) - Date.parse(busySince) > 3000);
  if (!steps.length && !isLong) return null;
  /** @param {Step} step */
  const draw = (step) =>
    make("div", "entry dot busy", make("span", "", step.what, step.howFar && ` (${step.howFar})`), make("span", "quiet", since(step.since)));
  const pass = busySince && make("p", "entry quiet", make("span", "", "This pass has taken"), since(busySince));
  return section("Now", steps.length ? count(steps.length, "step") : "", make("div", "panel", list("steps", steps, 8, draw), pass));
}

/** @param {Pass} pass */
function passEntry({ endedAt, seconds, count: times, revision, state, summary, applied }) {
  const length = seconds < 10 ? `${seconds.toFixed(1)} s` : duration(seconds);
  const details = make("small", "", revision && [commit(revision), " · "], length, times > 1 && ` · ${number(times)} passes alike`);
  const outcome = applied ? [make("b", "", applied), state !== "inSync" && make("div", "", summary)] : summary;
  return make("div", `entry dot ${TONES[state]}`, make("span", "", outcome, details), make("span", "quiet", when(endedAt)));
}

/** @param {Activity} activity */
export function passes({ passes }) {
  return passes.length > 0 && section("Recent passes", "", make("div", "panel", list("passes", passes, 6, passEntry)));
}
