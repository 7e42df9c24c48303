// @ts-check

/** Puts `worker-2` before `worker-10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @template Item @param {Item[]} items @param {(item: Item) => string} keyOf */
export function groupBy(items, keyOf) {
  /** @type {Map<string, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return groups;
}
