// @ts-check
// Times are shown by the daemon's clock, which the reader's need not agree with.

import { make } from "./dom.js";

let skew = 0;

/** @param {string} daemonTime */
export function synchronise(daemonTime) {
  const found = Date.parse(daemonTime) - Date.now();
  // Following the network's jitter would make the seconds stutter.
  if (Math.abs(found - skew) > 1000) skew = found;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @param {HTMLTimeElement} element */
function refresh(element) {
  const past = (Date.now() + skew - Date.parse(element.dateTime)) / 1000;
  const length = duration(Math.abs(past));
  const relative = Math.abs(past) < 2 ? "just now" : past > 0 ? `${length} ago` : `in ${length}`;
  const text = element.className === "span" ? length : relative;
  if (element.textContent !== text) element.textContent = text;
  return element;
}

/** @param {string} time @param {string} style */
function stamp(time, style) {
  return refresh(Object.assign(make("time", style), { dateTime: time, title: new Date(time).toLocaleString() }));
}

/** As in `3 min ago` or `in 2 h`, kept up to date. @param {string} time */
export function when(time) {
  return stamp(time, "");
}

/** As in `3 min`, kept up to date. @param {string} time */
export function since(time) {
  return stamp(time, "span");
}

export function tick() {
  document.querySelectorAll("time").forEach(refresh);
}
