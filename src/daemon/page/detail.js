// @ts-check
// All that is known of one resource.

import { make, section } from "./dom.js";
import { hostOf } from "./hosts.js";
import { condition, name } from "./resources.js";

const SIZE_LABELS = new Map([["cpu.sockets", "Sockets"], ["cpu.cores", "Cores"], ["memory", "Memory"]]);

/** @param {Record<string, string>} sizes @returns {[string, string | undefined][]} */
function sizeFacts(sizes) {
  const disks = Object.keys(sizes).filter((key) => !SIZE_LABELS.has(key));
  /** @type {[string, string][]} */
  const labels = [...SIZE_LABELS];
  for (const key of disks) labels.push([key, `Disk ${key.split(".").at(-2)}`]);
  return labels.filter(([key]) => key !== "cpu.sockets" || sizes[key] !== "1").map(([key, label]) => [label, sizes[key]]);
}

/** @param {Resource} resource */
export function detail(resource) {
  const { id, provider, location, guest, addresses, node, at } = resource;
  /** @type {[string, string | undefined][]} */
  const facts = [
    ["Power", guest && (guest.running ? "running" : "stopped")],
    ["Host", hostOf(resource)],
    ["Addresses", addresses?.join(", ") ?? (guest && "none known")],
    ...sizeFacts(guest?.sizes ?? {}),
    ["Cluster", node && `${node.cluster}, ${node.group}`],
    ["Provider", [provider, location].filter(Boolean).join(", ")],
    ["Declared at", at && `${at.file}:${at.line}`],
  ];
  const known = facts.filter(([, value]) => value).map(([label, value]) => make("div", "", make("dt", "", label), make("dd", "", value)));
  const { word, tone } = condition(resource);
  const title = make("h3", "", name(id), make("span", "tag", word));
  return section("Resource", "", make("article", `card detail ${tone}`, title, make("dl", "", known)));
}
