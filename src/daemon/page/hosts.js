// @ts-check
// The guests by the host that they are on.

import { byName, groupBy } from "./collections.js";
import { button, count, fold, list, make, number, section } from "./dom.js";
import { row } from "./resources.js";
import { narrow } from "./filter.js";

/** A guest that cannot be seen has no host of its own to tell. @param {Findings} findings */
export function placeUnseenGuests(findings) {
  const hostOf = new Map(findings.offlineHosts.flatMap(({ host, guests }) => guests.map((id) => [id, host])));
  for (const resource of findings.resources) resource.offlineHost = hostOf.get(resource.id);
  return findings;
}

/** A libvirt provider is one host. @param {Resource} resource */
export function hostOf({ guest, offlineHost, provider }) {
  return offlineHost ?? (guest ? (guest.host ?? provider) : "");
}

/** @param {Resource[]} resources */
export function hosts(resources) {
  const guests = resources.filter(hostOf).sort((a, b) => byName(a.id, b.id));
  const all = [...groupBy(guests, hostOf)].sort(([a], [b]) => byName(a, b));
  /** @param {[string, Resource[]]} entry */
  const draw = ([host, own]) => {
    const isOffline = own.some(({ offlineHost }) => offlineHost);
    const running = own.filter(({ guest }) => guest?.running).length;
    const tone = isOffline ? "bad" : own.some(({ stopped }) => stopped) ? "warn" : "good";
    const name = button(`host ${host}`, "link", () => narrow({ text: host, state: "" }), host);
    const census = isOffline ? "offline" : `${number(running)} of ${number(own.length)} running`;
    const guestList = fold(`guests ${host}`, count(own.length, "guest"), () => list(`guests:${host}`, own, 30, row));
    return make("article", `card ${tone}`, make("h3", "", name, make("span", "place", census)), guestList);
  };
  return all.length > 0 && section("Hosts", number(all.length), list("by-host", all, 12, draw));
}
