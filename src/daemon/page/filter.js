// @ts-check
// What the reader has narrowed the page to. It lives in the URL, so it can be linked to and gone back from.

import { redraw } from "./dom.js";

/** @typedef {{ text: string, state: string }} Filter */

/** @returns {Filter} */
export function current() {
  const pairs = new URLSearchParams(location.hash.slice(1));
  return { text: pairs.get("q") ?? "", state: pairs.get("state") ?? "" };
}

/** @param {Partial<Filter>} change @param {"typed" | "clicked"} how typing leaves no trail in the history */
export function narrow(change, how = "clicked") {
  const { text, state } = { ...current(), ...change };
  const pairs = new URLSearchParams(Object.entries({ q: text, state }).filter(([, value]) => value));
  history[how === "typed" ? "replaceState" : "pushState"](null, "", `#${pairs}`);
  redraw();
}

/** To one resource, or back from it. @param {string} id */
export function toggle(id) {
  narrow({ text: current().text === id ? "" : id, state: "" });
}

/** Every word must occur, unless the text is a whole id or address. @param {Resource[]} resources @param {Filter} filter */
export function apply(resources, filter) {
  const words = filter.text.toLowerCase().split(/\s+/).filter(Boolean);
  const named = resources.filter(({ id, addresses }) => id === filter.text || addresses?.includes(filter.text.trim()));
  /** @param {Resource} resource */
  const fits = ({ id, provider, location, tags, node, guest, offlineHost, addresses, at, stopped }) => {
    const places = [provider, location, guest?.host, offlineHost, node?.host, at?.file, ...(addresses ?? [])];
    const about = [id, tags, node?.cluster, node?.group, node?.phase, stopped ? "stopped" : "", ...places].join(" ").toLowerCase();
    return words.every((word) => about.includes(word));
  };
  const found = named.length ? named : resources.filter(fits);
  return found.filter(({ state }) => !filter.state || state === filter.state);
}
